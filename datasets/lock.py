"""Write each dataset's lock: python datasets/lock.py

A set whose images are not at hand keeps the lock that it has. MNIST's paper protocol needs all of MNIST.
"""

from pathlib import Path

from oodbench.data.dataset import DataRequest
from oodbench.data.locks import lock_cells, lock_dataset, write_lock
from oodbench.data.published import ALOI_ILLUMINATIONS, ALOI_ORIENTATIONS, ETH80, ILAB
from oodbench.data.registry import dataset_names, load_dataset
from oodbench.protocol.protocols import PROTOCOLS

HERE = Path(__file__).parent

if __name__ == "__main__":
    # iLab's labels are known without its images. Those of CarsCG and MiscGoods are whatever the user gives.
    labels = ("bus", "car", "heli", "monster", "plane", "tank"), ("r01", "r02", "r03", "r04", "r06", "r07")
    write_lock(HERE / ILAB.name / "lock.json", lock_cells(*labels, dict(ILAB.levels)))
    photographs = ETH80.name, ALOI_ORIENTATIONS.name, ALOI_ILLUMINATIONS.name
    for name in ("mnist-positions", "toys-orientations", "toys-illuminations", *photographs):
        if name in dataset_names(ready_only=True):
            by_protocol = {protocol: load_dataset(DataRequest(name, protocol)) for protocol in PROTOCOLS}
            lock = lock_dataset(by_protocol)
            if name == ETH80.name:  # copies of it differ in resolution, so only its names are locked
                lock.data.clear()
            write_lock(HERE / name / "lock.json", lock)

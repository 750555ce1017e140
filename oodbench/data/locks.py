"""A dataset's lock: the seen cells of every trial, and a digest of each set where we hold the data."""

from pathlib import Path

import msgspec
import numpy as np

from oodbench.data.cells import condition_orders
from oodbench.data.dataset import Dataset
from oodbench.data.splits import levels_of, make_split
from oodbench.locations import write_atomically
from oodbench.protocol.protocols import REPORTED_TRIALS, TUNING_TRIAL

TRIALS = (TUNING_TRIAL, *REPORTED_TRIALS)


class Lock(msgspec.Struct, kw_only=True):
    format: int = 1
    levels: dict[str, int]
    orders: dict[int, dict[str, str]]  # by trial and category; a diversity of k sees the first k conditions
    data: dict[str, str] = {}  # by protocol
    sets: dict[str, str] = {}  # by protocol/diversity/trial: the digests of train, ind and ood

    def cells(self, diversity: str, trial: int) -> list[tuple[str, str]]:
        rows = self.orders[trial].items()
        return sorted(
            (row, column) for row, order in rows for column in order.split()[: self.levels[diversity]]
        )


def lock_cells(categories: tuple[str, ...], conditions: tuple[str, ...], levels: dict[str, int]) -> Lock:
    """The lock of a full grid whose images we do not hold."""
    usable = np.ones((len(categories), len(conditions)), bool)
    orders = {
        trial: {
            category: " ".join(conditions[column] for column in order)
            for category, order in zip(
                categories, condition_orders(categories, conditions, usable, trial), strict=True
            )
        }
        for trial in TRIALS
    }
    return Lock(levels=levels, orders=orders)


def lock_dataset(by_protocol: dict[str, Dataset]) -> Lock:
    first = next(iter(by_protocol.values()))
    lock = lock_cells(first.categories, first.conditions, levels_of(first))
    for protocol, dataset in by_protocol.items():
        lock.data[protocol] = dataset.digest
        for diversity in lock.levels:
            for trial in TRIALS:
                digests = make_split(dataset, diversity, trial).digests
                lock.sets[f"{protocol}/{diversity}/{trial}"] = " ".join(digests.values())
    return lock


def write_lock(path: Path, lock: Lock) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(lock), indent=1) + b"\n")

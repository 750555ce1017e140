"""MNIST-Positions: digits 0 to 8, each shrunk to 14 x 14 and put in one cell of an empty 3 x 3 grid."""

import gzip
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oodbench.data.dataset import DataRequest, Dataset, Indices, Sizes, array_digest
from oodbench.data.pools import Shares, assign_pools
from oodbench.errors import UsageError
from oodbench.locations import cache_folder, raw_folder
from oodbench.protocol.hashing import digest

NAME = "mnist-positions"
SAMPLE = Path(__file__).parent / "embedded" / "mnist-sample.npz"
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
FILES = {  # the MD5 sums published for the gzipped files, and those of their contents
    "train-images-idx3-ubyte": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"),
    "train-labels-idx1-ubyte": ("d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"),
    "t10k-images-idx3-ubyte": ("9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"),
    "t10k-labels-idx1-ubyte": ("ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"),
}
DIGIT = 14
CATEGORIES = tuple("012345678")
POSITIONS = tuple(
    f"{row}-{column}" for row in ("top", "middle", "bottom") for column in ("left", "centre", "right")
)
LEVELS = {"low": 2, "medium": 4, "high": 8}
PLANS: dict[str, tuple[Sizes, Shares]] = {
    "quick": (Sizes(1800, 1080, 1080), (0.5, 0.2, 0.3)),
    "paper": (Sizes(54000, 8000, 8000, batch=256, rate=1e-3), (0.7, 0.15, 0.15)),
}


@dataclass(frozen=True, eq=False)
class PlacedDigits:
    """Image `9 * d + p` is digit `d` at position `p`. Only the images that a split uses are ever built."""

    digits: NDArray[np.uint8]  # (N, 14, 14)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.digits) * len(POSITIONS), 3 * DIGIT, 3 * DIGIT, 1

    def __getitem__(self, indices: Indices) -> NDArray[np.uint8]:
        digit, position = np.divmod(indices, len(POSITIONS))
        canvas = np.zeros((len(indices), 3, DIGIT, 3, DIGIT), np.uint8)
        canvas[np.arange(len(indices)), position // 3, :, position % 3, :] = self.digits[digit]
        return canvas.reshape(-1, *self.shape[1:])


def load(request: DataRequest) -> Dataset:
    if request.protocol == "paper":
        digits, labels, numbers = read_original()
    else:
        with np.load(SAMPLE) as sample:
            digits, labels, numbers = sample["digits"], sample["labels"], sample["numbers"]
    sizes, shares = PLANS[request.protocol]
    names = np.array([f"{number:05}" for number in numbers.tolist()])
    pool = assign_pools(names, labels, np.zeros_like(labels), shares)
    return Dataset(
        name=NAME,
        categories=CATEGORIES,
        conditions=POSITIONS,
        ids=np.strings.add(names[:, None], [f"@{position}" for position in POSITIONS]).ravel(),
        groups=names.repeat(len(POSITIONS)),
        category=labels.repeat(len(POSITIONS)),
        condition=np.tile(np.arange(len(POSITIONS)), len(names)),
        pool=pool.repeat(len(POSITIONS)),
        pixels=(pixels := PlacedDigits(digits)),
        # Some whole images join the digest, so that it also covers how digits are placed.
        content=digest(array_digest(digits, labels, pool), array_digest(pixels[np.arange(len(POSITIONS))])),
        sizes=sizes,
        levels=LEVELS,
        grouped_by="handwritten digit",
    )


def read_original() -> tuple[NDArray[np.uint8], NDArray[np.uint8], NDArray[np.uint32]]:
    """All digits 0 to 8 at 14 x 14, their labels, and their numbers in MNIST (the test file's from 60000)."""
    parts = [np.frombuffer(_read(name), np.uint8) for name in FILES]
    images = np.concatenate([part[16:] for part in parts[::2]]).reshape(-1, 2 * DIGIT, 2 * DIGIT)
    labels = np.concatenate([part[8:] for part in parts[1::2]])
    numbers = np.flatnonzero(labels < len(CATEGORIES))
    images = images[numbers]
    boxes = sum(images[:, row::2, column::2].astype(np.uint16) for row in (0, 1) for column in (0, 1))
    return np.asarray((boxes + 2) // 4, np.uint8), labels[numbers], numbers.astype(np.uint32)


def _read(name: str) -> bytes:
    packed_sum, plain_sum = FILES[name]
    folder = raw_folder("mnist")
    if folder is None:
        from oodbench.data.download import download

        path = download(f"{MIRROR}{name}.gz", f"md5:{packed_sum}", cache_folder() / "downloads" / "mnist")
    else:
        path = folder / name if (folder / name).is_file() else folder / f"{name}.gz"
    if not path.is_file():
        raise UsageError(f"{path} is missing. Put MNIST's four IDX files there, or remove the folder.")
    content, packed = path.read_bytes(), path.suffix == ".gz"
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != (packed_sum if packed else plain_sum):
        raise UsageError(f"{path} is not the original MNIST file: its checksum differs. Download it again.")
    return gzip.decompress(content) if packed else content

"""What a user asks for (`DataRequest`), and the labelled images that any source gives back (`Dataset`)."""

import hashlib
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oodbench.protocol.hashing import digest

Indices = NDArray[np.integer]
TRAIN, TUNE, TEST = range(3)
POOL_NAMES = ("train", "tune", "test")


@dataclass(frozen=True)
class DataRequest:
    """A dataset's name or path, with every option that changes its images or its splits."""

    source: str
    protocol: str = "quick"
    image_size: int | None = None
    pattern: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    bins: str | None = None
    train_size: int | None = None
    test_size: int | None = None
    levels: str | None = None


class Pixels(typing.Protocol):
    """uint8 images, (N, height, width, channels). It is pickled for workers, so keep large ones on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, indices: Indices, /) -> NDArray[np.uint8]: ...


@dataclass(frozen=True)
class Sizes:
    train: int
    ind: int  # `ind` and `ood` are smaller where the pool holds too few images
    ood: int
    train_is_limit: bool = False  # take fewer training images if the counts allow no more, rather than fail
    batch: int = 32
    rate: float = 3e-4  # the learning rate where none has been tuned


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images. The arrays have one entry per image, and the order of images never affects a split."""

    name: str
    categories: tuple[str, ...]
    conditions: tuple[str, ...]
    ids: NDArray[np.str_]  # unique
    groups: NDArray[np.str_]
    category: Indices
    condition: Indices
    pool: Indices  # TRAIN, TUNE or TEST, the same for all images of a group
    pixels: Pixels
    content: str  # a digest of the pixels, labels and pools, made once at preparation
    sizes: Sizes
    levels: Mapping[str, int] = field(default_factory=dict)  # conditions seen; empty: derive from the grid
    grouped_by: str = ""  # what a group is; empty where each image is its own
    notes: tuple[str, ...] = ()  # what the user should hear, such as files that were left out
    ready_split: tuple[Indices, Indices, Indices] | None = (
        None  # train, ind and ood as someone else made them
    )

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """Images by (pool, category, condition)."""
        shape = (len(POOL_NAMES), len(self.categories), len(self.conditions))
        flat = np.ravel_multi_index((self.pool, self.category, self.condition), shape)
        return np.bincount(flat, minlength=int(np.prod(shape))).reshape(shape)

    @cached_property
    def usable(self) -> NDArray[np.bool_]:
        """The cells that splits draw from: those with an image in every pool."""
        return np.asarray((self.counts > 0).all(axis=0))

    @property
    def image_shape(self) -> tuple[int, int, int]:
        _, height, width, channels = self.pixels.shape
        return height, width, channels

    @cached_property
    def digest(self) -> str:
        """Equal for two datasets only if scores on them can be compared."""
        return digest(self.content, self.image_shape, self.sizes, dict(self.levels))


def array_digest(*arrays: np.ndarray) -> str:
    """A fingerprint of arrays. Give integers an explicit type, so that it is the same on every platform."""
    sha = hashlib.sha256()
    for array in arrays:
        sha.update(repr(array.shape).encode())
        sha.update(np.ascontiguousarray(array).data)
    return sha.hexdigest()[:16]

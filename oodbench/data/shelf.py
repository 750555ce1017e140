"""A prepared set in the cache.

about.msgpack     written last and atomically, so that a set is there whole or not at all
<content>/        pixels.bin in the order of decoding, and index.npz with the labels in the order of ids
"""

import hashlib
import math
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from oodbench.data.dataset import Indices
from oodbench.data.limits import MAX_PREPARED_BYTES
from oodbench.errors import UsageError
from oodbench.locations import write_atomically

ABOUT, INDEX, PIXELS, PARTIAL = "about.msgpack", "index.npz", "pixels.bin", "partial"


class Contents(msgspec.Struct, frozen=True):
    content: str
    inputs: str  # a digest of the entries that were decoded and of their files' time stamps
    categories: tuple[str, ...]
    conditions: tuple[str, ...]
    shape: tuple[int, int, int]
    file_sizes: dict[str, int]
    grouped: bool
    ready_split: bool
    notes: tuple[str, ...]


class About(msgspec.Struct, frozen=True):
    contents: Contents
    watched: list[bytes]  # paths
    stamps: str  # a digest of their sizes and times
    revision: str  # of a source that is not files alone
    notes: tuple[str, ...]


@dataclass(frozen=True)
class StoredPixels:
    """A handle that is small enough to send to workers."""

    folder: Path
    shape: tuple[int, ...]

    def __getitem__(self, indices: Indices) -> NDArray[np.uint8]:
        try:
            with np.load(self.folder / INDEX) as index:
                rows = index["rows"]
            stored = np.memmap(self.folder / PIXELS, np.uint8, "r").reshape(-1, *self.shape[1:])
        except FileNotFoundError:
            raise UsageError(
                f"the images prepared in {self.folder} are gone: the source changed, the cache was cleared, "
                "or this machine does not share it ($OODBENCH_CACHE). Start the run again."
            ) from None
        return np.asarray(stored[rows[indices]])


def stamps_of(paths: Iterable[bytes]) -> str:
    """Changes when any of these files or folders is written, replaced or removed."""
    sha = hashlib.sha256()
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116  (a Path per file is much slower)
            sha.update(b"%d %d %d;" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            sha.update(b"missing;")
    return sha.hexdigest()


def read_about(folder: Path) -> About | None:
    """None unless a whole prepared set is there."""
    try:
        about = msgspec.msgpack.decode((folder / ABOUT).read_bytes(), type=About)
        stored = folder / about.contents.content
        whole = all(
            (stored / name).stat().st_size == size for name, size in about.contents.file_sizes.items()
        )
    except (OSError, msgspec.DecodeError):
        return None
    return about if whole else None


def publish(folder: Path, about: About) -> None:
    """Puts what was built in `partial`, if anything, in the place of the earlier set. Hold the lock."""
    stored = folder / about.contents.content
    if (folder / PARTIAL).is_dir():
        (folder / ABOUT).unlink(missing_ok=True)
        shutil.rmtree(stored, ignore_errors=True)
        (folder / PARTIAL).rename(stored)
    write_atomically(folder / ABOUT, msgspec.msgpack.encode(about))
    for other in folder.iterdir():
        if other.is_dir() and other != stored:
            shutil.rmtree(other, ignore_errors=True)


def check_room(folder: Path, name: str, images: int, shape: tuple[int, int, int]) -> None:
    needed, free = images * math.prod(shape), shutil.disk_usage(folder).free
    need = f"{name} would take {needed / 2**30:,.1f} GiB: {images:,} images at {shape[1]} x {shape[0]}"
    if needed > MAX_PREPARED_BYTES:
        limit = MAX_PREPARED_BYTES // 2**30
        raise UsageError(f"{need}. The limit is {limit} GiB. Lower --image-size, or use fewer images.")
    if needed > free:
        raise UsageError(
            f"{need}, but {folder} has {free / 2**30:,.1f} GiB free. Point $OODBENCH_CACHE at a larger disk."
        )

"""Images in NumPy files: an `.npz` of a whole set, or a ready split's folder. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from oodbench.data.containers import reading_archive
from oodbench.data.limits import MAX_PIXELS, MAX_PREPARED_BYTES
from oodbench.data.listing import Entry, Listing, clean
from oodbench.errors import UsageError

READY_PARTS = ("tr", "val", "te")  # train, ind and ood
_CHUNK_BYTES = 2**23
_MAX_LABEL_BYTES = 2**28


@dataclass(frozen=True)
class _Array:
    """An `.npy` file, or a member of an `.npz`. It is read in chunks, since it may not fit in memory."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
        with reading_archive(self.path), ExitStack() as stack:
            file: IO[bytes] = stack.enter_context(self.path.open("rb"))
            if self.member:
                file = stack.enter_context(zipfile.ZipFile(file).open(f"{self.member}.npy"))
            try:
                first = npy.read_magic(file) == (1, 0)
                shape, fortran, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
                    file
                )
            except ValueError as error:
                raise UsageError(f"{self} is not a NumPy array ({error}). Save it again.") from None
            if dtype.kind not in "biufUS":
                raise UsageError(
                    f"{self} holds Python objects or records ({dtype}), and nothing is ever unpickled. "
                    "Save plain numbers or text."
                )
            yield file, shape, fortran, dtype

    def _take(self, file: IO[bytes], items: int, dtype: np.dtype) -> np.ndarray:
        content = file.read(items * dtype.itemsize)
        if len(content) < items * dtype.itemsize:
            raise UsageError(f"{self} is cut short. Download or copy it again.")
        return np.frombuffer(content, dtype)

    def labels(self, *expected: int) -> np.ndarray:
        """The whole array as text. Whole numbers lose their `.0`."""
        with self._open() as (file, shape, fortran, dtype):
            if shape != expected or math.prod(shape) * dtype.itemsize > _MAX_LABEL_BYTES:
                meaning = "a category and a condition" if len(expected) == 2 else "one label"
                raise UsageError(f"{self} has shape {shape}. It needs {expected}: {meaning} per image.")
            values = self._take(file, math.prod(shape), dtype).reshape(shape, order="F" if fortran else "C")
        if dtype.kind == "f" and not np.isfinite(values).all():
            raise UsageError(f"{self} holds labels that are not finite numbers. Remove those images.")
        if dtype.kind == "S":
            return np.strings.decode(values, "utf-8", "backslashreplace")
        text = values.astype(str)
        return np.where(values % 1 == 0, np.strings.mod("%d", values), text) if dtype.kind == "f" else text

    def image_shape(self) -> tuple[int, int, int, int]:
        with self._open() as (_, shape, fortran, dtype):
            full = (*shape, 1) if len(shape) == 3 else shape
        if len(full) != 4 or full[3] not in (1, 3) or 0 in full or dtype.kind in "US":
            raise UsageError(
                f"{self} has shape {shape} and type {dtype}. It needs numbers, as (images, height, width, "
                "channels) with 1 or 3 channels last."
            )
        if fortran:
            raise UsageError(f"{self} is in Fortran order. Save numpy.ascontiguousarray(x) instead.")
        if full[1] * full[2] > MAX_PIXELS or math.prod(full) > 16 * MAX_PREPARED_BYTES:
            raise UsageError(f"{self} has shape {shape}, which is past the limits. Save smaller images.")
        return full[0], full[1], full[2], full[3]

    def chunks(self) -> Iterator[np.ndarray]:
        images, *shape = self.image_shape()
        with self._open() as (file, _, _, dtype):
            step = max(1, _CHUNK_BYTES // (math.prod(shape) * dtype.itemsize))
            for start in range(0, images, step):
                yield self._take(file, min(step, images - start) * math.prod(shape), dtype).reshape(
                    -1, *shape
                )

    def brightest(self) -> float:
        """The largest value, or 255 for bytes, which are taken as they are."""
        top = 0.0
        for chunk in self.chunks():
            if chunk.dtype == np.uint8:
                return 255
            if not 0 <= chunk.min() <= chunk.max() <= 255:
                raise UsageError(
                    f"{self} holds values from {chunk.min():g} to {chunk.max():g}. "
                    "Scale the pixels to 0..255 or 0..1, without normalising them."
                )
            top = max(top, float(chunk.max()))
        return top


def is_ready_split(path: Path) -> bool:
    return any((path / f"{part}_{axis}.npy").is_file() for part in READY_PARTS for axis in "xy")


def list_npz(path: Path) -> Listing:
    """`x` with `y`, as the paper's authors store a set, or `x` with `category` and `condition`."""
    with reading_archive(path), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")}
    if "x" not in members or not ("y" in members or {"category", "condition"} <= members):
        raise UsageError(
            f"{path} holds {', '.join(sorted(members)) or 'no arrays'}. It needs x (images, height, width, "
            "channels), and either y (images, 2) or category and condition; group is optional."
        )
    x = _Array(path, "x")
    images = x.image_shape()[0]
    if {"category", "condition"} <= members:
        cells = np.stack([_Array(path, name).labels(images) for name in ("category", "condition")], axis=1)
    else:
        cells = _Array(path, "y").labels(images, 2)
    groups = _Array(path, "group").labels(images).tolist() if "group" in members else [""] * images
    entries = [
        Entry(f"{place:07}", _text(category), _text(condition), _text(group), place)
        for place, ((category, condition), group) in enumerate(zip(cells.tolist(), groups, strict=True))
    ]
    return _listing(entries, [x], [path])


def list_ready_split(folder: Path) -> Listing:
    files = [folder / f"{part}_{axis}.npy" for part in READY_PARTS for axis in "xy"]
    if missing := [file.name for file in files if not file.is_file()]:
        raise UsageError(f"{folder} looks like a ready split, but lacks {', '.join(missing)}. Add them.")
    arrays = [_Array(file) for file in files]
    entries: list[Entry] = []
    for pool, (part, x, y) in enumerate(zip(READY_PARTS, arrays[::2], arrays[1::2], strict=True)):
        for row, (category, condition) in enumerate(y.labels(x.image_shape()[0], 2).tolist()):
            entries.append(
                Entry(f"{part}-{row:07}", _text(category), _text(condition), "", len(entries), pool)
            )
    listing = _listing(entries, arrays[::2], files)
    listing.ready_split = True
    return listing


def _text(label: str) -> str:
    return clean(label.strip())


def _listing(entries: list[Entry], arrays: list[_Array], files: list[Path]) -> Listing:
    shapes = [array.image_shape()[1:] for array in arrays]
    if len(set(shapes)) > 1:
        raise UsageError(f"the images in {files[0].parent} differ in shape: {shapes}. Give them one shape.")

    def read(places: list[int]) -> Iterator[NDArray[np.uint8]]:
        tops = [array.brightest() for array in arrays]
        if min(tops) <= 1 < max(tops):
            dark, bright = arrays[int(np.argmin(tops))], arrays[int(np.argmax(tops))]
            raise UsageError(f"{dark} holds values up to 1, but {bright} up to {max(tops):g}. Use one scale.")
        chunks = chain.from_iterable(array.chunks() for array in arrays)
        images = chain.from_iterable(_as_bytes(chunk, 255 if tops[0] <= 1 else 1) for chunk in chunks)
        wanted = np.zeros(places[-1] + 1, bool)
        wanted[places] = True
        return compress(images, wanted)

    return Listing(entries, read, lambda places: [str(file) for file in files], shape=shapes[0])


def _as_bytes(chunk: np.ndarray, factor: int) -> NDArray[np.uint8]:
    return chunk if chunk.dtype == np.uint8 else np.rint(chunk.astype(np.float32) * factor).astype(np.uint8)

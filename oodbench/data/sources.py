"""Which kind of source a path is, and its listing."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from oodbench.data.arrays import is_ready_split, list_npz, list_ready_split
from oodbench.data.containers import ARCHIVE_SUFFIXES, is_clutter
from oodbench.data.declaration import Declaration, Origin
from oodbench.data.images import Raw
from oodbench.data.listing import Entry, Listing, clean, some
from oodbench.data.manifest import MANIFEST_SUFFIXES, list_files, list_manifest
from oodbench.data.names import list_by_labeller, list_by_pattern
from oodbench.errors import UsageError, explain

_PACKED = (*ARCHIVE_SUFFIXES, ".npz")


def list_source(declaration: Declaration, origin: Origin) -> Listing:
    path = Path(origin.path)
    if not path.exists():
        raise UsageError(f"{path} does not exist. Check the path.")
    archive = _find_named_archive(declaration, path) or _lone_archive(path)
    listing = _list_path(declaration, origin, archive or path)
    listing.square_side = declaration.square_side
    if path.is_dir():
        listing.watched.append(str(path))
    return listing


def _find_named_archive(declaration: Declaration, path: Path) -> Path | None:
    """The one archive in the directory `path` that is named like the dataset's official archive."""
    candidates = path.glob(declaration.archive.name_pattern) if declaration.archive else ()
    archives = sorted(file for file in candidates if file.name.lower().endswith(ARCHIVE_SUFFIXES))
    if len(archives) > 1:
        raise UsageError(
            f"{path} holds several archives of {declaration.name}: {some([file.name for file in archives])}. "
            f"Name one: oodbench data prepare {declaration.name} --from PATH"
        )
    return archives[0] if archives else None


def _lone_archive(path: Path) -> Path | None:
    """A folder with nothing in it but a download stands for that file."""
    if not (path.is_dir() and os.access(path, os.R_OK)):
        return None
    with os.scandir(path) as entries:
        names = list(islice((entry.name for entry in entries if not is_clutter(entry.name)), 2))
    return path / names[0] if len(names) == 1 and names[0].lower().endswith(_PACKED) else None


def _list_path(declaration: Declaration, origin: Origin, path: Path) -> Listing:
    name, published = path.name.lower(), declaration.grid is not None
    has_files = path.is_dir() or name.endswith(ARCHIVE_SUFFIXES)

    def takes(kind: str, *options: str) -> None:
        given = {"--pattern": origin.pattern is not None, "--column": origin.columns, "--bins": origin.bins}
        if unused := [option for option, value in given.items() if value and option not in options]:
            raise UsageError(f"{unused[0]} does not apply to {path}, which is {kind}. Leave it out.")

    if is_ready_split(path):
        if published:
            raise UsageError(f"{path} is a ready split, which runs as it is: oodbench run --dataset {path}")
        takes("a ready split")
        return list_ready_split(path)
    if has_files and declaration.labeller:
        return list_by_labeller(path, declaration.labeller, declaration.example)
    if has_files:
        takes("not a CSV file", "--pattern", "--bins")
        command = f"data prepare {declaration.name} --from {{}}" if published else "run --dataset {}"
        return list_by_pattern(path, origin.pattern, f"oodbench {command}", guess_folders=not published)
    if declaration.labeller:
        raise UsageError(
            f"{declaration.name} is made from an archive or a folder of images named like "
            f"{declaration.example}. Another set runs under its own name: oodbench run --dataset {path}"
        )
    if name.endswith(".npz"):
        takes("a file of arrays", "--bins")
        return list_npz(path)
    if name.endswith(MANIFEST_SUFFIXES):
        takes("a manifest", "--column", "--bins")
        return list_manifest(path, origin.columns)
    kinds = ", ".join((*MANIFEST_SUFFIXES, *_PACKED))
    raise UsageError(f"{path} is not a dataset. Give a folder, or one of {kinds}; save a spreadsheet as CSV.")


def list_function(name: str, function: Callable[[], Iterable[Sequence[Any]]]) -> Listing:
    """The rows that a registered function yields."""
    try:
        rows = list(function())
    except Exception as error:
        raise UsageError(f"the dataset {name} failed: {explain(error)}") from error
    if not rows or not all(isinstance(row, tuple | list) and len(row) in (3, 4) for row in rows):
        raise UsageError(f"{name} must yield (image, category, condition), with an optional group.")
    labels = [[clean("" if label is None else str(label)) for label in (*row[1:], None)[:3]] for row in rows]
    if all(isinstance(row[0], str | os.PathLike) for row in rows):
        return list_files([Path(os.path.abspath(row[0])).as_posix() for row in rows], labels)  # noqa: PTH100
    images = [_as_image(name, place, row[0]) for place, row in enumerate(rows)]
    entries = []
    for place, (image, (category, condition, group)) in enumerate(zip(images, labels, strict=True)):
        mark = hashlib.sha256(repr((image.shape, group)).encode() + image.tobytes()).hexdigest()[:16]
        entries.append(Entry(f"{category}/{condition}/{mark}", category, condition, group, place))

    def read(places: list[int]) -> Iterator[Raw]:
        return (images[place] for place in places)

    shape = images[0].shape if len({image.shape for image in images}) == 1 else None
    return Listing(entries, read, lambda places: [], shape=shape)


def _as_image(name: str, place: int, given: Any) -> Any:
    image = np.asarray(given)
    image = image[..., None] if image.ndim == 2 else image
    if not isinstance(given, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] not in ((1,), (3,)):
        raise UsageError(
            f"image {place} of {name} is a {type(given).__name__} of {image.dtype}, shape {image.shape}. "
            "Yield only paths, or only uint8 NumPy arrays of (height, width) or (height, width, 1 or 3)."
        )
    return image

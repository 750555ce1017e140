"""A declared dataset, opened from the cache and prepared first where needed. Opening imports no decoder."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from oodbench.data import shelf
from oodbench.data.dataset import DataRequest, Dataset, Sizes
from oodbench.data.declaration import Declaration, Origin, Plan
from oodbench.data.listing import Listing
from oodbench.errors import UsageError
from oodbench.locations import cache_folder
from oodbench.protocol.hashing import digest

FORMAT = 1  # raise it whenever the same files and options would give other pixels, labels or pools


def open_prepared(
    declaration: Declaration, origin: Origin, request: DataRequest, listing: Listing | None = None
) -> Dataset:
    """`listing` is given by a source that has no path."""
    plan = declaration.plan(request.protocol)
    sides = (request.image_size, 0) if request.image_size else (plan.image_size, plan.array_size)
    quotas = _quotas(declaration, plan, request)
    key = digest(FORMAT, ascii(origin), sides, declaration.shares, quotas)
    folder = cache_folder() / "prepared" / f"{declaration.name}-{key}"
    revision = digest(listing.entries, ascii(listing.files(_places(listing)))) if listing else ""

    def current() -> shelf.About | None:
        about = shelf.read_about(folder)
        fresh = about and about.revision == revision and about.stamps == shelf.stamps_of(about.watched)
        return about if fresh else None

    def prepare() -> shelf.About:
        from oodbench.data.building import build
        from oodbench.data.selection import select
        from oodbench.data.sources import list_source

        found = listing or list_source(declaration, origin)
        select(found, declaration, origin, quotas)
        side, kept = sides
        shape = (side, side, found.shape[2] if found.shape else 3)
        if found.shape and max(found.shape[:2]) <= kept:
            shape = found.shape
        elif found.shape and kept:
            found.notes.append(
                f"the arrays' {found.shape[1]} x {found.shape[0]} images are reduced to {side} px"
            )
        return build(folder, declaration.name, found, shape, declaration.shares, revision)

    if declaration.grid and not Path(origin.path).exists():
        if about := shelf.read_about(folder):
            note = f"{origin.path} is gone, so the images prepared from it earlier are used"
            return _open(folder, about, declaration, plan, note)
        raise UsageError(
            f"{declaration.name} has yet to be prepared for this protocol and size, but {origin.path} is not "
            f"there. Run: oodbench data prepare {declaration.name} --from PATH --protocol {request.protocol}"
        )
    return _open(folder, current() or _locked(folder, lambda: current() or prepare()), declaration, plan)


def _places(listing: Listing) -> list[int]:
    return [entry.place for entry in listing.entries]


def _quotas(declaration: Declaration, plan: Plan, request: DataRequest) -> tuple[int, int, int] | None:
    """The most that a split can take from one cell: a category's whole share of a set."""
    if not (declaration.trimmed and declaration.grid):
        return None
    train = max(plan.sizes.train, request.train_size or 0)
    test = max(plan.sizes.ind, plan.sizes.ood, request.test_size or 0)
    train, test = (-(-size // declaration.grid[0]) for size in (train, test))
    return train, test, test


def _locked(folder: Path, prepare: Callable[[], shelf.About]) -> shelf.About:
    """Of several processes that want the same set, one prepares it and the others wait."""
    from filelock import FileLock

    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            folder.mkdir(exist_ok=True)
            try:
                return prepare()
            finally:
                with suppress(OSError):
                    folder.rmdir()  # if a failure left it empty
    except OSError as error:
        raise UsageError(
            f"preparing {folder} failed: {error}. If that folder is full or read-only, point "
            "$OODBENCH_CACHE at another."
        ) from error


def _open(folder: Path, about: shelf.About, declaration: Declaration, plan: Plan, *notes: str) -> Dataset:
    contents = about.contents
    with np.load(folder / contents.content / shelf.INDEX) as index:
        arrays = {name: index[name] for name in ("ids", "groups", "category", "condition", "pool")}
    train, ind, ood = (np.flatnonzero(arrays["pool"] == part) for part in range(3))
    return Dataset(
        name=declaration.name,
        categories=contents.categories,
        conditions=contents.conditions,
        pixels=shelf.StoredPixels(folder / contents.content, (len(arrays["ids"]), *contents.shape)),
        content=contents.content,
        sizes=Sizes(len(train), len(ind), len(ood)) if contents.ready_split else plan.sizes,
        levels=declaration.levels,
        grouped_by=declaration.grouped_by if contents.grouped else "",
        notes=(*about.notes, *contents.notes, *notes),
        ready_split=(train, ind, ood) if contents.ready_split else None,
        **arrays,
    )

"""Datasets by name or path. Only what the one asked for needs is imported."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from oodbench import plugins
from oodbench.data import mnist, origins, toys
from oodbench.data.adjusting import adjust, check_options
from oodbench.data.dataset import DataRequest, Dataset
from oodbench.data.declaration import Declaration, Origin
from oodbench.data.listing import clean
from oodbench.data.prepared import open_prepared
from oodbench.data.published import PUBLISHED
from oodbench.errors import UsageError, unknown

ENTRY_POINTS = "oodbench.datasets"
Rows = Callable[[], Iterable[Sequence[Any]]]


class _Embedded(NamedTuple):
    load: Callable[[DataRequest], Dataset]
    grid: tuple[int, int]
    remark: str = "embedded"


@dataclass(frozen=True)
class _Registered:
    source: Path | Rows
    defaults: DataRequest
    file: Path  # that registered it


class DatasetRow(NamedTuple):
    name: str
    grid: str  # categories x conditions; empty where only loading would tell
    ready: bool  # whether it runs with no further step
    how: str  # where it comes from, or how to get it


_EMBEDDED = {
    mnist.NAME: _Embedded(mnist.load, (9, 9), "embedded; the paper protocol downloads all of MNIST"),
    **{name: _Embedded(toys.load, grid) for name, grid in toys.GRIDS.items()},
}
_registered: dict[str, _Registered] = {}


def register_dataset[RowsT: Rows](
    name: str,
    path: str | os.PathLike[str] | None = None,
    *,
    pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    bins: int | Sequence[float] | str | None = None,
    image_size: int | None = None,
    train_size: int | None = None,
    test_size: int | None = None,
    levels: Sequence[int] | str | None = None,
) -> Callable[[RowsT], RowsT]:
    """Gives a name to a dataset and its options, which a run's own options override.

    With `path`, it is anything that `--dataset PATH` takes. Without, decorate a function that yields
    `(image, category, condition)` or `(image, category, condition, group)`, where the images are paths
    or uint8 arrays.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(f"{name!r} cannot name a dataset. Give a name of letters, digits, '-', '_' and '.'.")
    defaults = DataRequest(
        name,
        image_size=image_size,
        pattern=pattern,
        columns=dict(columns or {}),
        bins=_as_text(bins),
        train_size=train_size,
        test_size=test_size,
        levels=_as_text(levels),
    )
    check_options(defaults)
    file = Path(inspect.stack(context=0)[1].filename).resolve()

    def add(source: Any) -> Any:
        if _is_taken(name):
            owner = f"registered in {_registered[name].file}" if name in _registered else "in use"
            raise UsageError(f"the dataset name {name!r} is already {owner}. Choose another.")
        _registered[name] = _Registered(source, defaults, file)
        return source

    if path is not None:
        add(origins.absolute(path))
    return add


def dataset_names(ready_only: bool = False) -> list[str]:
    return [row.name for row in describe_datasets() if row.ready or not ready_only]


def describe_datasets() -> list[DatasetRow]:
    rows = [DatasetRow(name, _grid(each.grid), True, each.remark) for name, each in _EMBEDDED.items()]
    rows += [DatasetRow(name, _grid(each.grid), *origins.status(each)) for name, each in PUBLISHED.items()]
    for name, each in _registered.items():
        missing = isinstance(each.source, Path) and not each.source.exists()
        how = f"{each.source} is missing" if missing else f"registered in {each.file}"
        rows.append(DatasetRow(name, "", not missing, how))
    installed = [name for name in plugins.installed(ENTRY_POINTS) if not _is_taken(name)]
    return rows + [DatasetRow(name, "", True, "from an installed package") for name in installed]


def load_dataset(request: DataRequest) -> Dataset:
    """A name wins over a file or folder of the same name, which `./name` still reaches."""
    check_options(request)
    name = request.source
    if name in _EMBEDDED:
        origins.refuse_label_options(request, name)
        return adjust(_EMBEDDED[name].load(request), request)
    if name in PUBLISHED:
        return adjust(
            open_prepared(PUBLISHED[name], origins.find(PUBLISHED[name], request), request), request
        )
    if name not in _registered and name in plugins.installed(ENTRY_POINTS):
        _load_entry_point(name)
    if name in _registered:
        return _load_registered(name, request)
    path = origins.absolute(name)
    if not name.strip() or not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on an overlong name)
        if re.search(r"[/\\.]", name):
            raise UsageError(f"{name} does not exist. Check the path, or see `oodbench list datasets`.")
        raise unknown("dataset", name, dataset_names())
    if path.suffix == ".py" and path.is_file():
        return _load_registered(_registered_by(path), request)
    return _load_path(_own_name(path), path, request)


def prepare_dataset(request: DataRequest, raw: str | None = None, goods: Sequence[str] = ()) -> Dataset:
    """`load_dataset`, and for a published set, remember where its files and their labels are."""
    declaration = PUBLISHED.get(request.source)
    if goods and not (declaration and declaration.takes_goods):
        raise UsageError(f"--goods does not apply to {request.source}. Leave it out.")
    if declaration is None:
        if raw is not None:
            raise UsageError(
                f"--from applies to {', '.join(PUBLISHED)}, not to {request.source}. "
                "Your own set is prepared by its path alone."
            )
        return load_dataset(request)
    check_options(request)
    with origins.fetched(raw, declaration) as path:
        origin = origins.find(declaration, request, path, goods)
        dataset = adjust(open_prepared(declaration, origin, request), request)
    origins.remember(declaration, origin)
    return dataset


def _as_text(value: object) -> str | None:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def _grid(grid: tuple[int, int] | None) -> str:
    return " x ".join(map(str, grid or ()))


def _is_taken(name: str) -> bool:
    """Letter case does not count, since names become folders."""
    return name.casefold() in {taken.casefold() for taken in ("all", *_EMBEDDED, *PUBLISHED, *_registered)}


def _own_name(path: Path) -> str:
    stem = path.name if path.is_dir() else path.stem.removesuffix(".tar")
    name = re.sub(r"[^\w.-]+", "-", clean(stem))[:60].strip("-.") or "images"
    return f"own-{name}" if _is_taken(name) or name in plugins.installed(ENTRY_POINTS) else name


def _load_path(name: str, path: Path, request: DataRequest) -> Dataset:
    origin = Origin(str(path), request.pattern, dict(sorted(request.columns.items())), request.bins)
    return adjust(open_prepared(Declaration(name), origin, request), request)


def _load_registered(name: str, request: DataRequest) -> Dataset:
    registered = _registered[name]
    given = {field.name: getattr(request, field.name) for field in fields(request)}
    given["columns"] = {**registered.defaults.columns, **request.columns}
    request = replace(
        registered.defaults, **{key: value for key, value in given.items() if value is not None}
    )
    if isinstance(registered.source, Path):
        return _load_path(name, registered.source, request)
    from oodbench.data.sources import list_function

    origins.refuse_label_options(replace(request, bins=None), name)
    listing = list_function(name, registered.source)
    return adjust(open_prepared(Declaration(name), Origin("", bins=request.bins), request, listing), request)


def _registered_by(file: Path) -> str:
    def own() -> dict[str, _Registered]:
        return {name: each for name, each in _registered.items() if each.file == file.resolve()}

    # The file runs again only if it was edited, and then what it registers replaces what it did before.
    earlier = {name: _registered.pop(name) for name in own()}
    try:
        plugins.import_file(file)
    except UsageError:
        for name in own():
            del _registered[name]
        raise
    _registered.update(own() or earlier)
    if len(own()) != 1:
        raise UsageError(
            f"{file} registers {' and '.join(own()) or 'no dataset'}. "
            "A file given as a dataset must call oodbench.register_dataset exactly once."
        )
    return next(iter(own()))


def _load_entry_point(name: str) -> None:
    plugins.load_installed(ENTRY_POINTS, name)
    if name not in _registered:
        raise UsageError(
            f"the installed entry point {name} did not register a dataset of that name. "
            f"Its module must call oodbench.register_dataset({name!r}, ...)."
        )

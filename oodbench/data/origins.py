"""Where a published set's raw files are: given now, remembered from `data prepare`, or in $OODBENCH_DATA."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from oodbench.data import shelf
from oodbench.data.dataset import DataRequest
from oodbench.data.declaration import Declaration, Origin
from oodbench.errors import UsageError
from oodbench.locations import cache_folder, raw_folder, write_atomically
from oodbench.protocol.hashing import digest


def absolute(path: str | os.PathLike[str]) -> Path:
    """Links are not followed, so that a set keeps the name by which the user knows it."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def refuse_label_options(request: DataRequest, name: str) -> None:
    given = {"--pattern": request.pattern, "--column": request.columns or None, "--bins": request.bins}
    if options := [option for option, value in given.items() if value is not None]:
        raise UsageError(f"{options[0]} does not apply to {name}, whose labels are fixed. Leave it out.")


def find(
    declaration: Declaration, request: DataRequest, path: Path | None = None, goods: Sequence[str] = ()
) -> Origin:
    """What is given now goes before what was remembered for the same path."""
    if declaration.labeller:
        refuse_label_options(request, declaration.name)
    known = _remembered(declaration)
    if path is None and (known is None or not _can_serve(declaration, known)):
        path = _find_in_data_directory(declaration) or _download_official_archive(declaration)
    if path is not None and (known is None or known.path != str(absolute(path))):
        known = Origin(str(absolute(path)))
    if known is None:
        raise UsageError(f"{declaration.name} is not prepared: {_steps(declaration)}")
    return Origin(
        known.path,
        known.pattern if request.pattern is None else request.pattern,
        dict(sorted({**known.columns, **request.columns}.items())),
        known.bins if request.bins is None else request.bins,
        tuple(sorted(goods)) or known.goods,
    )


def _find_in_data_directory(declaration: Declaration) -> Path | None:
    """The dataset's directory below $OODBENCH_DATA, unless that holds only other datasets' archives."""
    directory = raw_folder(declaration.folder)
    if directory and declaration.archive:
        pattern = declaration.archive.name_pattern
        return (
            directory if any(path.is_dir() or path.match(pattern) for path in directory.iterdir()) else None
        )
    return directory


def _download_official_archive(declaration: Declaration) -> Path | None:
    if not (archive := declaration.archive):
        return None
    from oodbench.data.download import download

    path = download(archive.url, archive.checksum, cache_folder() / "downloads" / declaration.folder)
    remember(declaration, Origin(str(path)))  # so that later commands do not hash the archive again
    return path


def remember(declaration: Declaration, origin: Origin) -> None:
    write_atomically(_memo(declaration), json.dumps(msgspec.to_builtins(origin), indent=2).encode())


def status(declaration: Declaration) -> tuple[bool, str]:
    """Whether the set runs with no further step, and where it comes from or how to get it."""
    if (known := _remembered(declaration)) and _can_serve(declaration, known):
        return True, f"prepared from {known.path}"
    folder = _find_in_data_directory(declaration)
    if folder and declaration.labeller:
        return True, f"found in {folder}"
    if folder:
        return False, f"found in {folder}; say where the labels are: oodbench data prepare {declaration.name}"
    return False, _steps(declaration)


@contextmanager
def fetched(raw: str | None, declaration: Declaration) -> Iterator[Path | None]:
    """`--from` as a local path. A download that turns out to be damaged is not kept."""
    if raw is None or not raw.startswith(("http://", "https://")):
        known = _remembered(declaration)
        if (
            raw is not None
            and not absolute(raw).exists()
            and not (known and known.path == str(absolute(raw)))
        ):
            raise UsageError(f"{raw} does not exist. Give the archive or folder of {declaration.download}.")
        yield None if raw is None else absolute(raw)
        return
    from oodbench.data.containers import DamagedArchive
    from oodbench.data.download import download

    path = download(raw, None, cache_folder() / "downloads" / f"{declaration.folder}-{digest(raw)}")
    try:
        yield path
    except DamagedArchive:
        path.unlink()
        raise


def _steps(declaration: Declaration) -> str:
    if declaration.archive:
        return f"oodbench data prepare {declaration.name} downloads it, or takes a copy with --from PATH"
    return f"get {declaration.download}, then run: oodbench data prepare {declaration.name} --from PATH"


def _can_serve(declaration: Declaration, origin: Origin) -> bool:
    prepared = (cache_folder() / "prepared").glob(f"{declaration.name}-*/{shelf.ABOUT}")
    return Path(origin.path).exists() or any(prepared)


def _memo(declaration: Declaration) -> Path:
    return cache_folder() / "origins" / f"{declaration.name}.json"


def _remembered(declaration: Declaration) -> Origin | None:
    try:
        return msgspec.convert(json.loads(_memo(declaration).read_bytes()), Origin)
    except (OSError, ValueError):
        return None

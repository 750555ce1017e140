"""Where things are kept, and the one way in which a file is written."""

import os
import site
import sysconfig
import uuid
from functools import cache
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent


def bundled(name: str) -> Path:
    """The folder `baselines` or `datasets`: inside an installed wheel, or at the root of a checkout."""
    inside = PACKAGE / "_bundled"
    return (inside if inside.is_dir() else PACKAGE.parent) / name


def reference_board() -> Path:
    """The `baselines` of the checkout that one is in, or else those that came with the package."""
    return Path("baselines") if Path("baselines/board.json").is_file() else bundled("baselines")


def cache_folder() -> Path:
    """Prepared arrays and downloads. Everything in it can be made again."""
    folder = os.environ.get("OODBENCH_CACHE") or platformdirs.user_cache_dir("oodbench")
    return Path(folder).expanduser().absolute()


def raw_folder(source: str) -> Path | None:
    """`$OODBENCH_DATA/<source>`, if there is such a folder."""
    root = os.environ.get("OODBENCH_DATA")
    folder = Path(root or "").expanduser() / source
    return folder if root and folder.is_dir() else None


@cache
def _library_folders() -> tuple[Path, ...]:
    paths = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "scripts")]
    paths += [*site.getsitepackages(), site.getusersitepackages()]
    return (PACKAGE, *(Path(path).resolve() for path in paths))


def is_users_file(path: Path) -> bool:
    """Whether a source file is the user's own, as opposed to Python's, oodbench's or a library's."""
    if path.name.startswith("<") or {"site-packages", "dist-packages"} & set(path.parts):
        return False
    return not any(path.resolve().is_relative_to(folder) for folder in _library_folders())


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whenever the writer is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

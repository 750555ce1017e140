"""Loading users' code: a file named on the command line, or an installed package's entry point."""

import importlib.util
import sys
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType

from oodbench.errors import UsageError, explain
from oodbench.protocol.hashing import digest
from oodbench.snapshots import imports_of

_texts: dict[Path, bytes] = {}  # of the files imported so far


@cache
def _entry_points(group: str) -> EntryPoints:
    return entry_points(group=group)


def installed(group: str) -> list[str]:
    """The names under an entry-point group. Nothing is imported, so a broken plug-in does no harm here."""
    return sorted(_entry_points(group).names)


def load_installed(group: str, name: str) -> object:
    entry, *others = _entry_points(group).select(name=name)
    if others:
        sources = " and ".join(other.value for other in (entry, *others))
        raise UsageError(f"two installed packages provide {name!r} in {group}: {sources}. Uninstall one.")
    try:
        return entry.load()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{explain(error)}\nThe plug-in {name!r} ({entry.value}) failed to load.") from error


def import_file(path: str | Path) -> ModuleType:
    """Import a file, with its folder on the path for helpers beside it. It runs again only after an edit."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise UsageError(f"{path} does not exist.")
    text = file.read_bytes()
    loaded = {
        getattr(module, "__dict__", {}).get("__file__"): name for name, module in sys.modules.copy().items()
    }
    if str(file) in loaded and _texts.setdefault(file, text) == text:
        return sys.modules[loaded[str(file)]]
    # The name is unique, since many files are called method.py, and some are called after a library.
    name = loaded.get(str(file)) or f"oodbench_file_{digest(str(file))}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    try:
        _refuse_shared_helpers(file)
        exec(compile(text, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise UsageError(f"{explain(error)}\n{path} failed to load.") from error
    _texts[file] = text
    return module


def _refuse_shared_helpers(file: Path) -> None:
    """Python has one module per name, so a second plug-in would run the first one's helper in silence."""
    for imported in imports_of(file.read_bytes(), file):
        top = imported.partition(".")[0]
        for folder in {other.parent for other in _texts} - {file.parent}:
            if all((each / f"{top}.py").is_file() or (each / top).is_dir() for each in (folder, file.parent)):
                raise UsageError(
                    f"{file} imports {top}, and {folder} has a helper of that name too. Rename one."
                )

"""Methods by name: built in, submitted to baselines/, installed, in a file, or registered from Python."""

import contextlib
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import msgspec

from oodbench import __version__, plugins
from oodbench.errors import UsageError, unknown
from oodbench.locations import PACKAGE, bundled, cache_folder, write_atomically
from oodbench.methods.best_of_three import BEST_OF_THREE
from oodbench.methods.info import MethodInfo, describe
from oodbench.protocol.hashing import digest

GROUP = "oodbench.methods"
BUILT_IN = ("baseline", "late_stopping", "tuned_bn", "invariance_loss", "three_together", "best_of_three")
NAME_PATTERN = r"[A-Za-z][A-Za-z0-9_-]{0,63}"

_registered: dict[str, type] = {}


def register[MethodClass: type](name: str) -> Callable[[MethodClass], MethodClass]:
    """A class decorator that makes a `Method` known under `name`."""
    check_name(name)

    def decorate(method: MethodClass) -> MethodClass:
        from oodbench.methods.base import Method

        if not (isinstance(method, type) and issubclass(method, Method)):
            raise UsageError(f"{name!r} must be a class that extends oodbench.Method.")
        holder = _registered.get(name)
        # Running a notebook's cell again, or reloading a module, replaces a method with its next version.
        is_next = holder and (holder.__module__, holder.__qualname__) == (
            method.__module__,
            method.__qualname__,
        )
        if holder and not is_next and not _is_submitted(name):
            raise UsageError(
                f"the method name {name!r} is taken by the class {holder.__name__}. Choose another."
            )
        if name in BUILT_IN and method.__module__ != f"oodbench.methods.{name}":
            raise UsageError(f"the method name {name!r} is taken by a built-in method. Choose another.")
        _registered[name] = method
        return method

    return decorate


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise UsageError('register takes the name of the method, as in @oodbench.register("my_method").')
    if not re.fullmatch(NAME_PATTERN, name) or name == "all":
        raise UsageError(
            f"{name!r} cannot name a method: use a letter, then up to 63 letters, digits, _ or -."
        )


def submitted_files() -> dict[str, Path]:
    files = {
        folder.name: folder / "source" / f"{folder.name}.py" for folder in bundled("baselines").glob("*")
    }
    return {name: file for name, file in sorted(files.items()) if file.is_file()}


def _file_of(name: str) -> str | None:
    module = _registered[name].__module__
    return None if module == "__main__" else getattr(sys.modules.get(module), "__file__", None)


def _is_submitted(name: str) -> bool:
    """Such a method gives way to a user's of the same name, so that a new entry breaks no one's code."""
    submitted = submitted_files().get(name)
    return submitted is not None and _file_of(name) == str(submitted.resolve())


def method_names() -> list[str]:
    """Every name that can be run. Nothing is imported."""
    return list(dict.fromkeys([*BUILT_IN, *submitted_files(), *plugins.installed(GROUP), *_registered]))


def find_methods(spec: str | type) -> list[MethodInfo]:
    """The method of a name or a class, or all those that a file registers."""
    if isinstance(spec, type):
        name = next((name for name, method in _registered.items() if method is spec), None)
        if name is None:
            raise UsageError(
                f'{spec.__name__} is not registered: decorate it with @oodbench.register("a_name").'
            )
        return [find_method(name)]
    if not spec.endswith(".py"):
        return [find_method(spec)]
    module = plugins.import_file(spec)
    found = [
        _describe(name, spec)
        for name, method in _registered.items()
        if method.__module__ == module.__name__ and vars(module).get(method.__name__) is method
    ]
    if not found:
        raise UsageError(f'{spec} registers no method: decorate its class with @oodbench.register("a_name").')
    return found


def find_method(name: str) -> MethodInfo:
    installed = name in plugins.installed(GROUP)
    if installed and name in BUILT_IN:
        raise UsageError(f"an installed package and oodbench both provide a method {name!r}. Uninstall it.")
    if name == BEST_OF_THREE.name:
        return BEST_OF_THREE
    if name in BUILT_IN or (name in submitted_files() and not installed and name not in _registered):
        return _shipped(name)
    load_method(name)
    return _describe(name, name if installed or _is_submitted(name) else _file_of(name) or name)


def load_method(name: str) -> type:
    """The class of a method that `oodbench list methods` names, for a method of your own to extend."""
    if name == BEST_OF_THREE.name:
        raise UsageError(f"{name} only chooses among other methods. Extend one of those.")
    if name in BUILT_IN:
        import_module(f"oodbench.methods.{name}")
    elif name in plugins.installed(GROUP):
        plugins.load_installed(GROUP, name)
    elif name not in _registered:
        if name not in submitted_files():
            raise unknown("method", name, method_names())
        plugins.import_file(submitted_files()[name])
    if name not in _registered:
        raise UsageError(f"the plug-in {name!r} loaded, but did not register a method of that name.")
    return _registered[name]


def _describe(name: str, source: str) -> MethodInfo:
    return msgspec.structs.replace(describe(name, _registered[name], source), submitted=_is_submitted(name))


def _shipped(name: str) -> MethodInfo:
    """Described once per version of the source, so that planning a finished run need not import torch."""
    files = [
        *sorted((PACKAGE / "methods").glob("*.py")),
        PACKAGE / "snapshots.py",
        PACKAGE / "protocol/settings.py",
        *(() if name in BUILT_IN else sorted(bundled("baselines").glob("*/source/**/*.py"))),
    ]
    stamp = digest(__version__, sys.version, str(PACKAGE), [file.read_bytes() for file in files])
    path = cache_folder() / "methods" / f"{stamp}-{name}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=MethodInfo)
    load_method(name)
    info = _describe(name, name)
    with contextlib.suppress(OSError):  # a read-only home only makes the next start slower
        write_atomically(path, msgspec.json.encode(info))
    return info

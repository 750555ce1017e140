"""A user's code, frozen: its digest decides what is trained again, and workers run exactly that code.

The code of a class or function is its module and every local module that it can import, however late. In a
script or a notebook it is instead the definitions and values that the class refers to, so that editing an
unrelated line trains nothing again.
"""

import ast
import dis
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import pickle
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from oodbench.errors import UsageError, explain
from oodbench.locations import is_users_file
from oodbench.protocol.hashing import digest

Sources = dict[str, tuple[str, str]]  # module name: its file and its text
_LIBRARIES = {"oodbench", "torch", "timm", "numpy"}  # covered by their versions, even when run from source
_NOT_BEHAVIOUR = {  # what Python itself puts in a class
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__"),
    *("__annotate_func__", "__annotations_cache__", "__static_attributes__"),
}


@dataclass(frozen=True)
class Snapshot:
    digest: str
    payload: bytes  # pickled by oodbench for its own workers
    sources: Sources

    def load(self) -> Any:
        if not any(finder is _FINDER for finder in sys.meta_path):
            sys.meta_path.insert(0, _FINDER)
        _FINDER.sources.update(self.sources)
        return pickle.loads(self.payload)


def take_snapshot(target: Any) -> Snapshot:
    walker = _Walker(target.__module__.partition(".")[0])
    try:
        outline = walker.outline(target)
        payload = cloudpickle.dumps(target)
    except Exception as error:
        raise UsageError(
            f"{explain(error)}\n{target.__name__} cannot be sent to a worker process."
        ) from error
    texts = sorted(normalised(text) for _, text in walker.sources.values())
    return Snapshot(digest(outline, texts), payload, walker.sources)


def normalised(source: str) -> str:
    """Source without its comments and layout."""
    return ast.unparse(ast.parse(source))


def written_in(cls: type) -> dict[str, Any]:
    """The attributes that the author of a class gave it."""
    return {key: value for key, value in vars(cls).items() if key not in _NOT_BEHAVIOUR}


def _importable(target: Any) -> bool:
    module = sys.modules.get(target.__module__)
    return target.__module__ != "__main__" and getattr(module, target.__qualname__, None) is target


class _Walker:
    def __init__(self, package: str) -> None:
        self.package = package
        self.sources: Sources = {}
        self.visited: dict[int, tuple[int, object]] = {}  # holds the object, so that its id is not reused

    def add_module(self, name: str) -> None:
        """Take in a module, its packages and all that they import, as far as they are the user's."""
        top = name.partition(".")[0]
        if name in self.sources or top in _LIBRARIES or top in sys.stdlib_module_names or top == "__main__":
            return
        if parent := name.rpartition(".")[0]:
            self.add_module(parent)
        spec = _find_without_importing(name)
        if spec is None or not (spec.origin or "").endswith(".py"):
            return
        file = Path(str(spec.origin))
        if top != self.package and not is_users_file(file):
            return
        text = importlib.util.decode_source(file.read_bytes())
        self.sources[name] = str(file), text
        for imported in imports_of(text, file, spec.parent or ""):
            self.add_module(imported)

    def outline(self, value: Any) -> Any:
        """A JSON-like description of a value, equal across processes while its behaviour is."""
        if value is None or isinstance(
            value, bool | int | float | complex | str | bytes | types.EllipsisType
        ):
            return repr(value)
        if isinstance(value, list | tuple):
            return [self.outline(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.outline(item)) for item in value)
        if isinstance(value, types.ModuleType):
            self.add_module(value.__name__)
            return value.__name__
        if isinstance(value, types.CodeType):
            return self.outline([value.co_code, value.co_consts, value.co_names, value.co_varnames])
        if isinstance(value, type | types.FunctionType) and _importable(value):
            self.add_module(value.__module__)
            for base in getattr(value, "__bases__", ()):
                self.outline(base)
            return value.__qualname__
        if id(value) in self.visited:
            return self.visited[id(value)][0]
        self.visited[id(value)] = len(self.visited), value
        return self.outline(self._parts(value))

    def _parts(self, value: Any) -> Any:
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, types.FunctionType):
            instructions = list(_instructions(value.__code__))
            for name in _late_imports(instructions):
                self.add_module(name)
            names = sorted({step.argval for step in instructions if step.opname == "LOAD_GLOBAL"})
            used = [(name, value.__globals__[name]) for name in names if name in value.__globals__]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, used, cells]
        if isinstance(value, type):
            return [value.__qualname__, value.__bases__, sorted(written_in(value).items())]
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return [value.fget, value.fset]
        if hasattr(value, "detach") and hasattr(value, "tolist"):  # a tensor's pickle holds its address
            return [str(value.dtype), digest(value.tolist())]
        try:
            reduced = value.__reduce_ex__(4)
        except TypeError:
            return type(value).__name__
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _late_imports(instructions: list[dis.Instruction]) -> Iterator[str]:
    module = ""
    for step in instructions:
        if step.opname == "IMPORT_NAME":
            yield (module := step.argval)
        elif step.opname == "IMPORT_FROM":
            yield f"{module}.{step.argval}"


def imports_of(source: str | bytes, file: Path, package: str = "") -> Iterator[str]:
    """The dotted name of everything that a file imports, at any depth."""
    for node in ast.walk(ast.parse(source, file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _find_without_importing(name: str) -> importlib.machinery.ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent = name.rpartition(".")[0]
    if not parent:
        return importlib.util.find_spec(name)
    folders = getattr(_find_without_importing(parent), "submodule_search_locations", None)
    return importlib.machinery.PathFinder.find_spec(name, list(folders)) if folders else None


class _SnapshotFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports modules from a snapshot's text, whatever has become of their files."""

    def __init__(self) -> None:
        self.sources: Sources = {}

    def find_spec(
        self, name: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.sources:
            return None
        file = Path(self.sources[name][0])
        folders = [str(file.parent)] if file.name == "__init__.py" else None
        return importlib.util.spec_from_file_location(
            name,
            file,
            loader=self,  # type: ignore[arg-type, unused-ignore]  # the stub wants load_module, gone in 3.15
            submodule_search_locations=folders,
        )

    def exec_module(self, module: types.ModuleType) -> None:
        file, text = self.sources[module.__name__]
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
        exec(compile(text, file, "exec"), vars(module))


_FINDER = _SnapshotFinder()

"""What planning needs to know of a method, as plain data that can be read without importing torch."""

import inspect
import sys
from pathlib import Path
from typing import Any

import msgspec

from oodbench.errors import UsageError
from oodbench.protocol.hashing import digest
from oodbench.protocol.settings import KINDS, Setting
from oodbench.snapshots import Snapshot, normalised, take_snapshot, written_in

SHAREABLE = ("epochs", "bn_momentum")
_DECLARATIONS = ("shares", "shares_unless", "capturable", "needs_batchnorm", "passes_per_step")


class MethodInfo(msgspec.Struct, frozen=True):
    name: str
    summary: str
    settings: dict[str, Setting] = {}
    code: str = ""  # a digest of the method's code
    behaviour: str = ""  # a digest of its hooks; methods that differ in settings alone have the same
    shares: tuple[str, ...] = ()
    shares_unless: dict[str, str] = {}
    capturable: bool = False
    needs_batchnorm: bool = False
    passes_per_step: float = 1
    parts: tuple[str, ...] = ()  # the methods that a selection chooses from
    built_in: bool = False
    submitted: bool = False  # its file is one of those under baselines/
    source: str = ""  # how to name it on the command line
    files: tuple[str, ...] = ()  # that hold its code
    snapshot: Snapshot | None = None


def describe(name: str, method: type, source: str) -> MethodInfo:
    snapshot = take_snapshot(method)
    family = method.__mro__[:-1]
    # oodbench's own modules are no part of a snapshot, but the methods in them are this method's code too.
    own = [cls for cls in family if cls.__module__.startswith("oodbench.methods.")]
    code = digest(snapshot.digest, list(map(_source_digest, own)))
    settings = settings_of(method)
    # A promise holds only if no class between it and the method adds anything but settings.
    trusted = []
    for cls in family:
        trusted.append(cls)
        if any(
            key not in settings and key not in _DECLARATIONS and not key.startswith("_") for key in vars(cls)
        ):
            break
        if any(callable(value) or isinstance(value, property) for value in written_in(cls).values()):
            break
    promised: dict[str, Any] = {key: value for cls in reversed(trusted) for key, value in vars(cls).items()}
    shares = promised.get("shares", ())
    if isinstance(shares, str) or not set(shares) <= set(SHAREABLE):
        raise UsageError(f"{name}: `shares` must be a tuple of some of {SHAREABLE}, not {shares!r}.")
    if "epochs" in shares and sum("schedule" in vars(cls) for cls in family) > 1:
        raise UsageError(f"{name} has a rate schedule, so it cannot have 'epochs' in `shares`.")
    built_in = method.__module__.startswith("oodbench.methods.")
    return MethodInfo(
        name=name,
        summary=inspect.cleandoc(vars(method).get("__doc__") or "").partition("\n")[0],
        settings=settings,
        code=code,
        behaviour=_source_digest(trusted[-1]) if built_in else code,
        shares=tuple(shares),
        shares_unless=dict(inspect.getattr_static(method, "shares_unless")),
        capturable=bool(promised.get("capturable")),
        needs_batchnorm=bool(inspect.getattr_static(method, "needs_batchnorm")),
        passes_per_step=inspect.getattr_static(method, "passes_per_step"),
        built_in=built_in,
        source=source,
        files=(*map(inspect.getfile, own), *(file for file, _ in snapshot.sources.values())),
        snapshot=snapshot,
    )


def _source_digest(cls: type) -> str:
    return digest(normalised(Path(inspect.getfile(cls)).read_text(encoding="utf-8")))


def _annotations(cls: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):  # where they may name what only a type checker imports
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(cls)


def settings_of(method: type) -> dict[str, Setting]:
    """The settings that a class declares or inherits. A redeclared one keeps its type and its bounds."""
    settings: dict[str, Setting] = {}
    for cls in reversed(method.__mro__):
        annotations = _annotations(cls)
        for key, value in vars(cls).items():
            if key.startswith("_") or key in _DECLARATIONS:
                continue
            setting = Setting(default=value) if type(value) in KINDS.values() else value
            if not isinstance(setting, Setting):
                if key in settings:
                    raise UsageError(f"{cls.__name__}.{key} is a setting, so it must be a plain value.")
                continue
            inherited = settings.get(key, Setting())
            annotated = getattr(annotations.get(key), "__name__", annotations.get(key))
            kinds = {type(value).__name__ for value in (setting.default, *setting.grid)}
            kind = (
                annotated
                if annotated in KINDS
                else inherited.kind or ("float" if "float" in kinds else kinds.pop())
            )
            if kind not in KINDS:
                raise UsageError(
                    f"{cls.__name__}.{key} needs a type: annotate it as one of {', '.join(KINDS)}."
                )
            settings[key] = msgspec.structs.replace(
                setting, kind=kind, bounds=inherited.bounds | setting.bounds
            )
    return settings

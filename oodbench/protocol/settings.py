"""How a method declares its settings, and how a value is checked against the declaration."""

import math
import operator
from collections.abc import Container, Iterable
from typing import Any

import msgspec

from oodbench.errors import UsageError

Value = bool | int | float | str
KINDS: dict[str, type] = {"bool": bool, "int": int, "float": float, "str": str}
_KIND_WORDS = {"bool": "true or false", "int": "a whole number", "float": "a finite number", "str": "text"}
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}


class Setting(msgspec.Struct, frozen=True):
    default: Value | None = None
    grid: tuple[Value, ...] = ()
    bounds: dict[str, float] = {}
    kind: str = ""
    preset: str = ""
    tuned_by: str = ""

    def get_source_method(self, presets: Container[str]) -> str:
        """The method whose search supplies the value under a protocol with `presets`; empty if none does."""
        return "" if self.preset in presets else self.tuned_by

    def check(self, name: str, given: object) -> Value:
        """`given`, typed by a user or passed from Python, as a value of this setting."""
        try:
            value = _convert(given, self.kind)
        except ValueError:
            raise UsageError(f"{name}={given}: the value must be {_KIND_WORDS[self.kind]}.") from None
        if not all(_BOUNDS[bound][0](value, limit) for bound, limit in self.bounds.items()):
            allowed = " and ".join(f"{_BOUNDS[bound][1]} {limit:g}" for bound, limit in self.bounds.items())
            raise UsageError(f"{name}={given} is out of range: it must be {allowed}.")
        return value


def _convert(given: object, kind: str) -> Any:
    text = str(given).strip()
    if kind in ("int", "float"):
        number = float(text)
        if not math.isfinite(number) or (kind == "int" and not number.is_integer()):
            raise ValueError(text)
        return KINDS[kind](number)
    return msgspec.convert(text, KINDS[kind], strict=False)


def _known(bounds: dict[str, float]) -> dict[str, float]:
    if strange := set(bounds) - set(_BOUNDS):
        raise TypeError(f"unexpected argument {strange.pop()!r}; the bounds are {', '.join(_BOUNDS)}")
    return bounds


def tunable(default: Value, grid: Iterable[Value] = (), **bounds: float) -> Any:
    """A setting that `oodbench tune` searches over `grid`.

    `minimum`, `maximum`, `above` and `below` limit what it may be set to.
    """
    return Setting(default, tuple(grid), _known(bounds))


def preset(name: str, **bounds: float) -> Any:
    """A setting whose default and grid come from the protocol, such as `"late_epochs"`."""
    return Setting(bounds=_known(bounds), preset=name)


def tuned_by(method: str, unless_preset: str = "") -> Any:
    """A setting that is not searched, but takes the value that the search of another method chose.

    Under a protocol that defines the preset `unless_preset`, that preset applies instead.
    """
    return Setting(tuned_by=method, preset=unless_preset)


def parse_assignments(texts: Iterable[str]) -> dict[str, str]:
    """`key=value` texts as a mapping."""
    values: dict[str, str] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise UsageError(f"{text!r} is not of the form KEY=VALUE.")
        if values.setdefault(key, value) != value:
            raise UsageError(f"{key} is given twice, as {values[key]} and as {value}. Keep one.")
    return values

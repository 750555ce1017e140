"""The selectors that the command line and the Python API share."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from oodbench.data.dataset import DataRequest
from oodbench.errors import UsageError, unknown
from oodbench.protocol.protocols import get_protocol
from oodbench.results.tuning import RULES

DEFAULT_TRIALS = 2
MAX_TRIALS = 1000


@dataclass(frozen=True)
class Options:
    method: str | type | Sequence[str | type] = ()
    dataset: str | Path | Sequence[str | Path] = ()
    diversity: str | int | Sequence[str | int] = ()
    trials: int | None = None
    trial: int | None = None
    protocol: str = "quick"
    model: str | None = None
    pretrained: bool = False
    set: Mapping[str, Any] = field(default_factory=dict)
    select: str | None = None
    image_size: int | None = None
    pattern: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    bins: str | None = None
    train_size: int | None = None
    test_size: int | None = None
    levels: str | None = None
    device: str | None = None
    precision: str | None = None
    workers: int | None = None
    slurm: Mapping[str, Any] | None = None
    out: str | Path = "results"
    quiet: bool = False

    def __post_init__(self) -> None:
        get_protocol(self.protocol)
        if self.select not in (None, *RULES):
            raise unknown("value of --select", str(self.select), RULES)
        if self.trials is not None and self.trial is not None:
            raise UsageError("give --trials or --trial, not both.")
        for name, least in (("trials", 1), ("trial", 0), ("workers", 1)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and least <= value <= MAX_TRIALS):
                raise UsageError(
                    f"--{name} {value} is out of range: give a whole number from {least} to {MAX_TRIALS}."
                )

    @property
    def trial_numbers(self) -> list[int]:
        return [self.trial] if self.trial is not None else list(range(1, (self.trials or DEFAULT_TRIALS) + 1))

    def data_request(self, source: str | Path) -> DataRequest:
        shared = _names(DataRequest) & _names(Options)
        return DataRequest(os.fspath(source), **{name: getattr(self, name) for name in shared})

    def command(
        self, source: str, diversity: str, method: str, trial: int, hand_set: Mapping[str, Any]
    ) -> str:
        """The command that repeats one case."""
        words = ["oodbench", "run", "--method", method, "--dataset", source, "--diversity", diversity]
        words += ["--trial", str(trial), "--protocol", self.protocol, *["--pretrained"] * self.pretrained]
        for name in (
            "model",
            "image_size",
            "pattern",
            "bins",
            "train_size",
            "test_size",
            "levels",
            "precision",
        ):
            if getattr(self, name) is not None:
                words += [f"--{name.replace('_', '-')}", str(getattr(self, name))]
        for flag, values in (("--column", self.columns), ("--set", hand_set)):
            words += [word for key, value in values.items() for word in (flag, f"{key}={value}")]
        return shlex.join(words)


def _names(kind: type) -> set[str]:
    return {each.name for each in fields(kind)}


def options_from(keywords: dict[str, Any], among: type = Options) -> Options:
    names = _names(Options) & _names(among)
    for keyword in keywords:
        if keyword not in names:
            raise unknown("option", keyword, names)
    return Options(**keywords)


def several(value: Any) -> list[Any]:
    """A selector that takes one value or many, as a list without repeats."""
    return [value] if isinstance(value, str | int | type | Path) else list(dict.fromkeys(value or ()))

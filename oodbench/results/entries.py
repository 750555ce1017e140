"""What a board asks of its methods, and what each says of itself in the `entry.json` of its folder."""

from pathlib import Path
from typing import Annotated

import msgspec

from oodbench.protocol.protocols import QUICK, REPORTED_TRIALS, has_search_per_dataset, is_own_model
from oodbench.protocol.settings import Value
from oodbench.results.record import Record
from oodbench.results.store import read
from oodbench.results.tuning import Tuning

OPEN_USES = ("condition-augmentation", "changed-network", "pretrained-weights")  # these are ranked apart
USES = ("condition-labels", "augmentation", *OPEN_USES)
Pair = tuple[str, str]  # a dataset and a diversity


class Setting(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where a method on a board is trained."""

    dataset: str
    diversity: str
    protocol: str = QUICK.name
    model: str | None = None  # the protocol's own
    pretrained: bool = False
    trials: Annotated[int, msgspec.Meta(ge=1, le=len(REPORTED_TRIALS))] = len(REPORTED_TRIALS)
    set: dict[str, Value] | None = None  # in place of a search; the other values are the defaults

    def __hash__(self) -> int:
        return hash(self.name)

    @classmethod
    def of(cls, stored: Record | Tuning) -> "Setting":
        return cls(stored.dataset, stored.diversity, stored.protocol, stored.model, stored.pretrained)

    @property
    def name(self) -> str:
        """As in `toys-orientations/low`, or `resnet18+pretrained:toys-orientations/low`."""
        parts = [self.protocol] * (self.protocol != QUICK.name)
        if self.model and not is_own_model(self.protocol, self.model):
            parts.append(self.model + "+pretrained" * self.pretrained)
        return ":".join([*parts, f"{self.dataset}/{self.diversity}"])

    @property
    def search_name(self) -> str:
        """Equal for the scenarios that one search serves."""
        return self.name.rpartition("/")[0] if has_search_per_dataset(self.protocol) else self.name

    @property
    def trial_numbers(self) -> tuple[int, ...]:
        return REPORTED_TRIALS[: self.trials]


class Entry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: int = 1
    method: str
    description: str
    author: str
    reference: str
    uses: list[str]  # some of USES
    settings: list[Pair]
    extras: list[Setting] = []  # unranked, and checked without their data or their model

    @property
    def own_settings(self) -> list[Setting]:
        return [Setting(*pair) for pair in self.settings]

    def extras_beside(self, settings: list[Setting]) -> list[Setting]:
        """The extras that are none of these, each once."""
        taken = {each.name for each in settings}
        return list({each.name: each for each in self.extras if each.name not in taken}.values())

    @property
    def is_open(self) -> bool:
        return any(each in OPEN_USES for each in self.uses)


class Required(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A board's `board.json`: what it must hold."""

    format: int = 1
    settings: list[Pair]  # for every method
    methods: list[str]
    rankings: dict[str, list[Pair]] = {}  # by title: further ones, whose images a submitter may not have
    notes: dict[str, str] = {}  # by dataset or by a ranking's title; under "all", for the main ranking


def required_of(folder: Path) -> Required:
    path = folder / "board.json"
    return read(path, Required) if path.exists() else Required(settings=[], methods=[])


def load_entries(folder: Path) -> list[Entry]:
    return [read(path, Entry) for path in sorted(folder.glob("*/entry.json"))]

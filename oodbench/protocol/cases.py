"""A case: everything that is known about a result before it is trained."""

import re
from typing import Literal

import msgspec

from oodbench.protocol.settings import Value, parse_assignments

# Where a value came from. Among a case's values, the first of these that occurs describes them all.
Origin = Literal["set by hand", "searched", "borrowed", "tuned", "defaults"]
ORIGINS: tuple[Origin, ...] = ("set by hand", "searched", "borrowed", "tuned", "defaults")


class Case(msgspec.Struct, kw_only=True):
    id: str
    dataset: str
    diversity: str
    method: str  # with a variant's label: late_stopping[lr=1e-4]
    trial: int
    model: str
    pretrained: bool
    protocol: str
    protocol_version: int
    hyperparameters: dict[str, Value]
    values: Origin
    origins: dict[str, Origin]
    tuned_on: str  # the setting whose search chose the values, if one did
    tuning_rule: str  # the accuracy that the search maximised
    selected: str = ""  # for a selection such as best_of_three, the method that won
    image_shape: tuple[int, int, int]
    sizes: dict[str, int]  # images in train, ind and ood
    batch_size: int
    digests: dict[str, str]  # of the code, the model, the data and the split
    versions: dict[str, str]
    key: str  # a digest of all that decides the scores, apart from the precision
    command: str

    @property
    def method_name(self) -> str:
        return self.method.partition("[")[0]

    @property
    def hand_set(self) -> dict[str, Value]:
        return {key: self.hyperparameters[key] for key, how in self.origins.items() if how == "set by hand"}


def split_variant(label: str) -> tuple[str, dict[str, str]]:
    """`name[key=value,...]` as the name and the values."""
    match = re.fullmatch(r"(.+)\[([^][]*)\]", label.strip())
    if not match:
        return label.strip(), {}
    return match[1].strip(), parse_assignments(part for part in match[2].split(",") if part.strip())


def variant_label(name: str, values: dict[str, str]) -> str:
    inside = ",".join(f"{key}={value}" for key, value in sorted(values.items()))
    return f"{name}[{inside}]" if values else name

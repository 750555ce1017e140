"""The outcome of a search on the tuning trial."""

import msgspec

from oodbench.protocol.settings import Value

RULES = ("ood", "ind")  # the accuracy that a search maximises; the first is the paper's


class GridPoint(msgspec.Struct):
    values: dict[str, Value]
    ind_accuracy: float | None  # none where the training diverged
    ood_accuracy: float | None
    ind_accuracy_recomputed: float | None = None
    ood_accuracy_recomputed: float | None = None


class Tuning(msgspec.Struct, kw_only=True):
    format: int = 1
    protocol: str
    protocol_version: int
    model: str
    pretrained: bool
    dataset: str
    diversity: str
    method: str
    rule: str = "ood"
    values: dict[str, Value]  # the searched settings, at the best point
    fixed: dict[str, Value]  # those set by hand for the search
    others: dict[str, Value]  # the rest, as they were during the search
    points: list[GridPoint]
    digests: dict[str, str]
    versions: dict[str, str]
    precision: str
    hardware: str
    created: str


def merit(scored: object, rule: str) -> float:
    """What a grid point or a record counts for under a rule; -1 if it has no score."""
    accuracy = getattr(scored, f"{rule}_accuracy")
    return -1 if accuracy is None else round(accuracy, 9)


def best_point(points: list[GridPoint], rule: str) -> GridPoint | None:
    """A tie goes to the earlier point."""
    finished = [point for point in points if merit(point, rule) >= 0]
    return max(finished, key=lambda point: merit(point, rule), default=None)

"""Within one scenario: the records that each row's gains are paired with."""

from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from oodbench.protocol.settings import Value
from oodbench.results.record import Record

PLAIN_METHODS = ("baseline", "late_stopping")
COST_TOLERANCE = 0.05  # the relative difference in `images_forwarded` that still counts as the same cost
RecordsByTrial = dict[int, Record]


class Contender(NamedTuple):
    """What makes rows of several tables the same method."""

    method: str
    hand_set: tuple[tuple[str, Value], ...]
    tuned_on_ind: bool
    is_reference: bool  # shown beside a user's own results
    is_open: bool = False  # it uses what the main ranking forbids

    @property
    def label(self) -> str:
        remarks = [f"{key}={value}" for key, value in self.hand_set if f"{key}=" not in self.method]
        remarks += (
            ["by InD"] * self.tuned_on_ind + ["open"] * self.is_open + ["reference"] * self.is_reference
        )
        return self.method + f" ({', '.join(remarks)})" * bool(remarks)


@dataclass(frozen=True)
class Line:
    """One contender's records in one scenario, and the records that pair with them."""

    records: RecordsByTrial
    baseline: RecordsByTrial
    plain: RecordsByTrial  # plain training at the same cost; empty if there is none, or for a plain method

    @property
    def first_record(self) -> Record:
        return next(iter(self.records.values()))


def pair_records(current: dict[Contender, RecordsByTrial]) -> dict[Contender, Line]:
    lines = {}
    for contender, records in current.items():
        baseline, late_stopping = (_find_paired_records(name, contender, current) for name in PLAIN_METHODS)
        lines[contender] = Line(records, baseline, _select_plain_training(records, baseline, late_stopping))
    return lines


def _find_paired_records(
    method: str, contender: Contender, current: dict[Contender, RecordsByTrial]
) -> RecordsByTrial:
    """The records of `method` that have the trials and splits of `contender`.

    A row with hand-set hyperparameters pairs only with rows that have the same ones, and only if `method`
    has no other row. A reference row pairs only with reference rows.
    """
    candidates = [
        candidate
        for candidate in current
        if candidate.method == method
        and set(candidate.hand_set) <= set(contender.hand_set)
        and candidate.is_reference >= contender.is_reference
    ]
    if not candidates:
        return {}
    best = min(
        candidates,
        key=lambda key: (key.is_reference, len(key.hand_set), key.tuned_on_ind != contender.tuned_on_ind),
    )
    return {
        trial: other
        for trial, record in current[contender].items()
        if (other := current[best].get(trial)) and other.digests["split"] == record.digests["split"]
    }


def _select_plain_training(
    records: RecordsByTrial, baseline: RecordsByTrial, late_stopping: RecordsByTrial
) -> RecordsByTrial:
    """The cheapest plain training that costs at least as much as `records`, else the most expensive one.

    The baseline is never selected for a method that costs more, whose gain would then include its length.
    """
    if next(iter(records.values())).method_name in PLAIN_METHODS:
        return {}
    candidates = [
        (compute_cost_ratio(paired, records), paired) for paired in (baseline, late_stopping) if paired
    ]
    if sufficient := [(ratio, paired) for ratio, paired in candidates if ratio > 1 or is_same_cost(ratio)]:
        return min(sufficient, key=itemgetter(0))[1]
    _, most_expensive = max(candidates, key=itemgetter(0), default=(0, baseline))
    return {} if most_expensive is baseline else most_expensive


def compute_cost_ratio(paired: RecordsByTrial, records: RecordsByTrial) -> float:
    """The `images_forwarded` of `paired` over that of `records`, in the trials of `paired`."""
    paired_cost, cost = (
        max(1, sum(side[trial].images_forwarded for trial in paired)) for side in (paired, records)
    )
    return paired_cost / cost


def is_same_cost(ratio: float) -> bool:
    return max(ratio, 1 / ratio) <= 1 + COST_TOLERANCE

"""One case's result. Every table and check is a pure function of records."""

from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import msgspec

from oodbench.protocol.cases import Case

Grid = list[list[int]]  # by category, then condition


class Counts(msgspec.Struct):
    """Test images per cell of one set."""

    total: Grid
    correct: Grid
    correct_recomputed: Grid | None = None  # with BN statistics recomputed on the training set


class CurvePoint(msgspec.Struct):
    epoch: int
    loss: float  # the mean over that epoch's steps
    ind_accuracy: float
    ood_accuracy: float


class Scores(msgspec.Struct, kw_only=True):
    ind_accuracy: float
    ood_accuracy: float
    degradation: float
    si_score: float | None
    ind_accuracy_recomputed: float | None
    ood_accuracy_recomputed: float | None
    counts: dict[str, Counts]


class Record(Case, kw_only=True, dict=True):
    """Accuracies are in %. A failed case has an `error` and no scores, and is never stored."""

    format: int = 1
    status: Literal["passed", "failed"]
    error: str = ""
    diverged: bool = False
    ind_accuracy: float | None = None
    ood_accuracy: float | None = None
    degradation: float | None = None
    si_score: float | None = None
    ind_accuracy_recomputed: float | None = None
    ood_accuracy_recomputed: float | None = None
    counts: dict[str, Counts] = {}
    curve: list[CurvePoint] = []
    categories: list[str] = []
    conditions: list[str] = []
    cells: list[tuple[str, str]] = []  # the seen ones
    train_seconds: float = 0
    steps: int = 0
    images_seen: int = 0
    images_forwarded: int = 0  # through the network while training, a method's extra passes included
    precision: str = ""
    hardware: str = ""
    threads: int = 0
    execution: str = ""  # "eager" or "captured", and why
    created: str = ""
    weights: str = ""  # relative to the results folder
    checksum: str = ""  # of the stored file's other fields, to show up an edit by hand

    @property
    def path(self) -> Path | None:
        """The file that this record was read from or written to."""
        return self.__dict__.get("_path")

    @property
    def is_whole(self) -> bool:
        return (
            self.status == "passed"
            and None not in (self.ind_accuracy, self.ood_accuracy, self.degradation)
            and self.counts.keys() == {"ind", "ood"}
            and self.digests.keys() >= {"code", "model", "data", "split"}
            and self.origins.keys() == self.hyperparameters.keys()
            and "train" in self.sizes
            and "oodbench" in self.versions
        )

    def at(self, path: Path) -> "Record":
        self.__dict__["_path"] = path
        return self

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self))

    def __getitem__(self, field: str) -> Any:
        return msgspec.structs.asdict(self)[field]

    def __repr__(self) -> str:
        if self.status == "failed":
            return f"<Record {self.id} failed: {self.error}>"
        return f"<Record {self.id}: InD {self.ind_accuracy:.1f} %, OoD {self.ood_accuracy:.1f} %>"


def new_record(case: Case, **outcome: Any) -> Record:
    return Record(**{field: getattr(case, field) for field in Case.__struct_fields__} | outcome)


def relabel(record: Record, case: Case) -> Record:
    """The outcome of `record` as the result of `case`."""
    fields = set(Record.__struct_fields__) - set(Case.__struct_fields__)
    return new_record(case, **{field: getattr(record, field) for field in fields})


def accuracy(correct: Grid, total: Grid) -> float:
    """In %: the mean over the categories that have test images."""
    return fmean(
        100 * sum(right) / sum(tested) for right, tested in zip(correct, total, strict=True) if any(tested)
    )


def scores_from_counts(counts: dict[str, Counts], si_score: float | None) -> Scores:
    ind, ood = (accuracy(counts[name].correct, counts[name].total) for name in ("ind", "ood"))
    recomputed = {
        name: accuracy(each.correct_recomputed, each.total) if each.correct_recomputed else None
        for name, each in counts.items()
    }
    return Scores(
        ind_accuracy=ind,
        ood_accuracy=ood,
        degradation=ind - ood,
        si_score=si_score,
        ind_accuracy_recomputed=recomputed["ind"],
        ood_accuracy_recomputed=recomputed["ood"],
        counts=counts,
    )

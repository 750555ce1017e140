"""The paper's comparisons across settings: its Table 1, its Table 2, and SI score against OoD accuracy."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from oodbench.results.leaderboard import Row, Table, sample_scores
from oodbench.results.pairing import Contender
from oodbench.results.record import Record

COMBINED = ("best_of_three", "three_together", "baseline")


@dataclass(frozen=True)
class Share:
    count: int
    total: int

    def __str__(self) -> str:
        return f"{self.count}/{self.total} ({self.count / self.total:.0%})" if self.total else "0/0"


def win_counts(tables: Sequence[Table]) -> dict[tuple[Contender, Contender], Share]:
    """In how many of their common settings one of the combined variants, or the baseline, beats another."""
    wins = defaultdict(list)
    for table in tables:
        combined = [each for each in table.lines if each.method in COMBINED]
        for first, second in itertools.permutations(combined, 2):
            ahead = _is_ahead(table.lines[first].records, table.lines[second].records, "ood_accuracy")
            if ahead is not None and first._replace(method=second.method) == second:
                wins[first, second].append(ahead)
    return {pair: _share(wins[pair]) for pair in sorted(wins)}


def conditional_probabilities(tables: Sequence[Table]) -> dict[Contender, dict[str, Share]]:
    """How often a method raises OoD accuracy and the SI score over the baseline, and one given the other."""
    events = defaultdict(list)
    for table in tables:
        for contender, line in table.lines.items():
            accuracy, si = (
                _is_ahead(line.records, line.baseline, name) for name in ("ood_accuracy", "si_score")
            )
            if contender.method != "baseline" and accuracy is not None and si is not None:
                events[contender].append((accuracy, si))
    return {
        contender: {
            "P(accuracy up)": _share([accuracy for accuracy, _ in pairs]),
            "P(SI up)": _share([si for _, si in pairs]),
            "P(accuracy up, given SI up)": _share([accuracy for accuracy, si in pairs if si]),
            "P(accuracy up, given SI not up)": _share([accuracy for accuracy, si in pairs if not si]),
        }
        for contender, pairs in sorted(events.items())
    }


def _share(events: list[bool]) -> Share:
    return Share(sum(events), len(events))


def _is_ahead(ours: dict[int, Record], theirs: dict[int, Record], score: str) -> bool | None:
    """Whether a mean score is higher, over the trials that both have; None if there are none."""
    differences = sample_scores([ours], score) - sample_scores([theirs], score)
    return round(differences.compute_mean(), 9) > 0 if differences else None


def si_points(tables: Sequence[Table]) -> list[tuple[Contender, Row]]:
    """A point for each setting and method. A selection is left out, since it repeats another's point."""
    return [
        (contender, row)
        for table in tables
        for contender, row in table.rows.items()
        if row.si_score is not None and not table.lines[contender].records[row.trials[0]].selected
    ]


def si_correlation(tables: Sequence[Table]) -> float | None:
    """Pearson's r; None below three points, or where one of the two scores is constant."""
    rows = [row for _, row in si_points(tables)]
    scores = [row.si_score or 0 for row in rows], [row.ood_accuracy.mean for row in rows]
    if len(rows) < 3 or any(len(set(each)) < 2 for each in scores):
        return None
    return statistics.correlation(*scores)

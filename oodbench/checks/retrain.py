"""Tier 3: compare retrained records with the stored ones, singly and by their mean difference."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from oodbench.checks.calibration import MEAN_SCORE, POWER, SCORES, Calibration, load_calibration
from oodbench.checks.failure import CheckFailed, expect, mismatch
from oodbench.checks.trajectories import group_by_trajectory
from oodbench.locations import bundled
from oodbench.results.record import Record
from oodbench.results.store import read, stem_of


@dataclass(frozen=True)
class Comparison:
    stored: Record
    retrained: Record

    def __post_init__(self) -> None:
        check_protocol_version(self.stored, self.retrained.protocol_version)

    @property
    def changed_conditions(self) -> list[str]:
        """Each condition that differs, as `name: stored -> now`."""
        stored, current = get_conditions(self.stored), get_conditions(self.retrained)
        return [
            f"{name}: {stored[name]} -> {current[name]}" for name in stored if stored[name] != current[name]
        ]

    @property
    def differences(self) -> dict[str, float]:
        """Retrained minus stored, in points, for the SCORES that both records have."""
        values = {score: (self.stored[score], self.retrained[score]) for score in SCORES}
        return {score: pair[1] - pair[0] for score, pair in values.items() if None not in pair}


def get_conditions(record: Record) -> dict[str, str]:
    """What determines the rounding. Under equal conditions a training repeats bit for bit."""
    conditions = {"hardware": record.hardware, "precision": record.precision, "threads": str(record.threads)}
    return conditions | {name: record.versions.get(name, "unknown") for name in ("torch", "timm")}


def check_protocol_version(stored: Record, version: int) -> None:
    expect(
        f"{stored.id} has another version of the {stored.protocol} protocol", version, stored.protocol_version
    )


def check_record(comparison: Comparison, calibration: Calibration, record_count: int) -> str:
    """Return how the two records agree, or raise `CheckFailed`. `record_count` is the size of the sample."""
    stored, retrained = comparison.stored, comparison.retrained
    expect("retraining took another number of steps", stored.steps, retrained.steps)
    if not comparison.changed_conditions:
        for field in ("ood_accuracy", "ind_accuracy", "counts"):
            message = f"retraining on the same hardware and versions gave another {field}"
            expect(message, stored[field], retrained[field])
        if not math.isclose(stored.si_score or 0, retrained.si_score or 0, abs_tol=1e-9):
            raise mismatch("retraining gave another si_score", stored.si_score, retrained.si_score)
        return "exactly"
    for score, difference in comparison.differences.items():
        tolerance = calibration.compute_record_tolerance(score, record_count)
        if difference not in tolerance:
            raise mismatch(
                f"retraining gave another {score}{_format_changed_conditions([comparison])}",
                f"{stored[score]:.1f} +/- {tolerance.upper:.1f}",
                f"{retrained[score]:.1f}",
            )
    return "within the tolerance"


def check_mean(comparisons: Sequence[Comparison], calibration: Calibration) -> str | None:
    """Return a summary of the mean OoD difference under changed conditions, or raise `CheckFailed`.

    Each trajectory counts once, with the mean of its records. Return None for fewer than two trajectories.
    """
    changed = [comparison for comparison in comparisons if comparison.changed_conditions]
    groups = group_by_trajectory([comparison.stored for comparison in changed])
    if len(groups) < 2:
        return None
    mean = fmean(fmean(changed[index].differences[MEAN_SCORE] for index in group) for group in groups)
    tolerance = calibration.compute_mean_tolerance(len(groups))
    subject = f"the mean OoD difference of {len(groups)} independent trainings from their stored records"
    power = f"this sample detects a mean {format_detected_drop(tolerance.detected_drop)}"
    if mean not in tolerance:
        raise mismatch(
            f"{subject} is out of tolerance; {power}{_format_changed_conditions(changed)}",
            f"{tolerance} points",
            f"{mean:+.1f}",
        )
    return f"{subject} is {mean:+.1f} points, within {tolerance}; {power}"


def format_detected_drop(drop: float) -> str:
    return f"drop of {drop:.1f} points {10 * POWER:.0f} times in 10"


def _format_changed_conditions(comparisons: Sequence[Comparison]) -> str:
    changes = dict.fromkeys(change for comparison in comparisons for change in comparison.changed_conditions)
    return "".join(f"\n  {change}" for change in changes)


def against_reference(records: Sequence[Record]) -> list[str]:
    """How cases compare with the reference records of the same configuration, in lines for the user."""
    comparisons = [
        Comparison(stored, record)
        for record in records
        if record.status == "passed" and (stored := _find_reference_record(record))
    ]
    if not comparisons:
        return []
    calibration, agreements, lines = load_calibration(), Counter[str](), []
    for comparison in comparisons:
        try:
            agreements[check_record(comparison, calibration, len(comparisons))] += 1
        except CheckFailed as error:
            lines.append(f"{comparison.stored.id} differs from its reference record: {error}")
    try:
        if summary := check_mean(comparisons, calibration):
            lines.append(summary)
    except CheckFailed as error:
        lines.append(str(error))
    return [f"{count} reproduced the reference records {how}" for how, count in agreements.items()] + lines


def _find_reference_record(record: Record) -> Record | None:
    """Read only the files of `record`'s scenario, method and trial."""
    directory = (bundled("baselines") / record.method_name / stem_of(record)).parent
    for path in sorted(directory.glob(f"{record.trial}-*.json")):
        if _get_configuration(stored := read(path, Record)) == _get_configuration(record):
            return stored
    return None


def _get_configuration(record: Record) -> tuple:
    digests = [record.digests[name] for name in ("data", "split", "model")]
    return record.id, record.protocol, record.protocol_version, digests, record.hyperparameters

"""Retraining a sample of a board's cases, each once and side by side."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import filelock

from oodbench.checks import retrain
from oodbench.checks.calibration import MEAN_SCORE, Calibration, load_calibration
from oodbench.checks.failure import CheckFailed
from oodbench.checks.inspection import Inspection, Place
from oodbench.errors import UsageError, explain
from oodbench.results.record import Record
from oodbench.runner.options import Options
from oodbench.runner.plan import Selected, Trained
from oodbench.runner.session import Session
from oodbench.training.hardware import choose_hardware


def retrain_records(plans: Sequence[tuple[Record, Trained | Selected]], options: Options) -> list[Record]:
    """One new record for each pair of stored record and planned case, with one session per precision."""
    # Every machine runs float32 at full speed, but bfloat16 only where it is native.
    default_precision = options.precision or choose_hardware(options.device).precision
    indices_by_precision = defaultdict(list)
    for index, (stored, _) in enumerate(plans):
        indices_by_precision["float32" if stored.precision == "float32" else default_precision].append(index)
    records: dict[int, Record] = {}
    for precision, indices in indices_by_precision.items():
        session = Session(replace(options, precision=precision))
        records.update(zip(indices, session.complete([plans[index][1] for index in indices]), strict=True))
    return [records[index] for index in range(len(plans))]


class RetrainingSample:
    """`output_directory` must hold no records of an earlier session, which would hide a change in the loop.

    `get_selected_cases` returns those of `board_cases` that the session will check. The first check that
    needs a training runs all of theirs.
    """

    def __init__(
        self,
        inspection: Inspection,
        board_cases: Sequence[Place],
        output_directory: Path,
        get_selected_cases: Callable[[], Sequence[Place]],
    ) -> None:
        self.inspection, self.board_cases = inspection, board_cases
        self.output_directory, self.get_selected_cases = output_directory, get_selected_cases
        self._results: dict[Place, retrain.Comparison | CheckFailed] = {}

    @cached_property
    def calibration(self) -> Calibration:
        return load_calibration()

    def check_record(self, board_case: Place) -> str:
        result, record_count = self._get_result(board_case), len(self.board_cases)
        if isinstance(result, CheckFailed):
            raise result
        agreement = retrain.check_record(result, self.calibration, record_count)
        summary = f"retrained {board_case.id}: agrees {agreement}"
        if not result.changed_conditions:
            return summary
        tolerance = self.calibration.compute_record_tolerance(MEAN_SCORE, record_count)
        return (
            f"{summary} (OoD {result.differences[MEAN_SCORE]:+.1f}, allowed {tolerance}; "
            f"detects a {retrain.format_detected_drop(tolerance.detected_drop)})"
        )

    def check_mean(self) -> str | None:
        """Judge the whole sample, whichever records were checked. A record without a result is a failure."""
        results = {board_case.id: self._get_result(board_case) for board_case in self.board_cases}
        errors = [f"{id_}: {result}" for id_, result in results.items() if isinstance(result, CheckFailed)]
        if errors:
            raise CheckFailed("\n".join(["the mean is undefined, since the sample is incomplete", *errors]))
        comparisons = [result for result in results.values() if isinstance(result, retrain.Comparison)]
        return retrain.check_mean(comparisons, self.calibration)

    def _get_result(self, board_case: Place) -> retrain.Comparison | CheckFailed:
        if board_case not in self._results:
            required = dict.fromkeys([board_case, *self.get_selected_cases()])
            self._retrain_cases([case for case in required if case not in self._results])
        return self._results[board_case]

    def _retrain_cases(self, board_cases: Sequence[Place]) -> None:
        plans = {}
        for board_case in board_cases:
            try:
                plans[board_case] = self.inspection.plan_retraining(board_case)
            except (CheckFailed, UsageError) as error:
                self._results[board_case] = CheckFailed(str(error))
            except Exception as error:  # one case's broken method must not fail the others
                self._results[board_case] = CheckFailed(explain(error))
        # Under xdist, one worker trains on all cores, and the others then read its records.
        with filelock.FileLock(self.output_directory / "retraining.lock"):
            records = retrain_records(list(plans.values()), Options(out=self.output_directory, quiet=True))
        for (board_case, (stored, _)), record in zip(plans.items(), records, strict=True):
            self._results[board_case] = (
                CheckFailed(f"retraining failed: {record.error}")
                if record.status == "failed"
                else retrain.Comparison(stored, record)
            )

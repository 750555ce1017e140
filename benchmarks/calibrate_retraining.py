"""Retrain reference records under other conditions, add the differences to reruns.json, and print figures.

Run it on other hardware than the records', or with a switch that changes rounding, such as
MKL_CBWR=COMPATIBLE:

    python benchmarks/calibrate_retraining.py '*' --sample 60    # repeat the command to resume
    python benchmarks/calibrate_retraining.py                    # only print the figures

One record of each trajectory is retrained. Reruns of another protocol version are removed from the file.
"""

import argparse
import random
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from statistics import fmean

import msgspec
from tabulate import tabulate

from oodbench.checks.calibration import (
    MEAN_SCORE,
    SCORES,
    TARGET_DROP,
    Calibration,
    Rerun,
    Reruns,
)
from oodbench.checks.failure import CheckFailed
from oodbench.checks.inspection import Inspection
from oodbench.checks.retrain import Comparison, get_conditions
from oodbench.checks.sample import retrain_records
from oodbench.checks.touched import draw_cases, drop_repeated_trajectories
from oodbench.checks.trajectories import group_by_trajectory
from oodbench.errors import UsageError
from oodbench.locations import write_atomically
from oodbench.results.statistics import estimate
from oodbench.results.store import read
from oodbench.runner.options import Options

BOARD = Path(__file__).absolute().parent.parent / "baselines"
# A session trains its longest cases first. Batches keep an interrupted sample representative.
BATCH_SIZE = 10
MIN_RERUN_COUNT = 10  # in a calibration whose figures are printed
SPLIT_COUNT = 10_000


def load_reruns(board_directory: Path) -> list[Rerun]:
    path = board_directory / "reruns.json"
    return read(path, Reruns).reruns if path.exists() else []


def save_rerun(board: Inspection, case_id: str, comparison: Comparison) -> None:
    """Replace any rerun of the same trajectory under the same conditions, and drop the outdated ones."""
    stored, conditions = comparison.stored, get_conditions(comparison.retrained)

    def is_superseded(rerun: Rerun) -> bool:
        if rerun.id not in board.records or rerun.protocol_version != board.record(rerun.id).protocol_version:
            return True
        is_same_trajectory = len(group_by_trajectory([stored, board.record(rerun.id)])) == 1
        return is_same_trajectory and rerun.rerun_conditions == conditions

    reruns = [rerun for rerun in load_reruns(board.folder) if not is_superseded(rerun)]
    differences = {score: round(value, 3) for score, value in comparison.differences.items()}
    reruns.append(Rerun(case_id, differences, stored.protocol_version, get_conditions(stored), conditions))
    content = msgspec.json.encode(Reruns(reruns=sorted(reruns, key=lambda rerun: rerun.id)))
    write_atomically(board.folder / "reruns.json", msgspec.json.format(content) + b"\n")


def add_reruns(arguments: argparse.Namespace) -> list[str]:
    """Return one message for each case that gave no rerun."""
    board, errors = Inspection(arguments.board), []
    board_cases = drop_repeated_trajectories(board, draw_cases(board, arguments.patterns, arguments.seed))
    options = Options(out=arguments.out, workers=arguments.workers, precision=arguments.precision)
    for batch in batched(board_cases[: arguments.sample], BATCH_SIZE):
        plans = [board.plan_retraining(board_case) for board_case in batch]
        records = retrain_records(plans, options)
        for board_case, (stored, _), record in zip(batch, plans, records, strict=True):
            comparison = Comparison(stored, record)
            if record.status == "failed":
                errors.append(f"{record.id} failed, a false alarm that the figures omit: {record.error}")
            elif not comparison.changed_conditions or record.curve == stored.curve:
                errors.append(f"{record.id} was rounded as its record was, and is left out")
            else:
                save_rerun(board, board_case.id, comparison)
    return errors


def measure_rates(reruns: Sequence[Rerun], size: int, split_count: int = SPLIT_COUNT) -> dict[str, float]:
    """How often a sample of `size` reruns fails the limits that the remaining reruns give.

    Samples are drawn without replacement, so each is independent of its calibration, whatever the
    distribution. For the power, every OoD difference of the sample is lowered by TARGET_DROP.
    """
    generator, counts = random.Random(0), Counter[str]()
    for _ in range(split_count):
        shuffled = generator.sample(reruns, len(reruns))
        sample, calibration = shuffled[:size], Calibration(shuffled[size:])
        tolerances = {score: calibration.compute_record_tolerance(score, size) for score in SCORES}
        record_failed = any(
            value not in tolerances[score] for rerun in sample for score, value in rerun.differences.items()
        )
        mean = fmean(rerun.differences[MEAN_SCORE] for rerun in sample)
        # The mean of a single record is not judged.
        mean_tolerance = calibration.compute_mean_tolerance(size) if size > 1 else None
        mean_failed = mean_tolerance is not None and mean not in mean_tolerance
        counts["false alarms, mean"] += mean_failed
        counts["false alarms, records"] += record_failed
        counts["false alarms, either"] += mean_failed or record_failed
        counts["power"] += mean - TARGET_DROP not in (mean_tolerance or tolerances[MEAN_SCORE])
    return {name: count / split_count for name, count in counts.items()}


def print_figures(reruns: Sequence[Rerun], split_count: int) -> None:
    if len(reruns) < MIN_RERUN_COUNT:
        print(f"{len(reruns)} reruns are too few for limits: at least {MIN_RERUN_COUNT} are required.")
        return
    calibration = Calibration(reruns)
    descriptions = Counter(
        f"protocol version {rerun.protocol_version}: "
        + " -> ".join(
            "; ".join(f"{name} {value}" for name, value in conditions.items()) or "not recorded"
            for conditions in (rerun.stored_conditions, rerun.rerun_conditions)
        )
        for rerun in reruns
    )
    for description, count in descriptions.items():
        print(f"{count} reruns, {description}")
    for score, values in calibration.differences.items():
        bias = estimate(values)
        print(
            f"{score}: mean difference {bias.mean:+.2f} +/- {bias.half_width:.2f} (95 % t-interval), "
            f"range {min(values):+.1f} to {max(values):+.1f}"
        )
    print(f"Standard deviation of {MEAN_SCORE} differences: {calibration.standard_deviation:.2f}")
    default_size = calibration.choose_sample_size()
    print(f"Default sample size: {default_size}\n")
    rows = []
    for size in sorted({1, 2, 5, 10, default_size - 1, default_size, default_size + 1}):
        tolerance = calibration.compute_mean_tolerance(size)
        record_tolerance, recomputed_tolerance = (
            calibration.compute_record_tolerance(score, size) for score in SCORES
        )
        rates = measure_rates(reruns, size, split_count) if len(reruns) - size >= MIN_RERUN_COUNT else {}
        rows.append(
            {
                "size": size,
                "record limit": f"{record_tolerance.upper:.1f}",
                "BN recomputed": f"{recomputed_tolerance.upper:.1f}",
                "mean limits": str(tolerance) if size > 1 else "",
                "detected drop": f"{(tolerance if size > 1 else record_tolerance).detected_drop:.1f}",
            }
            | {name: f"{100 * rate:.1f} %" for name, rate in rates.items()}
        )
    print(tabulate(rows, headers="keys", tablefmt="pipe", disable_numparse=True))
    print(
        f"\nLimits are in points. Rates are measured out of sample, over {split_count} random splits of the "
        f"reruns; power is for a drop of {TARGET_DROP:g}.\nThey reflect only these reruns: an outlier rarer "
        f"than about 1 in {len(reruns)} is likely to be missing from them."
    )


def parse_positive_integer(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {value}")
    return value


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="ids of the records to retrain")
    parser.add_argument("--sample", type=parse_positive_integer, metavar="N", help="at most N trajectories")
    parser.add_argument("--seed", default="calibration", help="of the sample; a larger N extends it")
    parser.add_argument("--out", default="results/reruns", metavar="DIR", help="for records and checkpoints")
    parser.add_argument("--workers", type=parse_positive_integer, metavar="N")
    parser.add_argument("--precision", help="for bfloat16 records (default: bfloat16 where it is native)")
    parser.add_argument("--board", type=Path, default=BOARD, metavar="DIR", help="default: baselines")
    parser.add_argument("--splits", type=parse_positive_integer, default=SPLIT_COUNT, metavar="N")
    arguments = parser.parse_args(argv)
    if arguments.sample and not arguments.patterns:
        parser.error("--sample requires a PATTERN, such as '*'")
    try:
        errors = add_reruns(arguments) if arguments.patterns else []
        print_figures(load_reruns(arguments.board), arguments.splits)
    except (CheckFailed, UsageError) as error:
        errors = [str(error)]
    for message in errors:
        print(message, file=sys.stderr)
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""Limits on the difference between records and their reruns under other conditions, in points.

Closed forms only: `oodbench run` uses this module, and importing scipy would dominate a repeated run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import msgspec

from oodbench.errors import UsageError
from oodbench.locations import bundled
from oodbench.results.store import read

MEAN_SCORE = "ood_accuracy"
SCORES = (MEAN_SCORE, "ood_accuracy_recomputed")
FALSE_ALARM_RATE = 0.01  # for a sample's mean, and again for all of its per-record limits together
POWER = 0.9
TARGET_DROP = 8.0  # the mean drop that the default sample detects with probability POWER
MAX_DEFAULT_SAMPLE_SIZE = 20  # the timeout in .github/workflows/ci.yml allows for this size


class Rerun(msgspec.Struct):
    """Format 1 has no protocol version and no conditions."""

    id: str
    differences: dict[str, float]  # rerun minus stored record, by score
    protocol_version: int = 1
    stored_conditions: dict[str, str] = {}
    rerun_conditions: dict[str, str] = {}


class Reruns(msgspec.Struct, kw_only=True):
    format: int = 2
    reruns: list[Rerun]


@dataclass(frozen=True)
class Tolerance:
    lower: float
    upper: float
    detected_drop: float  # the least drop that falls below `lower` with probability POWER

    def __contains__(self, difference: float) -> bool:
        return self.lower <= difference <= self.upper

    def __str__(self) -> str:
        return f"{self.lower:+.1f} to {self.upper:+.1f}"


class Calibration:
    """Tolerances estimated from `reruns`, which must be of independent trajectories."""

    def __init__(self, reruns: Sequence[Rerun]) -> None:
        self.differences = {
            score: [rerun.differences[score] for rerun in reruns if score in rerun.differences]
            for score in SCORES
        }
        if (count := min(map(len, self.differences.values()))) < 2:
            raise UsageError(
                f"reruns.json must have at least 2 reruns with each of {SCORES}; it has {count}."
            )
        values = self.differences[MEAN_SCORE]
        self.rerun_count, self.bias = len(values), fmean(values)
        self.standard_deviation = math.dist(values, [self.bias] * len(values)) / math.sqrt(len(values) - 1)

    def compute_record_tolerance(self, score: str, record_count: int) -> Tolerance:
        """The tolerance of one score of one record, in a sample of `record_count` records.

        Differences have heavier tails than a normal distribution, so they are modelled as Laplace. A new
        one then exceeds q times the mean absolute value of m others with probability (1 + q / m) ** -m.
        FALSE_ALARM_RATE is divided among all scores of all records (Bonferroni).
        """
        values = self.differences[score]
        scale, rate = fmean(map(abs, values)), FALSE_ALARM_RATE / len(SCORES) / record_count
        limit = scale * len(values) * (rate ** (-1 / len(values)) - 1)
        return Tolerance(-limit, limit, limit - scale * math.log(2 * (1 - POWER)))

    def compute_mean_tolerance(self, trajectory_count: int) -> Tolerance:
        """The prediction interval of the mean MEAN_SCORE difference over `trajectory_count` trajectories.

        `bias` belongs to the calibration's pair of conditions, and another pair may have none. So the
        interval and its detected drop hold for any true bias from 0 to `bias`.
        """
        standard_error = self.standard_deviation * math.sqrt(1 / trajectory_count + 1 / self.rerun_count)
        half_width, margin = (
            standard_error * _approximate_t_quantile(self.rerun_count - 1, probability)
            for probability in (1 - FALSE_ALARM_RATE / 2, POWER)
        )
        lower, upper = min(self.bias, 0) - half_width, max(self.bias, 0) + half_width
        return Tolerance(lower, upper, abs(self.bias) + half_width + margin)

    def choose_sample_size(self) -> int:
        """The least size whose mean detects TARGET_DROP, or MAX_DEFAULT_SAMPLE_SIZE if that is less."""
        for size in range(2, MAX_DEFAULT_SAMPLE_SIZE):
            if self.compute_mean_tolerance(size).detected_drop <= TARGET_DROP:
                return size
        return MAX_DEFAULT_SAMPLE_SIZE


def load_calibration() -> Calibration:
    return Calibration(read(bundled("baselines") / "reruns.json", Reruns).reruns)


def _approximate_t_quantile(degrees_of_freedom: int, probability: float) -> float:
    """Within 0.5 % of Student's t for `probability` from 0.9 to 0.995, from 9 degrees of freedom on."""
    normal_quantile = NormalDist().inv_cdf(probability)
    return math.sqrt(degrees_of_freedom * math.expm1(normal_quantile**2 / (degrees_of_freedom - 0.5)))

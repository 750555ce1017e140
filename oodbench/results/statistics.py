"""Means over trials, their intervals, and which of them can be told apart."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import msgspec

MIN_TRIALS_FOR_INTERVAL = 3
SIGNIFICANCE = 0.05
# By (degrees of freedom, probability). A repeated `oodbench run` needs only the quantile of a five-trial
# interval, and importing scipy.special for it would add more than half to that command's duration.
TABULATED_T_QUANTILES: dict[tuple[float, float], float] = {(4, 0.975): 2.7764451051977934}


class Estimate(msgspec.Struct, frozen=True):
    mean: float
    half_width: float | None  # of the 95 % t-interval


def t_quantile(freedom: float, probability: float) -> float:
    if (freedom, probability) in TABULATED_T_QUANTILES:
        return TABULATED_T_QUANTILES[freedom, probability]
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


@dataclass(frozen=True)
class StratifiedSample:
    """One value per trial and stratum. The strata are fixed, and independent of each other."""

    weights: Sequence[int]  # by stratum; they need not sum to 1
    values: Mapping[int, Sequence[float]]  # by trial, then stratum

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self:
        """A sample of one stratum."""
        return cls((1,), {trial: (value,) for trial, value in enumerate(values)})

    def __len__(self) -> int:
        return len(self.values)

    def __sub__(self, other: "StratifiedSample") -> "StratifiedSample":
        """The paired differences, in the trials that both samples have."""
        differences = {
            trial: [left - right for left, right in zip(values, other.values[trial], strict=True)]
            for trial, values in self.values.items()
            if trial in other.values
        }
        return StratifiedSample(self.weights, differences)

    def compute_mean(self) -> float:
        return fmean([fmean(values) for values in zip(*self.values.values(), strict=True)], self.weights)

    def compute_standard_error(self) -> tuple[float, float]:
        """The standard error of the mean, and its Welch-Satterthwaite degrees of freedom."""
        total_weight, trial_count, variances = sum(self.weights), len(self), []
        for weight, values in zip(self.weights, zip(*self.values.values(), strict=True), strict=True):
            mean = fmean(values)
            sample_variance = math.fsum((value - mean) ** 2 for value in values) / (trial_count - 1)
            variances.append((weight / total_weight) ** 2 * sample_variance / trial_count)
        if not (total_variance := math.fsum(variances)):
            return 0, trial_count - 1
        concentration = math.fsum((variance / total_variance) ** 2 for variance in variances)
        return math.sqrt(total_variance), (trial_count - 1) / concentration

    def estimate_mean(self) -> Estimate:
        if len(self) < MIN_TRIALS_FOR_INTERVAL:
            return Estimate(self.compute_mean(), None)
        error, freedom = self.compute_standard_error()
        return Estimate(self.compute_mean(), t_quantile(freedom, 1 - SIGNIFICANCE / 2) * error)

    def compute_p_value(self) -> float:
        """Of the two-sided t-test that the mean is zero."""
        from scipy.special import stdtr

        mean, (error, freedom) = abs(self.compute_mean()), self.compute_standard_error()
        if not error:
            return float(not mean)
        return 2 * float(stdtr(freedom, -mean / error))


def estimate(values: Sequence[float]) -> Estimate:
    return StratifiedSample.from_values(values).estimate_mean()


def tied_with_best(samples: Sequence[StratifiedSample]) -> list[bool | None]:
    """For samples with the best first: which cannot be told from the best, under Holm's correction.

    None where too few trials are shared to say.
    """
    p_values = {
        index: differences.compute_p_value()
        for index, other in enumerate(samples[1:], 1)
        if len(differences := samples[0] - other) >= MIN_TRIALS_FOR_INTERVAL
    }
    verdicts, tied = {0: True} if p_values else {}, False
    for rank, index in enumerate(sorted(p_values, key=p_values.__getitem__)):
        tied = verdicts[index] = tied or p_values[index] > SIGNIFICANCE / (len(p_values) - rank)
    return [verdicts.get(index) for index in range(len(samples))]

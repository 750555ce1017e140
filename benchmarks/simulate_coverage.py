"""Measure how often a ranking's 95 % interval contains the true mean.

    python benchmarks/simulate_coverage.py [BOARD] [--repetitions N]

The synthetic cases draw five trials of three datasets. The others resample the residuals of BOARD's records.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from types import SimpleNamespace

import numpy as np

from oodbench.locations import bundled
from oodbench.results.leaderboard import sample_scores
from oodbench.results.rankings import RankingGroup
from oodbench.results.standings import load_standings
from oodbench.results.statistics import MIN_TRIALS_FOR_INTERVAL, StratifiedSample

TRIAL_COUNT = 5
Distribution = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
Sampler = Callable[[np.random.Generator], StratifiedSample]  # of a population whose mean is 0

DISTRIBUTIONS: dict[str, Distribution] = {  # all with mean 0
    "normal": lambda generator, shape: generator.standard_normal(shape),
    "t(3)": lambda generator, shape: generator.standard_t(3, shape),
    "exponential": lambda generator, shape: 1 - generator.exponential(size=shape),
    "collapse": lambda generator, shape: (
        generator.standard_normal(shape) - 10 * ((generator.random(shape) < 0.05) - 0.05)
    ),
}


def make_synthetic_sampler(
    distribution: str = "normal",
    scales: Sequence[float] = (1, 1, 1),
    diversity_counts: Sequence[int] = (3, 3, 3),
    correlation: float = 0,
) -> Sampler:
    """`scales` and `diversity_counts` are by dataset. `correlation` is between diversities in one trial."""

    def draw_sample(generator: np.random.Generator) -> StratifiedSample:
        scenarios: list[dict] = []
        for dataset, (scale, count) in enumerate(zip(scales, diversity_counts, strict=True)):
            noise = DISTRIBUTIONS[distribution](generator, (count + 1, TRIAL_COUNT))
            scores = scale * (correlation**0.5 * noise[0] + (1 - correlation) ** 0.5 * noise[1:])
            scenarios += [
                {trial: SimpleNamespace(dataset=dataset, score=score) for trial, score in enumerate(row)}
                for row in scores.tolist()
            ]
        return sample_scores(scenarios, "score")

    return draw_sample


SYNTHETIC_CASES = {
    "normal": make_synthetic_sampler(),
    "normal, standard deviations 1:2:4": make_synthetic_sampler(scales=(1, 2, 4)),
    "normal, standard deviations 1:1:10": make_synthetic_sampler(scales=(1, 1, 10)),
    "normal, diversities correlated at 0.8": make_synthetic_sampler(correlation=0.8),
    "normal, correlated, 3, 1 and 1 diversities": make_synthetic_sampler(
        diversity_counts=(3, 1, 1), correlation=0.8
    ),
    "heavy-tailed: t(3)": make_synthetic_sampler("t(3)"),
    "skewed: exponential": make_synthetic_sampler("exponential"),
    "skewed: exponential, 1:1:10, one diversity": make_synthetic_sampler(
        "exponential", (1, 1, 10), (1, 1, 1)
    ),
    "5 % of runs drop by 10 standard deviations": make_synthetic_sampler("collapse"),
}


def make_residual_sampler(samples: Sequence[StratifiedSample], keep_trials: bool) -> Sampler:
    """Resample the pooled residuals of `samples` within each dataset.

    With `keep_trials`, all datasets take the same draw, which preserves any correlation between datasets.
    """
    arrays = [np.array(list(sample.values.values())) for sample in samples]
    residuals = np.concatenate([array - array.mean(axis=0) for array in arrays])
    dataset_count = residuals.shape[1]

    def draw_sample(generator: np.random.Generator) -> StratifiedSample:
        indices = generator.integers(len(residuals), size=(TRIAL_COUNT, 1 if keep_trials else dataset_count))
        values = residuals[indices, np.arange(dataset_count)]
        return StratifiedSample(samples[0].weights, dict(enumerate(values.tolist())))

    return draw_sample


def measure_coverage(sampler: Sampler, repetitions: int, seed: int = 0) -> float:
    """The percentage of intervals that contain 0."""
    generator = np.random.default_rng(seed)
    estimates = (sampler(generator).estimate_mean() for _ in range(repetitions))
    return 100 * fmean(abs(estimate.mean) <= (estimate.half_width or 0) for estimate in estimates)


def collect_samples(group: RankingGroup) -> Iterator[tuple[str, list[StratifiedSample]]]:
    """For each quantity that has an interval, the samples of the ranked methods."""
    ranked_lines = [
        [table.lines[contender] for table in group.tables]
        for ranking in group.rankings
        for contender in ranking.rows
    ]
    for quantity, paired_field in (("OoD", None), ("gain", "baseline"), ("gain, same cost", "plain")):
        samples = []
        for lines in ranked_lines:
            sample = sample_scores([line.records for line in lines], "ood_accuracy")
            if paired_field:
                sample -= sample_scores([getattr(line, paired_field) for line in lines], "ood_accuracy")
            if len(sample) >= MIN_TRIALS_FOR_INTERVAL and sample.compute_standard_error()[0]:
                samples.append(sample)
        if samples:
            yield quantity, samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("board", nargs="?", type=Path, default=bundled("baselines"))
    parser.add_argument("--repetitions", type=int, default=10_000)
    arguments = parser.parse_args()
    repetitions = arguments.repetitions
    print(f"Coverage in %, with a standard error of {100 * (0.95 * 0.05 / repetitions) ** 0.5:.1f}")
    for name, sampler in SYNTHETIC_CASES.items():
        print(f"{measure_coverage(sampler, repetitions):5.1f}  {name}")
    for group in load_standings(arguments.board, beside_reference=False).ranking_groups:
        for quantity, samples in collect_samples(group):
            table = group.tables[0]
            print(f"Ranking {group.name}, {table.protocol} v{table.protocol_version}: {quantity}")
            for keep_trials, label in ((False, "datasets drawn independently"), (True, "whole trials drawn")):
                coverage = measure_coverage(make_residual_sampler(samples, keep_trials), repetitions)
                print(f"{coverage:5.1f}  residuals of {len(samples)} methods pooled, {label}")
            coverages = [
                measure_coverage(make_residual_sampler([sample], False), max(1, repetitions // 5))
                for sample in samples
            ]
            print(
                f"{median(coverages):5.1f}  each method's own residuals: median; minimum {min(coverages):.1f}"
            )


if __name__ == "__main__":
    main()

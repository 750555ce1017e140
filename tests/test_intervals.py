"""Intervals and tests over several datasets."""

import json
import runpy
from pathlib import Path

import pytest
from scipy import stats
from small_runs import ROOT

from oodbench.results.render import leaderboard
from oodbench.results.statistics import TABULATED_T_QUANTILES, StratifiedSample

SIMULATION = runpy.run_path(str(ROOT / "benchmarks" / "simulate_coverage.py"))


def load_ranking():
    rows = json.loads(leaderboard(Path("results"), "json"))
    return {row["method"]: row for row in rows if row["dataset"] == "all"}


def test_ranking_intervals_match_a_worked_example(store):
    # Dataset a has weight 2/3 and the trial means 2, 4, 6, so its term is 4/9 * 4 / 3 = 16/27.
    # Dataset b has weight 1/3 and the values 13, 10, 7, so its term is 1/9 * 9 / 3 = 9/27.
    # The variance is 25/27, with 25^2 / (16^2 / 2 + 9^2 / 2) = 1250/337 degrees of freedom.
    gains = {("a", "low"): (1, 5, 3), ("a", "high"): (3, 3, 9), ("b", "low"): (13, 10, 7)}
    for (dataset, diversity), values in gains.items():
        for trial, gain in enumerate(values, 1):
            for method, accuracy in (("baseline", 50.0), ("mine", 50.0 + gain)):
                scenario = {"dataset": dataset, "diversity": diversity}
                store(method, trial, accuracy, ood_accuracy_recomputed=accuracy, **scenario)
    row, expected = load_ranking()["mine"], stats.t.ppf(0.975, 1250 / 337) * (25 / 27) ** 0.5
    for field, mean in (("ood_accuracy", 56), ("gain", 6), ("gain_recomputed", 6), ("gain_same_cost", 6)):
        assert (row[field], row[f"{field}_half_width"]) == pytest.approx((mean, expected))


def test_two_strata_of_equal_weight_give_welchs_test():
    first, second = [1.0, 4, 2, 8, 3], [0.5, -1, 0.25, 1, 0]
    sample = StratifiedSample((1, 1), dict(enumerate(zip(first, second, strict=True))))
    welch = stats.ttest_ind(first, [-value for value in second], equal_var=False)
    estimate = sample.estimate_mean()
    assert sample.compute_p_value() == pytest.approx(welch.pvalue)
    assert 2 * (estimate.mean + estimate.half_width) == pytest.approx(welch.confidence_interval().high)


def test_top_uses_the_stratified_test(store):
    # Every trial's mean gain over both datasets is exactly 1, but neither dataset shows a difference.
    for dataset, gains in (("a", (9, -7, 1)), ("b", (-7, 9, 1))):
        for trial, gain in enumerate(gains, 1):
            store("baseline", trial, 50.0, dataset=dataset)
            store("mine", trial, 50.0 + gain, dataset=dataset)
            store("worse", trial, 10.0 + gain + trial, dataset=dataset)
    tied = {method: row["tied_with_best"] for method, row in load_ranking().items()}
    assert tied == {"mine": True, "baseline": True, "worse": False}


@pytest.mark.parametrize(("freedom", "probability"), TABULATED_T_QUANTILES)
def test_tabulated_quantiles_match_scipy(freedom, probability):
    expected = stats.t.ppf(probability, freedom)
    assert TABULATED_T_QUANTILES[freedom, probability] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("scales", [(1, 1, 1), (1, 1, 10)])
def test_coverage_is_nominal_with_correlated_diversities(scales):
    sampler = SIMULATION["make_synthetic_sampler"](scales=scales, correlation=0.8)
    assert SIMULATION["measure_coverage"](sampler, 2000) == pytest.approx(95, abs=1.5)  # 3 standard errors

import shutil
from dataclasses import replace
from itertools import product

import pytest
from small_runs import STORED, write_method

import oodbench
from oodbench.methods.registry import BUILT_IN
from oodbench.protocol.protocols import PAPER, PROTOCOLS


@pytest.fixture
def short_paper_protocol(monkeypatch):
    grids = {"rates": (1e-3, 1e-2), "lambdas": (0.01, 0.1), "redraws": ()}
    monkeypatch.setitem(PROTOCOLS, "paper", replace(PAPER, baseline_epochs=1, late_factor=2, **grids))


def test_the_search_uses_trial_0_and_later_runs_take_its_best_point(run, tune, trainings):
    searches = {each.method: each for each in tune("tuned_bn")}
    assert {case.trial for job in trainings for case in job.cases} == {0}
    assert len(trainings) == 3  # one per rate, whatever the momenta
    search = searches["tuned_bn"]
    grid = [{"lr": lr, "bn_momentum": m} for lr in (3e-3, 1e-2, 3e-2) for m in (0.99, 0.9, 0.5, 0.1, 0.01)]
    assert [point.values for point in search.points] == grid
    scores = [round(point.ood_accuracy, 6) for point in search.points]
    assert len(set(scores)) > 1
    assert search.values == grid[scores.index(max(scores))]
    record = run("tuned_bn")[-1]
    assert (record.values, record.tuning_rule) == ("tuned", "ood")
    assert search.values.items() <= record.hyperparameters.items()


def test_every_record_says_where_its_values_came_from(run, tune):
    assert run()[0].values == "defaults"
    tune()
    assert run()[0].values == "tuned"
    borrowed = run(dataset="toys-orientations")[0]
    assert (borrowed.values, borrowed.tuned_on) == ("borrowed", "mnist-positions/medium")
    assert run(set={"lr": 0.5})[0].values == "set by hand"
    assert run(model="sakai_resnet_w3")[0].values == "defaults"


@pytest.mark.parametrize(
    ("protocol", "searched", "values_at_low"),
    [("quick", ["medium"], "tuned"), ("paper", ["high", "medium"], "borrowed")],
)
def test_quick_searches_once_per_dataset(run, tune, short_paper_protocol, protocol, searched, values_at_low):
    options = {"protocol": protocol, "dataset": "toys-orientations"}
    assert [search.diversity for search in tune(diversity=["high", "medium"], **options)] == searched
    (record,) = run(diversity="low", **options)
    assert (record.values, record.tuned_on) == (values_at_low, "toys-orientations/medium")


def test_a_search_of_another_protocol_version_is_not_used(run):
    shutil.copytree(STORED / "tuned", "results/tuned")
    (record,) = run(model="sakai_resnet_w1")
    assert (record.values, record.hyperparameters["lr"]) == ("defaults", 1e-2)


def test_three_together_has_a_joint_search_under_quick(tune, trainings):
    searches = {search.method: search for search in tune("three_together")}
    assert searches.keys() == {"three_together", "baseline"}
    points = {tuple(sorted(point.values.items())) for point in searches["three_together"].points}
    assert points == {
        (("bn_momentum", momentum), ("lam", lam), ("lr", lr))
        for momentum, lam, lr in product((0.99, 0.9, 0.5), (0.01, 0.1), (3e-3, 1e-2, 3e-2))
    }
    assert len(trainings) == 3 * 2 + 3  # the momenta share a training


def test_three_together_takes_its_parts_values_under_paper(run, tune, short_paper_protocol):
    options = {"protocol": "paper", "dataset": "toys-orientations"}
    searches = {search.method: search for search in tune("three_together", **options)}
    assert list(searches["three_together"].values) == ["lr"]
    record = run("three_together", **options)[-1]
    assert record.values == "tuned"
    assert record.hyperparameters == {
        "lr": searches["three_together"].values["lr"],
        "bn_momentum": searches["tuned_bn"].values["bn_momentum"],
        "lam": searches["invariance_loss"].values["lam"],
        "redraw_every": 20,
        "epochs": 2,
        "weight_decay": 0,
        "partner_in_inference_mode": True,
    }


def test_best_of_three_copies_the_winner_of_trial_0(run, tune):
    parts = ["late_stopping", "tuned_bn", "invariance_loss"]
    tune("best_of_three")
    scores = [round(record.ood_accuracy, 6) for record in run(parts, trial=0)[1:]]
    winner = parts[scores.index(max(scores))]
    _, copy, original = run(["best_of_three", winner])
    assert (copy.method, copy.selected, copy.counts) == ("best_of_three", winner, original.counts)


def test_a_variant_inherits_the_other_tuned_values(run, tune):
    search = tune("invariance_loss")[0]
    record = run("invariance_loss[lam=7]")[-1]
    assert record.id == "mnist-positions/medium/invariance_loss[lam=7]/1"
    assert (record.hyperparameters["lr"], record.origins["lr"]) == (search.values["lr"], "tuned")
    assert (record.hyperparameters["lam"], record.origins["lam"]) == (7, "set by hand")


DIVIDED = """
divisor: float = oodbench.tunable(1, grid={grid})

def loss(self, model, batch):
    return super().loss(model, batch) / self.divisor
"""


def test_a_diverging_point_just_loses(tune):
    search = tune(write_method("divided", DIVIDED.format(grid=(0, 1))))[0]
    assert search.values["divisor"] == 1
    assert [point.ood_accuracy is None for point in search.points] == [True, False] * 3


def test_a_search_in_which_every_point_diverges_chooses_nothing(tune):
    with pytest.raises(RuntimeError, match="every grid point diverged"):
        tune(write_method("divided", DIVIDED.format(grid=(0,))))


def test_a_search_made_with_other_code_counts_as_borrowed(run, tune):
    tune(write_method("edited"))
    assert (
        run(write_method("edited", "def schedule(self, progress):\n    return 0.5"))[-1].values == "borrowed"
    )


def test_a_reported_trial_cannot_be_tuned_on(tune):
    with pytest.raises(oodbench.UsageError, match="trial 0 alone"):
        tune(trial=1)


def test_selecting_by_ind_lets_no_ood_score_choose_even_through_a_part(run, tune):
    by_ood = {each.method: each.values for each in tune(BUILT_IN)}
    searches = tune(["three_together", "best_of_three"], select="ind")
    assert {each.method: each.values for each in searches}.keys() == by_ood.keys()
    assert {each.method: each.values for each in searches} != by_ood
    best = {}
    for search in searches:
        scores = [round(point.ind_accuracy, 6) for point in search.points]
        assert search.values == search.points[scores.index(max(scores))].values
        best[search.method] = max(scores)
    records = run(BUILT_IN)
    assert {(record.values, record.tuning_rule) for record in records} == {("tuned", "ind")}
    assert records[-1].selected == max(("late_stopping", "tuned_bn", "invariance_loss"), key=best.get)
    tune("tuned_bn")
    follower = write_method("follower", "bn_momentum = oodbench.tuned_by('tuned_bn')")
    assert [record.tuning_rule for record in run([follower, "best_of_three"])] == ["ood"] * 3

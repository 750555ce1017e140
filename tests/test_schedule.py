"""The protocols' learning-rate schedules and seeds, and the ways in which a method overrides a schedule."""

import pytest
import torch
from small_runs import outcome, recipe_of, write_method

from oodbench.checks.miniature import complete, started

STEP_COUNT = 60  # 20 epochs of 3 steps
WARM_UP_RATES = [0.001 / 0.05, (1 / 60 + 0.001) / 0.05, (2 / 60 + 0.001) / 0.05]
DECAY_FACTORS = WARM_UP_RATES + [(60 - step) / 57 for step in range(3, STEP_COUNT)]
OWN_OPTIMIZER = """
def optimizer(self, parameters):
    self.sgd = torch.optim.SGD(parameters, lr=self.lr)
    {}
    return self.sgd

def after_step(self, model, batch):
    {}
"""


def collect_rate_factors(method, **options):
    """Each step's learning rate, relative to `lr`."""
    options = {"dataset": "toys-orientations", **options}
    with started(recipe_of(method, options=options, lr=1e-3, epochs=20), "float32") as training:
        rates = []
        training.learner.optimizer.register_step_pre_hook(
            lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"] / 1e-3)
        )
        complete(training)
    return rates


def test_quick_warms_up_and_then_decays_linearly():
    assert collect_rate_factors("baseline") == pytest.approx(DECAY_FACTORS)


def test_paper_keeps_a_constant_rate():
    assert collect_rate_factors("baseline", protocol="paper") == [1] * STEP_COUNT


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("def schedule(self, progress):\n    return 0.5", [0.5] * STEP_COUNT),
        (OWN_OPTIMIZER.format("", "pass"), DECAY_FACTORS),
        (
            OWN_OPTIMIZER.format(
                "self.steps = torch.optim.lr_scheduler.StepLR(self.sgd, 40)", "self.steps.step()"
            ),
            [1] * 40 + [0.1] * 20,
        ),
        (
            OWN_OPTIMIZER.format("", "self.sgd.param_groups[0]['lr'] *= 0.9"),
            [DECAY_FACTORS[0]] + [0.9**step for step in range(1, STEP_COUNT)],
        ),
    ],
    ids=["hook", "optimizer", "scheduler", "assignment"],
)
def test_a_methods_own_rate_wins_and_its_own_optimizer_is_scheduled(body, expected):
    assert collect_rate_factors(write_method("mine", body)) == pytest.approx(expected)


@pytest.mark.parametrize(("protocol", "case_counts"), [("quick", [1, 1]), ("paper", [2])])
def test_epochs_are_shared_only_at_a_constant_rate(run, trainings, protocol, case_counts):
    method = write_method("sharing", "shares = ('epochs',)")
    options = {"protocol": protocol, "dataset": "toys-orientations", "set": {"epochs": 1}}
    variants = ["baseline", f"{method}[epochs=2]", f"{method}[epochs=5]"]
    _, short, long = run(variants, **options)
    assert [len(job.cases) for job in trainings if job.recipe.method.name == "sharing"] == case_counts
    for variant, record in zip(variants[1:], (short, long), strict=True):
        assert outcome(run(["baseline", variant], out=record.key, **options)[-1]) == outcome(record)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 1e-2),
        ({"model": "resnet10t"}, 1e-3),
        ({"protocol": "paper", "dataset": "toys-orientations"}, 3e-4),
    ],
)
def test_the_default_rate_depends_on_the_protocol_and_the_model(options, expected):
    assert recipe_of("baseline", options=options).settings["lr"] == expected


@pytest.mark.parametrize(("protocol", "is_equal"), [("quick", False), ("paper", True)])
def test_quick_draws_independent_weights_for_each_scenario(protocol, is_equal):
    def draw_weights(method, dataset):
        with started(recipe_of(method, options={"protocol": protocol, "dataset": dataset})) as training:
            return training.learner.model.network.stem.weight

    weights = draw_weights("baseline", "toys-orientations")
    assert torch.equal(weights, draw_weights("invariance_loss", "toys-orientations"))
    assert torch.equal(weights, draw_weights("baseline", "toys-illuminations")) == is_equal

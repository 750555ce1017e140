"""make gpu"""

from pathlib import Path

import pytest
import torch
from small_runs import EXAMPLE, TINY, outcome, recipe_of, write_method

import oodbench
from oodbench.checks.miniature import complete, readout
from oodbench.methods.registry import submitted_files
from oodbench.training.device import configured
from oodbench.training.loop import Training

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")]
CARD = torch.device("cuda:0")


def trained(recipe, device, precision, capture=True):
    with configured(device, precision, 1):
        training = Training(recipe, [readout(recipe)], device, precision)
        training.stepper.capturing &= capture
        (result,) = complete(training).values()
    return result


@pytest.mark.parametrize("method", ["baseline", "invariance_loss"])
def test_the_card_computes_what_the_cpu_does(method):
    recipe = recipe_of(method, epochs=3)
    on_cpu, on_card = (
        trained(recipe, device, "float64", capture=False) for device in (torch.device("cpu"), CARD)
    )
    torch.testing.assert_close(on_card.weights, on_cpu.weights, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("method", ["baseline", "invariance_loss", "three_together", *submitted_files()])
def test_a_captured_training_equals_the_eager_one(method):
    recipe = recipe_of(method, epochs=4)
    if not recipe.method.capturable:
        pytest.skip("it does not declare `capturable`")
    eager, captured = (trained(recipe, CARD, "bfloat16", capture) for capture in (False, True))
    assert (eager.execution, captured.execution) == ("eager", "captured")
    torch.testing.assert_close(captured.weights, eager.weights, rtol=0, atol=0)


@pytest.mark.parametrize("factor", ["self.count", "super().loss(m, b).item()"])
def test_a_false_promise_of_capture_runs_eagerly_and_says_so(factor):
    body = "capturable = True\ndef loss(self, m, b):\n    self.count = getattr(self, 'count', 0) + 1\n"
    file = write_method("uncapturable", f"{body}    return super().loss(m, b) * {factor}")
    record = oodbench.run(["baseline", file], trial=1, set={"epochs": 2}, **TINY | {"device": "cuda"})[-1]
    assert record.status == "passed", record.error
    assert record.execution.startswith("eager, since capture failed")


@pytest.mark.parametrize("method", ["invariance_loss", EXAMPLE])
def test_a_step_never_waits_for_the_card(method):
    recipe = recipe_of(method)
    with configured(CARD, "bfloat16", 1):
        learner = Training(recipe, [readout(recipe)], CARD, "bfloat16").learner
        first, second, *_ = learner.epoch_batches(0)
        learner.step(first)
        torch.cuda.set_sync_debug_mode("error")
        try:
            learner.step(second)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert learner.loss_sum.isfinite()


@pytest.mark.parametrize("method", ["invariance_loss", EXAMPLE])
def test_a_resumed_training_equals_an_unbroken_one(run, monkeypatch, method):
    from oodbench.runner.execute import checkpoints

    options = {"method": method, "set": {"epochs": 4}, "device": "cuda"}
    expected, save = run(out="unbroken", **options)[-1], checkpoints.save

    def save_and_stop(path, state, notes):
        save(path, state, notes)
        if notes["position"]["steps"] == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("oodbench.runner.execute.CHECKPOINT_SECONDS", 0)
        patch.setattr("oodbench.runner.execute.CHECKPOINT_SHARE", 1e9)
        patch.setattr(checkpoints, "save", save_and_stop)
        run(**options)
    found = run(**options)[-1]
    assert Path("results", found.weights).read_bytes() == Path("unbroken", expected.weights).read_bytes()


def test_the_card_is_the_default_and_trainings_in_flight_change_no_score():
    body = "capturable = True\ndef loss(self, m, b):\n    b.images = F.dropout(b.images)\n"
    methods = ["baseline", write_method("drawing", f"{body}    return super().loss(m, b)")]
    options = {"set": {"epochs": 20}, **TINY, "device": None, "workers": 2}
    together = oodbench.run(methods, trials=6, out="together", **options)
    alone = oodbench.run(methods, trial=4, out="alone", **options)
    assert list(map(outcome, alone)) == [outcome(each) for each in together if each.trial == 4]
    assert {(each.hardware, each.execution) for each in together} == {
        (torch.cuda.get_device_name(0), "captured")
    }

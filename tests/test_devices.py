"""What a GPU needs of a step, as far as that can be shown without one."""

import os

import pytest
import torch
from small_runs import recipe_of
from torch._subclasses.fake_tensor import FakeTensorMode

from oodbench.checks.miniature import complete, started
from oodbench.methods.registry import submitted_files
from oodbench.runner import local
from oodbench.training import graphs, hardware
from oodbench.training.hardware import Hardware
from oodbench.training.learner import Learner

TRAINED = ("baseline", "late_stopping", "tuned_bn", "invariance_loss", "three_together", *submitted_files())


def steps_without_data(recipe):
    """Fake tensors hold no values, so reading one back to the host raises."""
    learner = Learner(recipe, [0.99, 0.5], torch.device("cpu"), "bfloat16")
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        for step in range(2):
            learner.set_progress(step / 2)
            learner.step(mode.from_tensor(learner.context.train.categories)[:32])
    return learner.forwarded


@pytest.mark.parametrize("method", TRAINED)
def test_a_step_never_waits_for_the_device(method):
    recipe = recipe_of(method)
    if not recipe.method.capturable:
        pytest.skip("it does not declare `capturable`")
    assert steps_without_data(recipe) == 64 * recipe.method.passes_per_step


def test_that_check_would_notice_a_wait():
    from small_runs import write_method

    file = write_method(
        "waiting", "def loss(self, m, b):\n    return super().loss(m, b) * m(b.images).max().item()"
    )
    with pytest.raises(RuntimeError, match="_local_scalar_dense"):
        steps_without_data(recipe_of(file))


class Recording:
    """Stands in for a CUDA graph. If `frozen`, it keeps using the indices that it was recorded with."""

    def __init__(self, learner, indices, frozen):
        self.learner, self.indices = learner, indices.clone() if frozen else indices

    def replay(self):
        forwarded = self.learner.forwarded
        self.learner.step(self.indices)
        self.learner.forwarded = forwarded


@pytest.mark.parametrize(
    ("fault", "execution"),
    [
        (None, "captured"),
        ("frozen", "eager, since capture failed: a replayed step differs from the eager one"),
        ("refused", "eager, since capture failed: not permitted"),
    ],
)
def test_a_capture_is_trusted_only_if_it_equals_the_eager_step(monkeypatch, fault, execution):
    def record(learner, indices):
        learner.step(static := indices.clone())
        if fault == "refused":
            raise RuntimeError("not permitted")
        return graphs._Graph(Recording(learner, static, fault == "frozen"), static, 64)

    monkeypatch.setattr(graphs, "record_graph", record)
    results = []
    for capturing in (False, True):
        with started(recipe_of("invariance_loss", epochs=2), "float32") as training:
            training.stepper.capturing = capturing
            results += complete(training).values()
    eager, tried = results
    assert (tried.execution, tried.position.forwarded) == (execution, 288)
    torch.testing.assert_close(tried.weights, eager.weights, rtol=0, atol=0)


@pytest.mark.parametrize(("flags", "precision"), [("avx2 avx512f", "float32"), ("avx512_bf16", "bfloat16")])
def test_bfloat16_is_used_only_where_it_is_native(monkeypatch, flags, precision):
    monkeypatch.setattr(hardware, "_cpu_field", lambda name: flags)
    assert hardware.choose_hardware("cpu").precision == precision


def test_workers_are_spread_over_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(hardware, "_gpus", lambda: {"cuda:0": True, "cuda:1": True})
    monkeypatch.setattr(local, "crews", lambda jobs, *_: jobs)
    devices = []
    monkeypatch.setattr(local._Slot, "run", lambda slot: (devices.append(slot.device), slot.events.put(None)))
    list(local.run_locally([None] * 9, hardware.choose_hardware(), workers=4))
    assert sorted(devices) == ["cuda:0", "cuda:0", "cuda:1", "cuda:1"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_workers_respect_affinity_and_memory(monkeypatch):
    cpu, allowed = Hardware(("cpu",), "float32"), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert local.default_workers(cpu, per_gpu=4, threads=1) == 1
    finally:
        os.sched_setaffinity(0, allowed)
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setattr(local, "_memory_bytes", lambda: 5e9)
    assert local.default_workers(cpu, per_gpu=4, threads=1) == 3

"""oodbench beside a plain PyTorch loop, on an idle machine: make speed, or make gpu."""

import contextlib
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest

import oodbench
from oodbench.methods.registry import BUILT_IN
from oodbench.protocol.protocols import PAPER, PROTOCOLS, QUICK
from oodbench.runner.api import plan_run
from oodbench.runner.crews import MAX_CREW, crews
from oodbench.runner.local import default_workers, run_locally
from oodbench.runner.options import Options
from oodbench.runner.session import Session
from oodbench.training.hardware import choose_hardware

pytestmark = pytest.mark.speed

SECONDS = {"cpu": 12, "cuda": 3}
MNIST, TOYS = {"dataset": "mnist-positions"}, {"dataset": "toys-orientations"}  # 42 and 32 pixels
WORKLOADS = {  # the model, the data, the batch size on a CPU and a GPU, and the protocol that sets workers
    "quick": ("sakai_resnet_w8", MNIST, (32, 32), QUICK),
    "quick-toys": ("sakai_resnet_w8", TOYS, (32, 32), QUICK),
    "full-network": ("sakai_resnet_w64", MNIST, (32, 256), PAPER),
    "resnet18-32px": ("resnet18", TOYS, (256, 256), PAPER),
    "resnet18-42px": ("resnet18", MNIST, (256, 256), PAPER),
    "resnet18-42px-batch32": ("resnet18", MNIST, (32, 32), QUICK),
}


@pytest.fixture(scope="module")
def plain():
    """Calls the yardstick in a process of its own, with PyTorch's default settings."""
    import plain_loop

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda name, *arguments: pool.submit(getattr(plain_loop, name), *arguments).result()


def our_images_per_second(jobs, hardware, workers, seconds):
    """By the wall clock, from the progress of real workers while all of them train. Checkpoints count."""
    marks = {job: [] for job in jobs}
    with contextlib.closing(run_locally(jobs, hardware, workers)) as events:
        for job, share in events:
            assert isinstance(share, float), share
            marks[job].append((time.perf_counter(), share * job.epochs * len(job.recipe.split.train)))
            if all(len(each) > 2 for each in marks.values()):
                start = max(each[1][0] for each in marks.values())
                if min(each[-1][0] for each in marks.values()) > start + seconds:
                    break
    spans = [[mark for mark in each if mark[0] >= start] for each in marks.values()]
    return sum((span[-1][1] - span[0][1]) / (span[-1][0] - span[0][0]) for span in spans)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_training_images_per_second(benchmark, report, plain, device, tmp_path, workload):
    model, data, batch_sizes, protocol = WORKLOADS[workload]
    hardware, seconds = choose_hardware("cuda:0" if device == "cuda" else device), SECONDS[device]
    batch_size, bfloat16 = batch_sizes[device == "cuda"], hardware.precision == "bfloat16"
    data = data | {"train_size": 1792 if data is MNIST else 1024}  # whole batches
    workers = default_workers(hardware, protocol.trainings_per_gpu, protocol.threads)
    trials = workers * (MAX_CREW if device == "cuda" else 1)
    session = Session(
        Options(model=model, trials=trials, set={"epochs": 10**5}, out=tmp_path, quiet=True, **data)
    )
    session.store.prepare()
    _, jobs = session.collect(plan_run(session))
    for job in jobs:
        job.recipe = replace(job.recipe, batch_size=batch_size)
    jobs = [job for crew in crews(jobs, hardware, workers)[:workers] for job in crew]  # all that run at once

    ours = benchmark.pedantic(our_images_per_second, (jobs, hardware, workers, seconds), rounds=1)
    first, switched = (
        plain("images_per_second", seconds, model, batch_size, device, data, switches, bfloat16)
        for switches in (False, True)
    )
    peak = plain("peak_flops", device, bfloat16)
    report(
        {
            f"oodbench, {len(jobs)} trainings in {workers} workers, in {hardware.precision}": ours,
            "plain loop": first,
            "plain loop with its switches on": switched,
            "speed-up": ours / first,
            "speed-up with the switches on": ours / switched,
            "peak, GFLOP/s": peak / 1e9,
            "share of the peak, %": 100 * ours * 6 * jobs[0].recipe.model.multiply_adds / peak,
        }
    )


def test_a_whole_setting(benchmark, report, plain, device, tmp_path, monkeypatch):
    """Tuning and five trials of the paper's six methods. On a CPU every set is about a tenth of its size."""
    data = {"train_size": 192, "test_size": 117} if device == "cpu" else {}
    if data:
        monkeypatch.setitem(PROTOCOLS, "quick", replace(QUICK, baseline_steps=72))  # 12 epochs, as in full
    options = data | {"out": tmp_path, "quiet": True, "device": "cuda:0" if device == "cuda" else device}

    def study():
        start = time.perf_counter()
        searches, records = oodbench.tune(BUILT_IN, **options), oodbench.run(BUILT_IN, trials=5, **options)
        assert [record.status for record in records] == ["passed"] * 30
        return time.perf_counter() - start, {search.method: len(search.points) + 5 for search in searches}

    ours, cases = benchmark.pedantic(study, rounds=1)
    # The plain loop trains cases in turn, so each kind is timed once and counted as often as it occurs.
    kinds = {
        (12, 0): cases["baseline"] + cases["tuned_bn"],
        (12 * QUICK.late_factor, 0): cases["late_stopping"],
        (12, 0.1): cases["invariance_loss"],
        (12 * QUICK.late_factor, 0.1): cases["three_together"],
    }
    first = sum(
        count * plain("case_seconds", *kind, QUICK.model, 32, device, data) for kind, count in kinds.items()
    )
    report({"oodbench, seconds": ours, "plain loop, seconds": first, "speed-up": first / ours})

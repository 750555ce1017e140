"""Everything else that users wait for, at its usual size and at ten times that or more: make speed."""

import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import oodbench
from oodbench.data.dataset import DataRequest
from oodbench.data.registry import load_dataset
from oodbench.data.splits import make_split
from oodbench.locations import bundled
from oodbench.methods.registry import BUILT_IN
from oodbench.results.render import leaderboard
from oodbench.results.store import encode

pytestmark = pytest.mark.speed

PEAKS = """
import resource, oodbench

@oodbench.register("watched")
class Watched(oodbench.Method):
    def batches(self, epoch):
        with open("peaks", "a") as file:
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, file=file)
        return super().batches(epoch)[:1]
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words):
    subprocess.run([sys.executable, "-m", "oodbench", *words], check=True, capture_output=True)


def timed(benchmark, function, *arguments):
    return benchmark.pedantic(function, arguments, rounds=3, warmup_rounds=1)


SIX = " ".join(f"--method {name}" for name in BUILT_IN)


@pytest.mark.parametrize(
    "words",
    [
        "--help",
        "list methods",
        "split mnist-positions --json",
        f"run {SIX} --trials 5 --collect-only",
        f"run {SIX} --trials 5 --dataset all --diversity all --collect-only",
        f"tune {SIX} --collect-only",
        "run --set epochs=1",  # the first call trains, and the timed ones repeat it
    ],
)
def test_command(benchmark, words):
    timed(benchmark, command, *words.split())


@pytest.mark.parametrize("images", [1800, 17100])
def test_split(benchmark, images):
    dataset = load_dataset(DataRequest("mnist-positions", train_size=images))
    assert len(timed(benchmark, make_split, dataset, "medium", 1).train) == images


@pytest.mark.parametrize("images", [1080, 10800])
def test_evaluation(benchmark, images):
    from oodbench.models.classifier import Classifier
    from oodbench.models.registry import describe_model

    model = Classifier(describe_model("sakai_resnet_w8", False, (42, 42, 1)), 9)
    scores = benchmark.pedantic(lambda: oodbench.evaluate(model, test_size=images), rounds=1)
    assert sum(map(sum, scores.counts["ood"].total)) == images


@pytest.mark.parametrize("model", ["sakai_resnet_w8", "sakai_resnet_w64"])
def test_checkpoint(benchmark, model):
    from oodbench.checks.miniature import started
    from oodbench.runner.api import plan_run
    from oodbench.runner.options import Options
    from oodbench.runner.session import Session
    from oodbench.training import checkpoints

    with started(plan_run(Session(Options(model=model)))[0].recipe, "float32") as training:
        training.learner.step(training.learner.epoch_batches(0)[0])
        timed(benchmark, lambda: checkpoints.save(Path("saved"), training.learner.capture(), {}))


@pytest.mark.parametrize("through", ["command", "python"])
@pytest.mark.parametrize("count", [1000, 10000])
def test_leaderboard(benchmark, count, through):
    models = oodbench.load_records(bundled("baselines"))
    for number in range(count):
        record = msgspec.structs.replace(models[number % len(models)], dataset=f"set{number // len(models)}")
        path = Path("results/records", record.dataset, record.method, f"{number}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(record))
    timed(benchmark, *((command, "leaderboard") if through == "command" else (leaderboard, Path("results"))))


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_a_workers_memory_over_1000_epochs(benchmark, report):
    """The quick protocol's data and network, with one step in each epoch."""
    Path("watched.py").write_text(PEAKS)
    words = "run --method baseline --set epochs=1 --method watched.py[epochs=1000] --trial 1"
    benchmark.pedantic(command, words.split(), rounds=1)
    peaks = [int(line) / 1e9 for line in Path("peaks").read_text().split()]
    report({"peak GB by epoch 200": peaks[199], "peak GB by epoch 1000": peaks[999]})
    assert peaks[999] < min(1.5, 1.05 * peaks[199])

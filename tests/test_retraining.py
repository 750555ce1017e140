"""Choosing a sample of a board's records, retraining it, and judging the differences."""

import json
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats
from small_runs import ROOT, STORED, write_method

import oodbench
from oodbench.checks import retrain, sample
from oodbench.checks.calibration import SCORES, Calibration, Rerun
from oodbench.checks.failure import CheckFailed
from oodbench.checks.inspection import Inspection
from oodbench.checks.touched import choose
from oodbench.checks.trajectories import group_by_trajectory
from oodbench.errors import UsageError
from oodbench.locations import PACKAGE
from oodbench.methods import registry
from oodbench.protocol.protocols import PROTOCOLS
from oodbench.results.record import CurvePoint
from oodbench.results.store import Store

SCRIPT = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks" / "calibrate_retraining.py")))
DATASET_SOURCE = """
import numpy as np, oodbench

@oodbench.register_dataset("noise")
def generate_images():
    generator = np.random.default_rng(0)
    for index in range(360):
        yield generator.integers(0, 255, (8, 8, 3), np.uint8), f"kind{index % 3}", f"light{index // 3 % 4}"
"""
BOARD_SOURCE = "import oodbench\nboard = oodbench.Board('submissions', ['mine.py'])\n"


def create_reruns(differences):
    return [Rerun("", dict(zip(SCORES, map(float, row), strict=True))) for row in differences]


def create_calibration(magnitude, bias=0):
    """60 reruns at `bias` +/- `magnitude`."""
    return Calibration(create_reruns([[bias + sign * magnitude] * 2 for sign in (1, -1) * 30]))


def create_record(trial=1, losses=((1, 0.5),), **changes):
    (template,) = oodbench.load_records(STORED)
    fields = {
        "id": f"mnist-positions/medium/baseline/{trial}",
        "trial": trial,
        "curve": [CurvePoint(epoch, loss, 0, 0) for epoch, loss in losses],
        "ood_accuracy": 60.0,
        "ood_accuracy_recomputed": 60.0,
        "hardware": "GPU",
    }
    return replace(template, **fields | changes)


def create_comparison(difference, trial=1, hardware="CPU"):
    return retrain.Comparison(
        create_record(trial), create_record(trial, ood_accuracy=60 + difference, hardware=hardware)
    )


@pytest.mark.parametrize(
    ("changed", "methods"),
    [
        ("README.md", set()),
        ("oodbench/cli/main.py", set()),
        ("oodbench/methods/tuned_bn.py", {"tuned_bn"}),
        ("oodbench/methods/invariance_loss.py", {"invariance_loss", "three_together"}),
        ("baselines/late_stopping/replay.json", {"late_stopping"}),
    ],
)
def test_a_change_touches_the_entries_that_depend_on_it(monkeypatch, changed, methods):
    monkeypatch.setattr("oodbench.checks.touched.changed_files", lambda *_: [PACKAGE.parent / changed])
    board = Inspection(ROOT / "baselines")
    board.required.methods.append("three_together")
    assert {board_case.method for board_case in choose(board, "*", "main", 999, "seed")} == methods


def test_the_sample_follows_its_seed_and_a_new_dependency_draws_each_method(monkeypatch):
    board = Inspection(ROOT / "baselines")
    monkeypatch.setattr("oodbench.checks.touched.load_calibration", lambda: create_calibration(4.5))
    monkeypatch.setattr("oodbench.checks.touched.changed_files", lambda *_: [PACKAGE / "training/loop.py"])
    first, again, other = (choose(board, "*", "main", None, seed) for seed in "aab")
    # (2.66 + 1.30) * 4.54 * sqrt(1 / size + 1 / 60) is 8.4 points for size 5, and 7.7 for size 6.
    assert (len(first), first == again, first == other) == (6, True, False)
    monkeypatch.setattr("oodbench.checks.touched.changed_files", lambda *_: [ROOT / "constraints.txt"])
    drawn = [place.method for place in choose(board, "*", "main", None, "a")]
    assert sorted(drawn) == sorted(set(board.methods) - {"best_of_three"})


def test_changed_files_are_those_since_the_branch_left_and_uncommitted_ones(tmp_path):
    from oodbench.checks.touched import changed_files

    git = "git -c user.name=test -c user.email=test@example.org"
    steps = f"git init -qb main; touch old; git add .; {git} commit -qm one; git checkout -qb work; touch new"
    subprocess.run(f"{steps}; git add .; {git} commit -qm two; touch 'not added'", shell=True, check=True)
    assert {path.name for path in changed_files(tmp_path, "main")} == {"new", "not added"}


def test_a_sample_repeats_no_trajectory_while_others_remain():
    pattern = "mnist-positions/medium/b[ae]s*/*"  # baseline and best_of_three
    board = Inspection(ROOT / "baselines")
    for trial in range(1, 6):
        for method in ("baseline", "best_of_three"):
            board.records[f"mnist-positions/medium/{method}/{trial}"] = [create_record(trial)]
    for seed in "abc":
        assert sorted(case.trial for case in choose(board, pattern, None, 5, seed)) == [1, 2, 3, 4, 5]
    assert len(choose(board, pattern, None, None, "a")) == 10


def test_trajectories_are_identified_by_the_loss_at_the_last_common_epoch():
    records = [
        create_record(1, [(1, 0.9), (2, 0.5)]),
        create_record(1, [(1, 0.9), (2, 0.4)]),  # equal only during a warm-up
        create_record(1, [(2, 0.5), (4, 0.1)], method="late_stopping"),
        create_record(2, [(1, 0.9), (2, 0.5)]),
        create_record(1, [(1, 0.9), (2, 0.5)], method="precise_bn"),
        create_record(1, [(7, 0.5)]),
    ]
    assert group_by_trajectory(records) == [[0, 2, 4], [1], [3], [5]]


def test_retraining_is_exact_on_the_same_hardware_and_tolerant_elsewhere():
    calibration = create_calibration(3)
    assert retrain.check_record(create_comparison(0, hardware="GPU"), calibration, 1) == "exactly"
    with pytest.raises(CheckFailed, match="on the same hardware"):
        retrain.check_record(create_comparison(-0.1, hardware="GPU"), calibration, 1)
    # A Laplace distribution of scale 3 exceeds 16 with probability 0.005, and 25 with 0.005 / 20.
    assert retrain.check_record(create_comparison(-15), calibration, 1) == "within the tolerance"
    assert retrain.check_record(create_comparison(-20), calibration, 20) == "within the tolerance"
    for difference in (-20, 20):
        with pytest.raises(CheckFailed, match="gave another ood_accuracy"):
            retrain.check_record(create_comparison(difference), calibration, 1)


def test_a_failure_lists_exactly_the_conditions_that_differ():
    stored = create_record(precision="bfloat16", versions={"torch": "2.11", "timm": "1"})
    retrained = replace(
        stored, precision="float32", versions={"torch": "2.14", "timm": "1"}, ood_accuracy_recomputed=10.0
    )
    with pytest.raises(CheckFailed, match="another ood_accuracy_recomputed") as failure:
        retrain.check_record(retrain.Comparison(stored, retrained), create_calibration(3), 1)
    lines = str(failure.value).splitlines()
    assert lines[1:-2] == ["  precision: bfloat16 -> float32", "  torch: 2.11 -> 2.14"]


def test_records_of_different_protocol_versions_are_not_compared():
    with pytest.raises(CheckFailed, match="another version of the quick protocol"):
        retrain.Comparison(create_record(protocol_version=1), create_record(protocol_version=2))


def test_the_mean_counts_a_trajectory_once_and_omits_exact_repeats():
    comparisons = [create_comparison(-6, 1)] * 3 + [create_comparison(2, 2), create_comparison(0, 3, "GPU")]
    summary = retrain.check_mean(comparisons, create_calibration(3))
    assert "of 2 independent trainings from their stored records is -2.0 points" in summary
    assert retrain.check_mean(comparisons[:3] + comparisons[4:], create_calibration(3)) is None


def test_the_mean_tolerance_is_a_prediction_interval_extended_by_the_bias():
    standard_error = np.std([4, -4] * 30, ddof=1) * np.sqrt(1 / 6 + 1 / 60)
    half_width, margin = stats.t.ppf([0.995, 0.9], 59) * standard_error
    for bias, lower, upper in ((1, -half_width, half_width + 1), (-1, -half_width - 1, half_width)):
        tolerance = create_calibration(4, bias).compute_mean_tolerance(6)
        actual = (tolerance.lower, tolerance.upper, tolerance.detected_drop)
        assert actual == pytest.approx((lower, upper, 1 + half_width + margin), rel=1e-3)


def test_the_default_sample_size_is_capped_and_needs_reruns():
    assert create_calibration(30).choose_sample_size() == 20
    with pytest.raises(UsageError, match="at least 2 reruns"):
        Calibration(create_reruns([[1, 1]]))


@pytest.mark.parametrize(
    "distribution", [stats.laplace(scale=3.2), stats.t(5, scale=3.5)], ids=["laplace", "t5"]
)
def test_the_default_sample_has_its_stated_error_rates_under_heavy_tails(distribution):
    generator, rates = np.random.default_rng(0), []
    for _ in range(300):
        calibration = Calibration(create_reruns(distribution.rvs((60, 2), random_state=generator)))
        size = calibration.choose_sample_size()
        samples = distribution.rvs((500, size, 2), random_state=generator)
        limits = [calibration.compute_record_tolerance(score, size).upper for score in SCORES]
        tolerance, means = calibration.compute_mean_tolerance(size), samples[..., 0].mean(axis=1)
        record_alarms = (np.abs(samples) > limits).any(axis=(1, 2))
        mean_alarms = (means < tolerance.lower) | (means > tolerance.upper)
        rates.append([record_alarms.mean(), mean_alarms.mean(), (means - 8 < tolerance.lower).mean()])
    record_rate, mean_rate, power = np.mean(rates, axis=0)
    assert 0.005 < record_rate < 0.016 and 0.005 < mean_rate < 0.016 and 0.9 < power < 0.97


def test_measured_rates_are_out_of_sample():
    """Only a calibration without the outlier rejects it, and 4 of 40 reruns include it 1 time in 10."""
    rates = SCRIPT.measure_rates(create_reruns([[1, 1], [-1, -1]] * 19 + [[0, 0], [10, 0]]), 4, 3000)
    assert rates["false alarms, records"] == pytest.approx(0.1, abs=0.02)
    assert rates["power"] == 1


def test_a_run_is_compared_only_with_reference_records_of_its_configuration(monkeypatch):
    monkeypatch.setattr(retrain, "bundled", Path)
    monkeypatch.setattr(retrain, "load_calibration", lambda: create_calibration(3))
    records = [Store("baselines/baseline").save(create_record(trial)) for trial in range(1, 6)]
    same, lower, other_rate, other_version, _ = records
    agreed, differed = retrain.against_reference(
        [
            same,
            replace(lower, ood_accuracy=59.0),
            replace(other_rate, hyperparameters=other_rate.hyperparameters | {"lr": 0.5}),
            replace(other_version, protocol_version=other_version.protocol_version + 1),
        ]
    )
    assert agreed == "1 reproduced the reference records exactly"
    assert differed.startswith(f"{lower.id} differs from its reference record")

    agreed, mean = retrain.against_reference(
        [replace(record, hardware="CPU", ood_accuracy=52.0) for record in records]
    )
    assert agreed == "5 reproduced the reference records within the tolerance"
    assert "out of tolerance" in mean and "hardware: GPU -> CPU" in mean and mean.endswith("-8.0")


def test_judging_a_mean_does_not_import_scipy():
    source = (
        "import sys, oodbench.checks.retrain as retrain\n"
        "retrain.load_calibration().compute_mean_tolerance(5)\nprint('scipy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"


@pytest.fixture
def retraining(cli, monkeypatch, trainings, short_protocol):
    """A board of five tiny records. Retraining reports other hardware, and adds `offsets[trial]` to OoD."""
    monkeypatch.setattr("oodbench.data.registry._registered", {})
    Path("noise_data.py").write_text(DATASET_SOURCE)
    runpy.run_path("noise_data.py")
    cli("submit", write_method("mine", "lr = 0.002"), "--dataset", "noise")
    Path("gate.py").write_text(BOARD_SOURCE)
    trainings.clear()
    state, complete = SimpleNamespace(offsets={}, changes={}, batches=[]), sample.Session.complete

    def complete_on_other_hardware(session, planned):
        records = complete(session, planned)
        state.batches.append(sorted(record.trial for record in records))
        return [
            replace(
                record,
                hardware="other",
                curve=record.curve[1:],
                ood_accuracy=record.ood_accuracy + state.offsets.get(record.trial, 0),
                **state.changes.get(record.trial, {}),
            )
            for record in records
        ]

    monkeypatch.setattr(sample.Session, "complete", complete_on_other_hardware)
    monkeypatch.setattr(sample, "load_calibration", lambda: create_calibration(3))
    return state


def run_checks(*arguments, keyword="not conformance"):
    flags = ["-q", "--import-mode=importlib", "-p", "no:benchmark", "-k", keyword]
    return pytest.main(["gate.py", *flags, *arguments])


def test_a_sample_is_trained_once_and_its_mean_is_judged_whatever_is_selected(retraining, trainings, capsys):
    assert run_checks("--retrain", "*") == 0
    output = capsys.readouterr().out
    assert "5 independent trainings" in output and "this sample detects a mean drop of 5.6 points" in output
    assert (retraining.batches, len(trainings)) == ([[1, 2, 3, 4, 5]], 5)

    retraining.offsets = dict.fromkeys(range(1, 6), -8)
    assert run_checks("--retrain", "*", keyword="retraining-mean") == 1
    assert "found:    -8.0" in capsys.readouterr().out
    assert run_checks("--retrain", "*", keyword="mine/2 or mine/4") == 0
    assert retraining.batches[1:] == [[1, 2, 3, 4, 5], [2, 4]]

    retraining.offsets = {1: -40}
    assert run_checks("--retrain", "*") == 1
    output = capsys.readouterr().out
    assert "2 failed" in output and "found:    -8.0" in output

    retraining.offsets, retraining.changes = {}, {3: {"status": "failed", "error": "diverged"}}
    assert run_checks("--retrain", "*", keyword="retraining-mean") == 1
    assert "noise/medium/mine/3: retraining failed: diverged" in capsys.readouterr().out


def test_last_failed_repeats_the_sample_whose_mean_failed(retraining, capsys):
    retraining.offsets = dict.fromkeys(range(1, 6), -8)
    seeds = []
    for flag in ("-x", "--lf"):
        assert run_checks("--retrain-sample", "2", flag) == 1
        seeds.append(capsys.readouterr().out.partition("--retrain-seed=")[2].split()[0])
    assert seeds[0] == seeds[1] and retraining.batches[0] == retraining.batches[1]


def test_xdist_workers_share_one_sample_and_its_trainings(retraining):
    Path("protocol.pickle").write_bytes(pickle.dumps(PROTOCOLS["quick"]))
    setup = """
import pickle, pathlib, oodbench.runner.session as session
from oodbench.protocol.protocols import PROTOCOLS
from oodbench.runner.execute import execute

def run_in_process(jobs, hardware, workers):
    for job in jobs:
        with open("jobs.log", "a") as log:
            print(job.name, file=log)
        events = []
        execute([job], hardware.devices[0], hardware.precision, lambda *event: events.append(event))
        yield from events

PROTOCOLS["quick"] = pickle.loads(pathlib.Path("protocol.pickle").read_bytes())
session.run_locally = run_in_process
"""
    Path("gate.py").write_text(DATASET_SOURCE + setup + BOARD_SOURCE)
    arguments = ["gate.py", "-n", "2", "-rs", "-k", "not conformance", "--retrain-sample", "3"]
    result = subprocess.run([sys.executable, "-m", "pytest", *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert result.stdout.count("agrees exactly") == len(Path("jobs.log").read_text().split()) == 3
    assert "fewer than two independent trainings" in result.stdout


def test_the_calibration_script_resumes_and_drops_reruns_of_another_version(retraining, trainings, capsys):
    del registry._registered["mine"]  # the script loads the board's copy of the method
    path = Path("submissions/reruns.json")
    outdated = {"id": "noise/medium/mine/1", "differences": dict.fromkeys(SCORES, 9), "protocol_version": 0}
    path.write_text(json.dumps({"format": 2, "reruns": [outdated]}))
    retraining.offsets = {trial: -trial for trial in range(1, 6)}
    for size in (2, 3):
        assert SCRIPT.main(["*", "--board", "submissions", "--out", "reruns", "--sample", str(size)]) == 0
        reruns = json.loads(path.read_text())["reruns"]
        assert len(reruns) == len(trainings) == size
    for rerun in reruns:
        assert rerun["differences"]["ood_accuracy"] == -int(rerun["id"][-1])
        assert rerun["rerun_conditions"] == rerun["stored_conditions"] | {"hardware": "other"}
        assert {"precision", "torch"} <= rerun["stored_conditions"].keys()

    content = path.read_text()
    retraining.changes = {1: {"status": "failed", "error": "diverged"}}
    assert SCRIPT.main(["*/1", "--board", "submissions", "--out", "reruns"]) == 1
    assert "diverged" in capsys.readouterr().err and path.read_text() == content


def test_the_calibration_script_without_a_pattern_only_prints_figures(capsys):
    reruns = [{"id": "", "differences": dict.fromkeys(SCORES, value)} for value in (5, -3) * 15]
    Path("reruns.json").write_text(content := json.dumps({"format": 1, "reruns": reruns}))
    assert SCRIPT.main(["--board", ".", "--splits", "50"]) == 0
    half_width = stats.t.ppf(0.975, 29) * stats.sem([5, -3] * 15)
    assert f"ood_accuracy: mean difference +1.00 +/- {half_width:.2f}" in capsys.readouterr().out
    assert Path("reruns.json").read_text() == content

"""What is trained, what is shared, and what is trained again."""

from pathlib import Path

import pytest
from small_runs import TINY, outcome, write_method

import oodbench
from oodbench.methods.registry import BUILT_IN
from oodbench.results.standings import load_standings
from oodbench.runner import plan

SCALED = """
def loss(self, model, batch):
    return helper.SCALE * super().loss(model, batch)
"""


def weights(record, folder="results"):
    return Path(folder, record.weights).read_bytes()


def test_a_shared_case_is_the_same_as_one_trained_alone(run, trainings):
    shared = run(["late_stopping", "tuned_bn", "tuned_bn[bn_momentum=0.1]"])
    assert [len(job.cases) for job in trainings] == [1, 3]
    for record in shared:
        (alone,) = run(set=record.hyperparameters, out="single")
        assert (outcome(alone), weights(alone, "single")) == (outcome(record), weights(record))
    assert len({weights(record) for record in shared}) == 4


@pytest.mark.parametrize(("in_inference_mode", "case_counts"), [(False, [1, 2]), (True, [1, 1, 1])])
def test_the_invariance_loss_shares_momenta_unless_it_reads_running_statistics(
    run, trainings, in_inference_mode, case_counts
):
    variants = ["invariance_loss", "invariance_loss[bn_momentum=0.5]"]
    values = {"partner_in_inference_mode": in_inference_mode}
    shared = run(variants, set=values)[-1]
    assert sorted(len(job.cases) for job in trainings) == case_counts
    assert weights(run(variants[1], set=values, out="single")[-1], "single") == weights(shared)


def test_a_subclass_with_code_of_its_own_inherits_no_sharing(run, trainings):
    body = "def schedule(self, progress):\n    return 1 - progress"
    file = write_method("decay", body, "from oodbench.methods.baseline import Baseline", "Baseline")
    run([f"{file}[epochs=1]", f"{file}[epochs=2]"])
    assert [len(job.cases) for job in trainings] == [1, 1, 1]


def test_a_false_promise_to_share_fails_the_case(run):
    body = "shares = ('epochs',)\ndef loss(self, m, b):\n    return b.progress * super().loss(m, b)"
    assert "must not depend on the length" in run(write_method("ramp", body))[-1].error


def test_order_and_company_change_no_score(run):
    methods = [
        "invariance_loss",
        write_method("noisy", "def loss(self, m, b):\n    return torch.rand(()) * super().loss(m, b)"),
    ]
    forward = {record.id: outcome(record) for record in run(methods, trial=None, trials=2)}
    for record in run(methods[::-1], trial=2, out="other"):
        assert outcome(record) == forward[record.id]


def test_a_finished_case_is_not_trained_again(run, trainings):
    first = run(BUILT_IN)
    trainings.clear()
    assert run(BUILT_IN) == first
    assert not trainings


@pytest.mark.parametrize(
    "change",
    [
        {"set": {"lr": 0.02}},
        {"model": "sakai_resnet_w3"},
        {"train_size": 63},
        {"precision": "bfloat16"},
        {"diversity": "low"},
    ],
    ids=str,
)
def test_a_changed_configuration_is_trained_and_the_old_record_kept(run, trainings, change):
    run(precision="float32")
    run(**{"precision": "float32"} | change)
    assert len(trainings) == len(oodbench.load_records()) == 2


@pytest.mark.parametrize("package", ["oodbench", "torch"])
def test_a_new_version_trains_again(run, trainings, monkeypatch, package):
    run()
    monkeypatch.setitem(plan.versions(), package, "99")
    run()
    assert len(trainings) == 2


def test_an_edited_helper_trains_again_and_an_edited_comment_does_not():
    """Through real workers, since those must run the new code."""
    Path("helper.py").write_text("SCALE = 1\n")
    options = TINY | {"method": ["baseline", write_method("scaled", SCALED, "import helper")]}
    options |= {"set": {"epochs": 1}, "trial": 1}
    _, first = oodbench.run(**options)
    Path("helper.py").write_text("SCALE = 1  # as before\n")
    assert oodbench.run(**options)[1] == first
    Path("helper.py").write_text("SCALE = 0\n")
    _, edited = oodbench.run(**options)
    assert first.curve[0].loss > 1
    assert edited.curve[0].loss == 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return super().loss(model, batch) / 0", "the loss became nan in epoch 1"),
        ("return {}['key']", "broken.py:9: KeyError: 'key'"),
        ("return torch.empty(2**60, dtype=torch.uint8)", "allocate"),
        ("return model(batch.images)", "must return a scalar"),
        ("raise SystemExit(3)", "SystemExit"),
    ],
)
def test_a_failure_has_its_reason_spares_the_others_and_is_not_stored(run, trainings, body, reason):
    file = write_method("broken", f"\ndef loss(self, model, batch):\n    {body}")
    baseline, failed = run(file)
    assert (baseline.status, failed.status, failed.ood_accuracy) == ("passed", "failed", None)
    assert reason in failed.error
    assert [record.method for record in oodbench.load_records()] == ["baseline"]
    run(file)
    assert len(trainings) == 3


@pytest.mark.parametrize(("images", "steps"), [(33, 1), (65, 2), (9, 1)])
def test_a_last_batch_of_one_and_a_set_below_one_batch_work(run, images, steps):
    for record in run(["baseline", "invariance_loss"], train_size=images, set={"epochs": 1}):
        assert (record.status, record.steps, record.images_seen) == ("passed", steps, images)


def test_a_finished_training_leaves_no_optimiser_state(run, monkeypatch):
    monkeypatch.setattr("oodbench.runner.execute.CHECKPOINT_SECONDS", 0)
    (record,) = run()
    assert list(Path("results").rglob("*.safetensors")) == [Path("results", record.weights)]


def test_after_an_edit_is_undone_tables_show_the_restored_method_without_training(run, trainings):
    def shown_after(body):
        record = run(write_method("mine", body))[-1]
        (table,) = load_standings(Path("results")).tables
        (line,) = (line for contender, line in table.lines.items() if contender.method == "mine")
        return line.records[1].key == record.key

    assert shown_after("lr = 0.001") and shown_after("lr = 0.01")
    trainings.clear()
    assert shown_after("lr = 0.001") and not trainings
    files = set(Path("results").rglob("*.json"))
    assert shown_after("lr = 0.001") and set(Path("results").rglob("*.json")) == files


def test_a_damaged_record_of_another_trial_does_not_spoil_a_run(run):
    (other,) = run(trial=2)
    other.path.write_text("{")
    assert [record.status for record in run()] == ["passed"]

import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from small_runs import NETWORK_CHANGES, TINY, write_method

import oodbench
from oodbench.methods.info import describe

SMALL = {"train_size": 72, "test_size": 45, "image_size": 12}
CELL = """
import oodbench
WEIGHT = {weight}

@oodbench.register("inline")
class Inline(oodbench.Method):
    def loss(self, model, batch):
        return WEIGHT * super().loss(model, batch)
"""


def test_a_script_without_a_main_guard_runs_once_with_a_method_of_its_own():
    call = f"oodbench.run(['baseline', Inline], trial=1, set={{'epochs': 1}}, workers=1, **{TINY})"
    Path("script.py").write_text(CELL.format(weight=0) + f"print('start')\nprint({call}[-1].curve[0].loss)\n")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "start\n0.0\n", done.stderr


def test_a_notebook_trains_again_only_when_a_cell_changes_what_its_method_uses(run, trainings, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))

    def loss_after(cell):
        exec(cell, vars(notebook))
        return run("inline")[-1].curve[0].loss

    assert loss_after(CELL.format(weight=1)) == loss_after("unrelated = 1\n\n" + CELL.format(weight=1)) > 1
    assert len(trainings) == 2
    assert loss_after("WEIGHT = 0") == 0


def test_a_split_is_plain_torch_datasets():
    split = oodbench.load_split("toys-illuminations", "low", trial=2)
    images, labels = next(iter(torch.utils.data.DataLoader(split.train, batch_size=10)))
    assert (images.shape, images.dtype) == ((10, 3, 32, 32), torch.float32)
    assert 0 <= images.min() < 0.5 < images.max() <= 1
    assert sorted(labels.tolist()) == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert len(split.cells) == 10


def test_evaluate_scores_any_function_by_the_mean_over_categories():
    scores = oodbench.evaluate(lambda images: torch.eye(9)[[4] * len(images)], test_size=10)
    assert (scores.ind_accuracy, scores.ood_accuracy) == pytest.approx((100 / 9, 100 / 9))
    assert scores.si_score is None


def test_a_loaded_model_gives_its_records_scores_and_is_left_as_it_was(run):
    record = run("tuned_bn", precision="float32", set={"bn_momentum": 0.1})[-1]
    model = oodbench.load_model(record.path).train()
    scores = oodbench.evaluate(model, **SMALL)
    assert (scores.ind_accuracy, scores.ood_accuracy) == (record.ind_accuracy, record.ood_accuracy)
    assert scores.si_score == pytest.approx(record.si_score, abs=1e-4)
    assert model.training
    model.eval()
    assert oodbench.evaluate(lambda x: model(x), features=model.features, **SMALL) == scores


@pytest.mark.parametrize("change", NETWORK_CHANGES.values(), ids=NETWORK_CHANGES)
def test_a_network_that_its_method_changed_is_not_loaded_as_the_plain_one(run, change):
    method = write_method("changing", f"lr = 0.01\ndef setup(self, context):\n    context.model.{change}")
    plain, changed = run(method, precision="bfloat16", set={"bn_momentum": 0.1})
    oodbench.load_model(plain)
    with pytest.raises(oodbench.UsageError, match="trained as another network"):
        oodbench.load_model(changed)


def test_recomputed_scores_are_those_of_statistics_from_the_training_set(run):
    (record,) = run(precision="float32", train_size=27, set={"epochs": 30, "lr": 0.01})
    options = SMALL | {"train_size": 27}
    model = oodbench.load_model(record)
    torch.optim.swa_utils.update_bn(
        torch.utils.data.DataLoader(oodbench.load_split(**options).train, 27), model
    )
    counts = oodbench.evaluate(model, **options).counts["ind"]
    assert counts.correct == record.counts["ind"].correct_recomputed != record.counts["ind"].correct


def test_a_mistyped_keyword_is_refused():
    with pytest.raises(oodbench.UsageError, match="Did you mean diversity"):
        oodbench.run(diversty="low")


def test_annotations_change_neither_a_methods_digest_nor_its_promises(run, trainings, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    cell = "import oodbench\n@oodbench.register('slow')\n"
    cell += "class Slow(oodbench.load_method('baseline')):\n    lr: float = 1e-4\n"
    exec(cell, vars(notebook))
    first, again = (describe("slow", notebook.Slow, "") for _ in range(2))
    assert first.code == again.code  # reading annotations leaves a cache in the class
    assert (first.shares, first.capturable) == (("epochs", "bn_momentum"), True)
    run(notebook.Slow)
    trained = len(trainings)
    exec("# moved down\n" + cell, vars(notebook))
    run(notebook.Slow)
    assert len(trainings) == trained > 0


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs deferred annotations")
def test_a_method_may_annotate_with_names_that_only_a_type_checker_imports(run):
    header = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from torch import Tensor"
    path = write_method("typed", "centres: Tensor\nweight: float = 1", header)
    assert run(str(path), set={"weight": 0.5})[-1].hyperparameters["weight"] == 0.5


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_an_edit_to_a_lazily_imported_helper_trains_again():
    body = "def loss(self, model, batch):\n    return model(batch.images).sum() * 0 + LOSS"
    method = write_method("lazily", body, "lazy from lazy_helper import LOSS")
    for loss in (1, 20):
        Path("lazy_helper.py").write_text(f"LOSS = {loss}")
        assert oodbench.run(method, trial=1, set={"epochs": 1}, **TINY)[-1].curve[0].loss == loss

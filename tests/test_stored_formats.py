"""Files as a release wrote them. They are never written again: a new format gets a new folder."""

import json
from dataclasses import replace

import msgspec
import pytest
from small_runs import STORED, recipe_of

import oodbench
from oodbench.checks.consistency import check_scores
from oodbench.checks.miniature import complete, started
from oodbench.protocol.protocols import PAPER
from oodbench.results.store import load_tunings
from oodbench.training import checkpoints
from oodbench.training.loop import Position


def test_a_record_and_its_weights_open_whole():
    (record,) = oodbench.load_records(STORED)
    assert json.loads(record.path.read_text()).items() <= record.to_dict().items()
    check_scores(record)
    scores = oodbench.evaluate(oodbench.load_model(record), train_size=72, test_size=45, image_size=12)
    assert scores.si_score == pytest.approx(record.si_score, abs=1e-3)


def test_a_search_opens_whole():
    (search,), (path,) = load_tunings(STORED), (STORED / "tuned").rglob("*.json")
    assert json.loads(path.read_text()).items() <= msgspec.to_builtins(search).items()


def test_a_checkpoint_resumes():
    (record,), path = oodbench.load_records(STORED), STORED / "checkpoint.safetensors"
    recipe = recipe_of("baseline", options={"model": record.model}, **record.hyperparameters)
    # Version 1 of `quick` had the optimiser, the constant learning rate and the seeds of `paper`.
    with started(replace(recipe, protocol=PAPER), "float32") as training:
        training.learner.restore(checkpoints.read_state(path))
        training.position = msgspec.convert(checkpoints.read_notes(path)["position"], Position)
        steps = []
        complete(training, lambda: steps.append(training.position.steps))
    assert steps == [5, 6]
    assert training.learner.loss_sum.item() / 3 == pytest.approx(record.curve[-1].loss, rel=1e-3)

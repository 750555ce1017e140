"""What a method uses, as far as running it in miniature shows. The rest is its author's to declare."""

import contextlib
from dataclasses import replace

import numpy as np
import torch

from oodbench.checks.conformance import EPOCHS, outputs
from oodbench.checks.miniature import complete, shrink, started
from oodbench.models.classifier import Classifier
from oodbench.training.recipe import Recipe


def detected_uses(recipe: Recipe) -> set[str]:
    recipe = shrink(recipe, epochs=EPOCHS)
    tests = {"condition-labels": _reads_conditions, "changed-network": _changes_network}
    return {name for name, test in tests.items() if test(recipe)}


def _reads_conditions(recipe: Recipe) -> bool:
    """Whether the result changes when the training images' conditions are shuffled."""
    train = recipe.split.train
    shuffled = replace(train, conditions=np.random.default_rng(0).permutation(train.conditions))
    with contextlib.suppress(Exception):
        return not torch.equal(
            outputs(recipe), outputs(replace(recipe, split=replace(recipe.split, train=shuffled)))
        )
    return True


def _changes_network(recipe: Recipe) -> bool:
    """Whether the plain network gives other features from the trained weights. Heads do not count."""
    with started(recipe) as training:
        complete(training)
        learner, images = training.learner, training.evaluator.on_device["ood"].images(slice(None))
        plain = Classifier(recipe.model, len(recipe.split.categories)).eval()
        with learner.scoring(training.readouts[0].bn_momentum, finish=True), torch.no_grad():
            try:
                plain.network.load_state_dict(learner.model.network.state_dict(), strict=False)
                torch.testing.assert_close(learner.model.features(images), plain.features(images))
            except (RuntimeError, AssertionError):
                return True
    return False

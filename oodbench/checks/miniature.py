"""A training small enough to run in a second, through the same loop and hooks as a real one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from oodbench.checks.failure import CheckFailed
from oodbench.data.splits import ImageSet
from oodbench.models.registry import describe_model
from oodbench.models.spec import FAMILY
from oodbench.protocol.settings import Value
from oodbench.training.device import configured
from oodbench.training.loop import Outcome, Training
from oodbench.training.recipe import Diverged, Readout, Recipe

CPU = torch.device("cpu")


def shrink(recipe: Recipe, per_category: int = 2, batch_size: int | None = None, **settings: Value) -> Recipe:
    """The same method on the first few images of each set, with the authors' network at width 2.

    By default an epoch has two batches of unequal size.
    """
    split, categories = recipe.split, len(recipe.split.categories)

    def first(images: ImageSet, count: int) -> ImageSet:
        return ImageSet(
            images.pixels, images.indices[:count], images.categories[:count], images.conditions[:count]
        )

    train = first(split.train, per_category * categories)
    return replace(
        recipe,
        settings=recipe.settings | settings,
        model=describe_model(f"{FAMILY}2", False, recipe.model.image_shape),
        split=replace(split, train=train, ind=first(split.ind, categories), ood=first(split.ood, categories)),
        batch_size=batch_size or len(train) // 2 + 1,
    )


def readout(recipe: Recipe, **changes: Value) -> Readout:
    settings = recipe.settings | changes
    return Readout(str(changes), int(settings["epochs"]), float(settings["bn_momentum"]))


@contextmanager
def started(recipe: Recipe, precision: str = "float64", *others: Readout) -> Iterator[Training]:
    with configured(CPU, precision, recipe.threads):
        yield Training(recipe, [readout(recipe), *others], CPU, precision)


def complete(training: Training, between_steps: Callable[[], None] = lambda: None) -> dict[Readout, Outcome]:
    outcomes = {}
    for result in training.run():
        if result is None:
            between_steps()
        elif isinstance(result[1], Diverged):
            raise result[1]
        else:
            outcomes[result[0]] = result[1]
    if training.position.epoch != training.epochs:
        raise CheckFailed(f"the training ended after {training.position.epoch} of {training.epochs} epochs")
    return outcomes


def final_outputs(training: Training, recompute: bool = False) -> Tensor:
    """The finished training's predictions for its OoD images."""
    learner = training.learner
    with learner.scoring(training.readouts[0].bn_momentum, finish=True), learner.autocast():
        if recompute:
            learner.context.recompute_batchnorm()
        return training.evaluator.outputs(partial(learner.method.predict, learner.model), "ood")

"""The one training loop, for every method and device."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import torch
from torch import Tensor

from oodbench.methods.base import Method
from oodbench.results.record import Counts, CurvePoint, Scores, scores_from_counts
from oodbench.training.device import on_host
from oodbench.training.evaluation import Evaluator
from oodbench.training.graphs import Stepper
from oodbench.training.learner import Learner
from oodbench.training.recipe import Diverged, Readout, Recipe
from oodbench.training.weights import answer_of


class Position(msgspec.Struct):
    """How far a training has come. With the learner's state, this is a checkpoint."""

    epoch: int = 0
    batches: list[list[int]] = []  # those left in a begun epoch; filled only for a checkpoint
    epoch_steps: int = 0
    steps: int = 0
    images: int = 0
    forwarded: int = 0
    seconds: float = 0
    curves: dict[str, list[CurvePoint]] = {}


@dataclass(frozen=True)
class Outcome:
    scores: Scores
    weights: dict[str, Tensor]
    answer: Tensor
    position: Position
    execution: str


class Training:
    """Build and run it inside `device.configured`."""

    def __init__(
        self, recipe: Recipe, readouts: Sequence[Readout], device: torch.device, precision: str
    ) -> None:
        self.readouts, self.image_shape = readouts, recipe.model.image_shape
        self.epochs = max(readout.epochs for readout in readouts)
        self.learner = Learner(
            recipe, sorted({readout.bn_momentum for readout in readouts}), device, precision
        )
        self.stepper = Stepper(self.learner, recipe.method.capturable)
        self.evaluator = Evaluator(recipe.split, device, recipe.batch_size)
        self.position = Position()
        self.batches: list[Tensor] = []

    def run(self) -> Iterator[tuple[Readout, Outcome | Diverged] | None]:
        """Yield each case as it is read off, and None after each step, where a checkpoint may be taken."""
        learner, at = self.learner, self.position
        learner.forwarded = at.forwarded
        # Processor time does not count the waits of a busy machine, so costs stay comparable.
        clock = time.process_time if learner.device.type == "cpu" else time.perf_counter
        self.batches = [torch.tensor(batch, device=learner.device) for batch in at.batches]
        while at.epoch < self.epochs:
            started = clock()
            if not at.epoch_steps:
                self.batches = learner.epoch_batches(at.epoch)
                learner.loss_sum.zero_()
            self.batches.reverse()
            while self.batches:
                learner.set_progress(self.fraction_done())
                indices = self.batches.pop()
                self.stepper.step(indices)
                at.epoch_steps += 1
                at.steps += 1
                at.images += len(indices)
                at.forwarded = learner.forwarded
                at.seconds += clock() - started
                started = clock()
                yield None
            loss = learner.loss_sum.item() / at.epoch_steps  # the epoch's one wait for the device
            at.seconds += clock() - started
            if not math.isfinite(loss):
                raise Diverged(f"the loss became {loss} in epoch {at.epoch + 1}")
            at.epoch, at.epoch_steps = at.epoch + 1, 0
            yield from self._read_off(loss)

    def fraction_done(self) -> float:
        at = self.position
        return (at.epoch + at.epoch_steps / max(1, at.epoch_steps + len(self.batches))) / self.epochs

    def saved_position(self) -> Position:
        return msgspec.structs.replace(
            self.position, batches=[batch.tolist() for batch in reversed(self.batches)]
        )

    def _read_off(self, loss: float) -> Iterator[tuple[Readout, Outcome | Diverged]]:
        at, learner = self.position, self.learner
        predict = partial(learner.method.predict, learner.model)
        recomputed: dict[str, Counts] = {}  # the same for every momentum, so it is counted once
        for readout in self.readouts:
            if at.epoch not in readout.curve_epochs:
                continue
            last, curve = at.epoch == readout.epochs, at.curves.setdefault(readout.name, [])
            try:
                with learner.scoring(readout.bn_momentum, finish=last), learner.autocast():
                    if not last:
                        curve.append(CurvePoint(at.epoch, loss, *self.evaluator.curve_accuracies(predict)))
                        continue
                    live = learner.model.state_dict()
                    weights = dict(zip(live, on_host(list(live.values())), strict=True))
                    answer = answer_of(learner.model, self.image_shape)
                    scores = self._score(recomputed)
            except Diverged as error:
                if last:
                    yield readout, error
                continue
            curve.append(CurvePoint(at.epoch, loss, scores.ind_accuracy, scores.ood_accuracy))
            yield (
                readout,
                Outcome(scores, weights, answer, msgspec.structs.replace(at), self.stepper.execution),
            )

    def _score(self, recomputed: dict[str, Counts]) -> Scores:
        learner, evaluator = self.learner, self.evaluator
        model, method = learner.model, learner.method

        def classify(images: Tensor, features: Tensor) -> Tensor:
            is_plain = type(method).predict is Method.predict
            return model.classify(features) if is_plain else method.predict(model, images)

        counts, si_score = evaluator.counts_and_si(model.features, classify)
        if learner.layers and not recomputed:
            learner.context.recompute_batchnorm()
            recomputed.update(evaluator.counts(partial(method.predict, model)))
        for name, each in recomputed.items():
            counts[name].correct_recomputed = each.correct
        return scores_from_counts(counts, si_score)

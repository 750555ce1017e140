"""Scoring predictions on the `ind` and `ood` sets."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oodbench.data.splits import Split
from oodbench.methods.context import DeviceImages
from oodbench.results.record import Counts, Grid, accuracy
from oodbench.results.si import si_score
from oodbench.training.recipe import Diverged

Predict = Callable[[Tensor], Tensor]
CURVE_IMAGES = 360  # per set, for the points of a learning curve before the last


class Evaluator:
    def __init__(self, split: Split, device: torch.device, batch_size: int) -> None:
        self.sets = {"ind": split.ind, "ood": split.ood}
        self.on_device = {name: DeviceImages(images, device) for name, images in self.sets.items()}
        self.shape = split.seen.shape
        # Small batches stay in the CPU's cache; large ones save a GPU its launches.
        self.batch_size = min(batch_size, 32) if device.type == "cpu" else max(batch_size, 256)

    @torch.no_grad()
    def outputs(self, function: Predict, name: str, chosen: np.ndarray | None = None) -> Tensor:
        images = self.on_device[name]
        indices = torch.arange(len(images)) if chosen is None else torch.tensor(chosen)
        batches = indices.to(images.pixels.device, non_blocking=True).split(self.batch_size)
        return torch.cat([function(images.images(batch)) for batch in batches])

    def count(self, predict: Predict, name: str, chosen: np.ndarray | None = None) -> Counts:
        images, at = self.sets[name], slice(None) if chosen is None else chosen
        categories, conditions = images.categories[at], images.conditions[at]
        scores = self.outputs(predict, name, chosen).cpu()  # one wait for the device
        if scores.shape != (len(categories), self.shape[0]):
            raise ValueError(
                f"predictions must be (images, {self.shape[0]} categories), not {tuple(scores.shape)}"
            )
        if scores.isnan().any() or not scores.amax(dim=1).isfinite().all():
            raise Diverged("the predictions are not finite")
        right = scores.argmax(dim=1).numpy() == categories
        return Counts(
            self._per_cell(categories, conditions), self._per_cell(categories[right], conditions[right])
        )

    def counts(self, predict: Predict) -> dict[str, Counts]:
        return {name: self.count(predict, name) for name in self.sets}

    def counts_and_si(
        self, features: Predict, classify: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[dict[str, Counts], float]:
        """In one pass. `classify` is given a batch's images, and their features."""
        activity = []

        def predict(images: Tensor) -> Tensor:
            activity.append(features(images))
            return classify(images, activity[-1])

        return self.counts(predict), self.si_score(torch.cat(activity))

    def curve_accuracies(self, predict: Predict) -> list[float]:
        """InD and OoD accuracy on the first images of each category."""
        accuracies = []
        for name, images in self.sets.items():
            each = max(1, CURVE_IMAGES // self.shape[0])
            rows = [np.flatnonzero(images.categories == row)[:each] for row in range(self.shape[0])]
            counts = self.count(predict, name, np.concatenate(rows))
            accuracies.append(accuracy(counts.correct, counts.total))
        return accuracies

    def si_score(self, features: Tensor) -> float:
        """`features` holds those of `ind`, then those of `ood`."""
        if not features.isfinite().all():
            raise Diverged("the features are not finite")
        categories = np.concatenate([images.categories for images in self.sets.values()])
        return si_score(
            features, categories, np.concatenate([images.conditions for images in self.sets.values()])
        )

    def _per_cell(self, categories: np.ndarray, conditions: np.ndarray) -> Grid:
        grid: np.ndarray = np.zeros(self.shape, np.int64)
        np.add.at(grid, (categories, conditions), 1)
        return grid.tolist()

"""Mahajan et al., "Compositional risk minimization", ICML 2025."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import oodbench


@oodbench.register("crm")
class CRM(oodbench.Method):
    """Scores a cell as a category plus a condition, and extrapolates the biases to the unseen cells."""

    shares = ("epochs", "bn_momentum")
    capturable = True

    def setup(self, context: oodbench.Context) -> None:
        train, cells = context.train, context.category_count * context.condition_count
        self.cells = train.categories * context.condition_count + train.conditions
        self.log_prior = (self.cells.bincount(minlength=cells) / len(train)).log()  # -inf where unseen
        self.condition_head = nn.Linear(context.feature_width, context.condition_count)
        self.bias = nn.Parameter(torch.zeros(cells))
        self.extrapolated = torch.zeros(cells)

    def scores(self, model: oodbench.Classifier, images: Tensor) -> Tensor:
        """Minus the energy of each cell."""
        features = model.features(images)
        return (model.classify(features)[:, :, None] + self.condition_head(features)[:, None]).flatten(1)

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        logits = self.scores(model, batch.images) + self.log_prior - self.bias
        return F.cross_entropy(logits, self.cells[batch.indices])

    @torch.no_grad()
    def finish(self, model: oodbench.Classifier) -> None:
        train, size = self.context.train, self.context.batch_size
        batches = (train.images(slice(at, at + size)) for at in range(0, len(train), size))
        scores = torch.cat([self.scores(model.eval(), images) for images in batches])
        evidence = (scores + self.log_prior - self.bias).logsumexp(1, keepdim=True)
        self.extrapolated = (scores - evidence).logsumexp(0) - math.log(len(train))

    def predict(self, model: oodbench.Classifier, images: Tensor) -> Tensor:
        """All cells are taken as equally likely, and the condition is summed out."""
        logits = self.scores(model, images) - self.extrapolated
        return logits.unflatten(1, (self.context.category_count, -1)).logsumexp(2)

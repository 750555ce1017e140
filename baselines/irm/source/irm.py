"""Arjovsky et al., "Invariant risk minimization", arXiv 1907.02893, in the form IRMv1."""

import torch
import torch.nn.functional as F
from torch import Tensor

import oodbench


@oodbench.register("irm")
class IRM(oodbench.Method):
    """Penalises a classifier that some condition would rather scale up or down."""

    weight: float = oodbench.tunable(10.0, grid=(1.0, 10.0, 100.0, 1e3, 1e4), minimum=1)
    warm_up: float = oodbench.tunable(0.5, minimum=0, maximum=1)  # the share of the steps at weight 1

    shares = ("bn_momentum",)
    capturable = True

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        logits = model(batch.images)
        members = F.one_hot(batch.conditions, self.context.condition_count).T
        counts = members.sum(1)
        losses = F.cross_entropy(logits, batch.categories, reduction="none")
        risk = ((members * losses).sum(1) / counts.clamp(min=1)).sum() / (counts > 0).sum()

        # Each image's derivative of its loss by a factor on the logits, at 1.
        errors = logits.softmax(1) - F.one_hot(batch.categories, logits.shape[1])
        slopes = members * (errors * logits).sum(1)
        # The paper's unbiased square multiplies the slopes of different images. This takes all such pairs.
        squares = (slopes.sum(1).square() - slopes.square().sum(1)) / (counts * (counts - 1)).clamp(min=1)
        penalty = squares.sum() / (counts > 1).sum().clamp(min=1)

        weight = torch.where(batch.progress < self.warm_up, 1.0, self.weight)
        return risk / weight + penalty  # divided by the weight, so that gradients do not jump with it

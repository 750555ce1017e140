"""Khosla et al., "Supervised contrastive learning", NeurIPS 2020.

The paper trains on two augmented views, and fits the classifier afterwards. The protocol has no augmentation
and one training, so here the loss is added to the cross-entropy.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import oodbench


@oodbench.register("supervised_contrastive")
class SupervisedContrastive(oodbench.Method):
    """Draws a batch's images of one category together, and pushes the others away."""

    weight: float = oodbench.tunable(1.0, grid=(0.1, 1.0, 10.0), minimum=0)
    temperature: float = oodbench.tunable(0.1, above=0)

    shares = ("epochs", "bn_momentum")
    capturable = True

    def setup(self, context: oodbench.Context) -> None:
        width = context.feature_width
        self.projection = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 128))

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        features = model.features(batch.images)
        with torch.autocast(features.device.type, enabled=False):
            contrast = contrastive_loss(self.projection(features), batch.categories, self.temperature)
        return F.cross_entropy(model.classify(features), batch.categories) + self.weight * contrast


def contrastive_loss(embeddings: Tensor, categories: Tensor, temperature: float) -> Tensor:
    """The paper's L_out, averaged over the images that have another of their category."""
    unit = F.normalize(embeddings, dim=1)
    similarities = unit @ unit.T / temperature
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    surprises = similarities.masked_fill(itself, -torch.inf).logsumexp(1, keepdim=True) - similarities
    positives = (categories[:, None] == categories) & ~itself
    losses = (positives * surprises).sum(1) / positives.sum(1).clamp(min=1)
    return losses.sum() / positives.any(1).sum().clamp(min=1)

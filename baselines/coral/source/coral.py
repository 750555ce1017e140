"""Sun and Saenko, "Deep CORAL: correlation alignment for deep domain adaptation", ECCV Workshops 2016."""

import torch
import torch.nn.functional as F
from torch import Tensor

import oodbench


@oodbench.register("coral")
class Coral(oodbench.Method):
    """Makes the covariance of the features alike in all conditions."""

    weight: float = oodbench.tunable(1.0, grid=(0.1, 1.0, 10.0), minimum=0)

    shares = ("epochs", "bn_momentum")
    capturable = True

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        features = model.features(batch.images)
        members = F.one_hot(batch.conditions, self.context.condition_count).T.to(features.dtype)
        with torch.autocast(features.device.type, enabled=False):
            penalty = covariance_gap(features, members)
        return F.cross_entropy(model.classify(features), batch.categories) + self.weight * penalty


def covariance_gap(features: Tensor, members: Tensor) -> Tensor:
    """|C - C'|^2 / 4d^2, averaged over the pairs of conditions that have two images or more."""
    counts = members.sum(1)
    means = members @ features / counts.clamp(min=1)[:, None]
    centred = members[:, :, None] * (features - means[:, None])
    covariances = (centred.mT @ centred).flatten(1) / (counts - 1).clamp(min=1)[:, None]
    usable = counts > 1
    # The mean squared distance within pairs is twice the unbiased variance.
    spread = (covariances - covariances.sum(0) / usable.sum().clamp(min=1)).square().mean(1)
    return 2 * (usable * spread).sum() / (usable.sum() - 1).clamp(min=1) / 4

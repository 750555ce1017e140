"""Zhang et al., "mixup: beyond empirical risk minimization", ICLR 2018."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import oodbench


@oodbench.register("mixup")
class Mixup(oodbench.Method):
    """Trains on blends of two images, against the same blend of their labels."""

    alpha: float = oodbench.tunable(0.4, grid=(0.2, 0.4, 1.0), above=0)

    shares = ("epochs", "bn_momentum")
    capturable = True

    def setup(self, context: oodbench.Context) -> None:
        self.blends = torch.ones(len(context.train))

    def batches(self, epoch: int) -> Iterable[Tensor | Sequence[int]]:
        self.blends.copy_(torch.tensor(np.random.beta(self.alpha, self.alpha, len(self.blends))))
        return super().batches(epoch)

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        # One blend serves a batch. Batches are shuffled, so an image's neighbour is a random partner.
        blend = self.blends[batch.indices][0]
        logits = model(blend * batch.images + (1 - blend) * batch.images.roll(1, 0))
        own, partners = (F.cross_entropy(logits, batch.categories.roll(by)) for by in (0, 1))
        return blend * own + (1 - blend) * partners

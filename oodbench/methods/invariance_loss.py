from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

import oodbench
from oodbench.methods.base import Method
from oodbench.methods.context import Batch, Context
from oodbench.models.classifier import Classifier


@oodbench.register("invariance_loss")
class InvarianceLoss(Method):
    """Pulls each image's features towards those of a random partner of its category."""

    lam: float = oodbench.preset("lam", minimum=0)
    redraw_every: int = oodbench.preset("redraw_every", minimum=1)
    # Over few steps at a high learning rate, the gradient through inference-mode BN outruns the running
    # statistics, until all of the partner's features are zero. So `quick` uses batch statistics.
    partner_in_inference_mode: bool = oodbench.preset("partner_in_inference_mode")

    shares = ("epochs", "bn_momentum")
    shares_unless = {"bn_momentum": "partner_in_inference_mode"}  # that mode reads the running statistics
    capturable = True
    passes_per_step = 2

    def setup(self, context: Context) -> None:
        self.partners = torch.arange(len(context.train))

    def batches(self, epoch: int) -> Iterable[Tensor | Sequence[int]]:
        if epoch % self.redraw_every == 0:
            categories = self.context.train.categories.cpu()
            shuffled = torch.randperm(len(categories), generator=self.context.generator)
            partners = torch.empty_like(shuffled)
            partners[categories.argsort(stable=True)] = shuffled[categories[shuffled].argsort(stable=True)]
            self.partners.copy_(partners)  # in place, since a captured step holds this tensor
        return super().batches(epoch)

    def loss(self, model: Classifier, batch: Batch) -> Tensor:
        # This pass comes first: it changes the running statistics that the other one's gradient depends on.
        features = model.features(batch.images)
        in_inference_mode = self.partner_in_inference_mode
        with model.batchnorm_in_inference_mode() if in_inference_mode else model.batchnorm_without_updates():
            partner_features = model.features(self.context.train.images(self.partners[batch.indices]))
        distance = torch.linalg.vector_norm(features - partner_features, dim=1).mean()
        return F.cross_entropy(model.classify(features), batch.categories) + self.lam * distance

"""Sagawa et al., "Distributionally robust neural networks for group shifts", ICLR 2020."""

import torch
import torch.nn.functional as F
from torch import Tensor

import oodbench


@oodbench.register("group_dro")
class GroupDRO(oodbench.Method):
    """Weights each seen cell by how large its losses have been."""

    eta: float = oodbench.tunable(0.01, grid=(0.01, 0.1), minimum=0)
    weight_decay: float = oodbench.tunable(0.0, grid=(0.0, 1.0))  # its authors need a strong one
    # Strong weight decay shrinks the activations faster than running statistics at momentum 0.99 follow.
    bn_momentum: float = oodbench.tunable(0.9, grid=(0.99, 0.9))

    shares = ("epochs", "bn_momentum")
    capturable = True

    def setup(self, context: oodbench.Context) -> None:
        cells = context.train.categories * context.condition_count + context.train.conditions
        self.membership = F.one_hot(cells.unique(return_inverse=True)[1]).to(torch.get_default_dtype())
        self.log_weights = torch.zeros(self.membership.shape[1])

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        losses = F.cross_entropy(model(batch.images), batch.categories, reduction="none")
        members = self.membership[batch.indices]
        # A cell that is not in the batch has a loss of zero, which leaves its log weight alone.
        cell_losses = (members * losses[:, None]).sum(0) / members.sum(0).clamp(min=1)
        self.log_weights += self.eta * cell_losses.detach()
        return (self.log_weights.softmax(0) * cell_losses).sum()

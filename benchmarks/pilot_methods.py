"""The methods of `pilot_protocol.py`: the baseline and the invariance loss, with a seed."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

import oodbench
from oodbench.methods.invariance_loss import InvarianceLoss
from oodbench.models.sakai_resnet import glorot


@oodbench.register("pilot_baseline")
class PilotBaseline(oodbench.Method):
    """The baseline, with the initial weights and the batch order drawn again on one fixed split."""

    lr: float = 1e-2
    seed: int = 0
    warm_up: float = 0.05

    shares = ("bn_momentum",)
    capturable = True

    def setup(self, context: oodbench.Context) -> None:
        torch.manual_seed(self.seed)
        context.model.apply(glorot)
        super().setup(context)

    def batches(self, epoch: int) -> Iterable[Tensor | Sequence[int]]:
        return super().batches(epoch + 10_000 * self.seed)

    def schedule(self, progress: float) -> float:
        return min(1.0, (progress + 0.001) / self.warm_up, (1 - progress) / (1 - self.warm_up))


@oodbench.register("pilot_invariance")
class PilotInvariance(PilotBaseline, InvarianceLoss):
    """The invariance loss, with the seed of `PilotBaseline`."""

    shares = ("bn_momentum",)
    capturable = True

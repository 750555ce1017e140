"""In training, a condition tells which categories are possible, and a network learns to use that.

The margin hands that knowledge to the classifier for free, so that the network gains little by learning it.
The alignment then removes from every block what still differs between the cells of one category.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import oodbench

MEMORY = 0.9  # the share of the running cell means that a step keeps


@oodbench.register("cell_alignment")
class CellAlignment(oodbench.Method):
    """Gives a condition's seen categories a head start, and aligns each block's means across conditions."""

    epochs: int = oodbench.preset("late_epochs")
    align: float = oodbench.tunable(4.5, minimum=0)
    margin: float = oodbench.tunable(4.0, minimum=0)
    weight_decay: float = 0.05

    shares = ("bn_momentum",)
    capturable = True

    def setup(self, context: oodbench.Context) -> None:
        train, dtype = context.train, torch.get_default_dtype()
        cells, index = (train.categories * context.condition_count + train.conditions).unique(
            return_inverse=True
        )
        categories, conditions = cells // context.condition_count, cells % context.condition_count
        self.seen = torch.zeros(context.condition_count, context.category_count, device=context.device)
        self.seen[conditions, categories] = 1
        self.membership = F.one_hot(index).to(dtype)  # (images, seen cells)
        kin = (categories[:, None] == categories).to(dtype)
        self.centring = torch.eye(len(cells), device=context.device) - kin / kin.sum(1, keepdim=True)

        with torch.no_grad(), block_means(context.model) as layers:
            layers.append(context.model.eval().features(train.images(slice(2))))
        context.model.train()
        self.layer_mean = torch.block_diag(*(torch.ones(len(each.T), 1) / len(each.T) for each in layers))
        self.sums, self.counts = torch.zeros(len(cells), len(self.layer_mean)), torch.zeros(len(cells), 1)

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        with block_means(model) as layers:
            layers.append(model.features(batch.images))
        logits = model.classify(layers[-1]) + self.margin * self.seen[batch.conditions]
        with torch.autocast(logits.device.type, enabled=False):
            spread = self.spread(torch.cat(layers, 1), self.membership[batch.indices])
        return F.cross_entropy(logits, batch.categories) + self.align * spread

    def spread(self, activity: Tensor, members: Tensor) -> Tensor:
        """How far cell means lie from their category's: a root mean square, averaged over the layers.

        A batch has one or two images of a cell, so the offsets come from running means. Each image's
        projection on its cell's offset then has the gradient of that distance.
        """
        standard = F.batch_norm(activity, None, None, training=True, eps=1e-6)  # so shrinking gains nothing
        with torch.no_grad():
            self.sums.mul_(MEMORY).add_(members.T @ standard)
            self.counts.mul_(MEMORY).add_(members.sum(0)[:, None])
            offsets = self.centring @ (self.sums / (self.counts + 1e-3))
            lengths = (offsets.square().mean(0) @ self.layer_mean + 1e-4).sqrt()
        return ((standard * (members @ offsets)).mean(0) @ self.layer_mean / lengths).mean()

    def finish(self, model: oodbench.Classifier) -> None:
        self.context.recompute_batchnorm()


@contextmanager
def block_means(model: oodbench.Classifier) -> Iterator[list[Tensor]]:
    """Collects the spatial mean of each map that a member of an `nn.Sequential` gives."""
    means: list[Tensor] = []

    def collect(block: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4:
            means.append(output.permute(0, 2, 3, 1).mean((1, 2), dtype=torch.get_default_dtype()))

    with ExitStack() as hooks:
        for stage in model.modules():
            for block in stage if isinstance(stage, nn.Sequential) else ():
                hooks.enter_context(block.register_forward_hook(collect))
        yield means

"""Izmailov et al., "Averaging weights leads to wider optima and better generalization", UAI 2018."""

import torch

import oodbench


@oodbench.register("weight_averaging")
class WeightAveraging(oodbench.Method):
    """Takes the mean weights of the last steps, and then recomputes BN's statistics."""

    start: float = oodbench.tunable(0.75, grid=(0.5, 0.75, 0.9), minimum=0, maximum=1)  # a share of the steps

    shares = ("bn_momentum",)
    capturable = True

    def setup(self, context: oodbench.Context) -> None:
        self.mean, self.count = flat_weights(context.model), torch.zeros(())

    def after_step(self, model: oodbench.Classifier, batch: oodbench.Batch) -> None:
        self.count += batch.progress >= self.start
        self.mean.lerp_(flat_weights(model), 1 / self.count.clamp(min=1))  # until the start, a plain copy

    def finish(self, model: oodbench.Classifier) -> None:
        weights = list(model.parameters())
        for weight, mean in zip(weights, self.mean.split([each.numel() for each in weights]), strict=True):
            weight.detach().copy_(mean.view(weight.shape))
        self.context.recompute_batchnorm()


def flat_weights(model: oodbench.Classifier) -> torch.Tensor:
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])

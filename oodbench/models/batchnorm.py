"""Running statistics of batch normalisation. Momentum is the share of the old average that stays."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def batchnorm_layers(module: nn.Module) -> list[_BatchNorm]:
    return [
        layer for layer in module.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats
    ]


def set_momentum(layers: Sequence[_BatchNorm], momentum: float) -> None:
    for layer in layers:
        layer.momentum = 1 - momentum  # PyTorch's is the share of the new batch


class MomentumGrid:
    """Running statistics for several momenta at once, so that one training serves them all.

    The layers keep only the latest batch's statistics, and each pass is blended into one row per momentum.
    """

    def __init__(self, layers: Sequence[_BatchNorm], momenta: Sequence[float]) -> None:
        set_momentum(layers, 0.0)
        self.buffers: list[Tensor] = [
            buffer
            for layer in layers
            for buffer in (layer.running_mean, layer.running_var)
            if buffer is not None
        ]
        self.rows = {momentum: torch.cat(self.buffers) for momentum in momenta}

    def blend(self) -> None:
        latest = torch.cat(self.buffers)
        for momentum, row in self.rows.items():
            row.lerp_(latest, 1 - momentum)

    def apply(self, momentum: float) -> None:
        """Give the layers one momentum's statistics, for evaluation."""
        parts = self.rows[momentum].split([len(buffer) for buffer in self.buffers])
        for buffer, part in zip(self.buffers, parts, strict=True):
            buffer.copy_(part)

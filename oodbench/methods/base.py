"""The class that every training method extends."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oodbench.methods.context import Batch, Context
from oodbench.models.classifier import Classifier
from oodbench.protocol.settings import preset, tunable


class Method:
    """A loss, and optional hooks. The runner owns the loop, the data, the precision and the checkpoints.

    Class attributes that hold a number, a boolean or a text are settings. Whatever the hooks keep on `self`
    is checkpointed. Modules made in `setup` join the main optimiser, unless one on `self` holds them.
    """

    lr: float = preset("lr", above=0)
    weight_decay: float = tunable(0.0, minimum=0)  # read by the default `optimizer` alone
    epochs: int = preset("epochs", minimum=1)
    bn_momentum: float = preset("bn_momentum", minimum=0, below=1)  # TensorFlow's convention

    # `shares` and `capturable` are promises about code, which a subclass that adds code must repeat.
    shares: ClassVar[Sequence[str]] = ()  # "epochs", "bn_momentum": one training serves all their values
    shares_unless: ClassVar[Mapping[str, str]] = {}  # an item of `shares`: the setting that suspends it
    capturable: ClassVar[bool] = False  # a step can be replayed as a CUDA graph

    needs_batchnorm: ClassVar[bool] = False
    passes_per_step: ClassVar[float] = 1  # through the network; only for the time estimate

    context: Context

    def setup(self, context: Context) -> None:
        """Make the method's modules, optimisers and other state."""

    def batches(self, epoch: int) -> Iterable[Tensor | Sequence[int]]:
        """An epoch's batches, as indices into the training set. All are taken before its first step."""
        return self.context.shuffled_batches(epoch)

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Adam, with decoupled weight decay on matrices and kernels, but not on biases or BN parameters."""
        if not self.weight_decay:
            return torch.optim.Adam(parameters, lr=self.lr, eps=1e-7, fused=True)
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in parameters if parameter.ndim > 1]},
            {"params": [parameter for parameter in parameters if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, lr=self.lr, eps=1e-7, weight_decay=self.weight_decay, fused=True)

    def schedule(self, progress: float) -> float:
        """The factor on the main optimiser's rate, for `progress` from 0 to 1. Default: the protocol's."""
        return self.context.compute_rate_factor(progress)

    def loss(self, model: Classifier, batch: Batch) -> Tensor:
        return F.cross_entropy(model(batch.images), batch.categories)

    def after_step(self, model: Classifier, batch: Batch) -> None:
        """Runs after each step of the main optimiser."""

    def finish(self, model: Classifier) -> None:
        """Runs once before scoring. The training set is `self.context.train`."""

    def predict(self, model: Classifier, images: Tensor) -> Tensor:
        """(N, categories) scores. Each row must depend on its own image alone."""
        return model(images)

"""The model that a method is handed: any timm network's features, and a linear classifier on them."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oodbench.models.batchnorm import batchnorm_layers
from oodbench.models.sakai_resnet import SakaiResNet, glorot
from oodbench.models.small_maps import speed_up_small_maps
from oodbench.models.spec import ModelSpec, family_width


class Classifier(nn.Module):
    """Takes images of (N, channels, height, width) in [0, 1]. `model(x)` is `classify(features(x))`."""

    mean: Tensor | None
    std: Tensor | None

    def __init__(self, spec: ModelSpec, categories: int, load_weights: bool = True) -> None:
        super().__init__()
        height, width, channels = spec.image_shape
        self.padding = spec.padding
        # Pretrained weights see grey images as three equal channels, under their own normalisation.
        mean, std = _normalisation(spec)
        self.register_buffer("mean", mean)
        self.register_buffer("std", std)
        self.network = create_network(
            spec.name,
            pretrained=spec.pretrained and load_weights,
            channels=channels if mean is None else max(channels, mean.shape[1]),
            size=(height + spec.padding[0], width + spec.padding[1]),
        )
        speed_up_small_maps(self.network)
        with torch.no_grad():
            features = self.eval().features(torch.zeros(2, channels, height, width))
        if features.ndim != 2:
            raise ValueError(
                f"with num_classes=0 it must return (images, features), not {tuple(features.shape)}"
            )
        self.feature_width = features.shape[1]
        self.head = nn.Linear(self.feature_width, categories).apply(glorot)
        self.train()

    def features(self, images: Tensor) -> Tensor:
        if any(self.padding):
            images = F.pad(images, (0, self.padding[1], 0, self.padding[0]))
        if self.mean is not None and self.std is not None:
            images = (images - self.mean) / self.std
        return _full_precision(self.network(images))

    def classify(self, features: Tensor) -> Tensor:
        return _full_precision(self.head(features))

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))

    def batchnorm_in_inference_mode(self) -> AbstractContextManager[None]:
        """Inside, BN uses its running statistics and leaves them alone. Run any training-mode pass first."""
        return self._clear_batchnorm_flag("training")

    def batchnorm_without_updates(self) -> AbstractContextManager[None]:
        """Inside, BN in training mode uses the batch's statistics, and leaves its running ones alone."""
        return self._clear_batchnorm_flag("track_running_stats")

    @contextmanager
    def _clear_batchnorm_flag(self, flag: str) -> Iterator[None]:
        layers = [layer for layer in batchnorm_layers(self) if layer.training]
        for layer in layers:
            setattr(layer, flag, False)
        try:
            yield
        finally:
            for layer in layers:
                setattr(layer, flag, True)

    @torch.no_grad()
    def recompute_batchnorm(self, batches: Iterable[Tensor]) -> None:
        """Replace BN's running statistics by their mean over batches of images, at the present weights."""
        layers = batchnorm_layers(self)
        momenta, modes = [layer.momentum for layer in layers], [module.training for module in self.modules()]
        self.eval()
        count = 0
        for images in batches if layers else ():
            count += len(images)
            for layer in layers:
                layer.training, layer.momentum = True, len(images) / count
            self.features(images)
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
        for module, mode in zip(self.modules(), modes, strict=True):
            module.training = mode


def create_network(name: str, pretrained: bool, channels: int, size: tuple[int, int] | None) -> nn.Module:
    """A network without its classifier. timm takes seconds to import, so the protocols' own does without."""
    if (width := family_width(name)) and not pretrained:
        return SakaiResNet(width, channels, num_classes=0)
    from oodbench.models import zoo

    return zoo.create(name, pretrained, channels, size)


def _normalisation(spec: ModelSpec) -> tuple[Tensor, Tensor] | tuple[None, None]:
    if not spec.pretrained:
        return None, None
    from oodbench.models import zoo

    config = zoo.pretrained_config(spec.name)
    return torch.tensor(config.mean).view(1, -1, 1, 1), torch.tensor(config.std).view(1, -1, 1, 1)


def _full_precision(values: Tensor) -> Tensor:
    """Losses are computed in at least float32, whatever the network ran in."""
    return values.to(torch.promote_types(values.dtype, torch.float32))

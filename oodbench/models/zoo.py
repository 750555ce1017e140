"""timm's registry is the model registry. Importing this adds the authors' network to it."""

from typing import Any

import timm
from torch import nn

from oodbench.models.sakai_resnet import SakaiResNet
from oodbench.models.spec import FAMILY, family_width
from oodbench.snapshots import Snapshot


def create(name: str, pretrained: bool, channels: int, size: tuple[int, int] | None) -> nn.Module:
    """Without its classifier, and built for `size` if it is of a kind that takes only one."""
    if width := family_width(name):
        register_width(width)
    img_size = size if pretrained_config(name).fixed_input_size else None
    return timm.create_model(name, pretrained=pretrained, in_chans=channels, num_classes=0, img_size=img_size)


def pretrained_config(name: str) -> timm.models.PretrainedCfg:
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def register_shipped(name: str, code: Snapshot) -> None:
    """In a worker, make a user's model known to timm again."""
    entrypoint = code.load()
    if not timm.is_model(name):
        timm.models.register_model(entrypoint)


def register_width(width: int) -> None:
    """Make `sakai_resnet_w<width>` known to timm."""

    def entrypoint(
        pretrained: bool = False, in_chans: int = 3, num_classes: int = 1000, **_: Any
    ) -> nn.Module:
        if pretrained:
            raise RuntimeError(f"{FAMILY}{width} has no pretrained weights")
        return SakaiResNet(width, in_chans, num_classes)

    entrypoint.__name__ = f"{FAMILY}{width}"
    if not timm.is_model(entrypoint.__name__):
        timm.models.register_model(entrypoint)


for _width in (8, 16, 32, 64):
    register_width(_width)

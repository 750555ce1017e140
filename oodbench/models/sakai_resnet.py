"""The network in the code of Sakai et al.: a ResNet-18 whose blocks all have stride 1, with a dense head."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from oodbench.models.spec import BLOCK_WIDTHS

BN: dict[str, Any] = {"eps": 1e-3, "momentum": 0.01}  # TensorFlow's defaults


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, inputs, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(inputs, **BN)
        self.conv2 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs, **BN)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, bias=False) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu_()
        return self.bn2(self.conv2(y)).add_(self.shortcut(x)).relu_()


class SakaiResNet(nn.Module):
    def __init__(self, width: int = 64, in_chans: int = 3, num_classes: int = 1000) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, *BLOCK_WIDTHS)]
        self.num_features = max(128, widths[-1])
        self.stem = nn.Conv2d(in_chans, width, 3, padding=1, bias=False)
        self.stem_bn = nn.BatchNorm2d(width, **BN)
        self.blocks = nn.Sequential(*map(Block, widths, widths[1:]))
        self.dense = nn.Linear(widths[-1], self.num_features, bias=False)
        self.dense_bn = nn.BatchNorm1d(self.num_features, **BN)
        self.head = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()
        self.apply(glorot)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem_bn(self.stem(x)).relu_()
        # TensorFlow's "same" padding: both sides of an odd length, only the far side of an even one.
        x = F.max_pool2d(x, 3, stride=2, padding=(x.shape[2] % 2, x.shape[3] % 2), ceil_mode=True)
        # A mean over this view keeps the gradient channels-last, which adaptive pooling does not.
        x = self.blocks(x).permute(0, 2, 3, 1).mean(dim=(1, 2))
        return self.head(self.dense_bn(self.dense(x)).relu_())


def glorot(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d | nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)

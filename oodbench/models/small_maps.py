"""Convolutions on maps of 2 x 2 or less, as one matrix product.

An ImageNet network shrinks a small image to such maps in its widest layers. There most of a 3 x 3 kernel
multiplies padding, and the CPU's convolution kernels have too few positions to run well.
"""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MAX_POSITIONS = 4


class SmallMapConv2d(nn.Conv2d):
    """Has the weights of, and computes the same function as, the `nn.Conv2d` that it replaces."""

    def forward(self, x: Tensor) -> Tensor:
        is_small = x.ndim == 4 and x.shape[2] * x.shape[3] <= MAX_POSITIONS
        if not is_small or x.is_cuda or not self._is_plain():
            return super().forward(x)
        (rows, row_taps), (columns, column_taps) = self._taps(x, 0), self._taps(x, 1)
        if min(rows, columns) < 1:
            return super().forward(x)
        weight = self.weight.permute(0, 2, 3, 1).flatten(1, 2).unbind(1)  # by tap: (outputs, inputs)
        zero = weight[0].new_zeros(()).expand_as(weight[0])
        blocks = [
            [
                zero if None in (i, j) else weight[i * self.kernel_size[1] + j]
                for i, j in product(down, across)
            ]
            for down, across in product(row_taps, column_taps)
        ]
        matrix = torch.cat([torch.cat(row, dim=1) for row in blocks])
        bias = None if self.bias is None else self.bias.repeat(rows * columns)
        y = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix, bias)
        return y.view(len(x), rows, columns, -1).permute(0, 3, 1, 2)

    def _is_plain(self) -> bool:
        """Asked at each pass, since a method may change the layer."""
        return (
            (self.groups, self.dilation, self.padding_mode) == (1, (1, 1), "zeros")
            and self.weight.shape[2:] == self.kernel_size
            and all(isinstance(each, tuple) and len(each) == 2 for each in (self.stride, self.padding))
        )

    def _taps(self, x: Tensor, axis: int) -> tuple[int, list[list]]:
        """Along one axis: the output's length, and the kernel tap that joins each output to each input."""
        length, kernel, stride, padding = (
            x.shape[2 + axis],
            self.kernel_size[axis],
            self.stride[axis],
            int(self.padding[axis]),
        )
        outputs = (length + 2 * padding - kernel) // stride + 1
        offsets = [[at + padding - out * stride for at in range(length)] for out in range(outputs)]
        return outputs, [[tap if 0 <= tap < kernel else None for tap in row] for row in offsets]


def speed_up_small_maps(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.kernel_size != (1, 1):
            layer.__class__ = SmallMapConv2d

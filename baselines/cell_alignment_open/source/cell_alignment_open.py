"""Cell alignment with mirrored images, which imitate other orientations. So it is in the open ranking."""

import torch
from torch import Tensor

import oodbench


@oodbench.register("cell_alignment_open")
class OpenCellAlignment(oodbench.load_method("cell_alignment")):  # type: ignore[misc]
    """Cell alignment, with half of the training images mirrored."""

    mirror: bool = True

    shares = ("bn_momentum",)
    capturable = True

    def loss(self, model: oodbench.Classifier, batch: oodbench.Batch) -> Tensor:
        if self.mirror:
            is_mirrored = torch.rand(len(batch), 1, 1, 1, device=batch.images.device) < 0.5
            images = torch.where(is_mirrored, batch.images.flip(3), batch.images)
            batch.images = images.contiguous(memory_format=torch.channels_last)
        return super().loss(model, batch)

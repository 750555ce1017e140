"""What the runner hands to a method: training data, and nothing of the test sets."""

from dataclasses import dataclass

import torch
from torch import Tensor

from oodbench.data.splits import ImageSet
from oodbench.models.classifier import Classifier
from oodbench.protocol.hashing import seed
from oodbench.protocol.protocols import Protocol, batch_sizes

_NO_LENGTH = "a method that has 'epochs' in `shares` must not depend on the length of the training"


@dataclass
class Batch:
    images: Tensor  # (N, channels, height, width), floats in [0, 1]
    categories: Tensor  # (N,), from 0
    conditions: Tensor
    indices: Tensor  # into the training set
    _progress: Tensor | None

    @property
    def progress(self) -> Tensor:
        """How much of the training is done, as a scalar from 0 to 1."""
        if self._progress is None:
            raise RuntimeError(_NO_LENGTH)
        return self._progress

    def __len__(self) -> int:
        return len(self.indices)


class DeviceImages:
    """A set that lives on the device, its images as uint8."""

    def __init__(self, source: ImageSet, device: torch.device) -> None:
        self.pixels = torch.tensor(source.load(), device=device)  # (N, height, width, channels)
        self.categories = torch.tensor(source.categories, device=device)
        self.conditions = torch.tensor(source.conditions, device=device)

    def __len__(self) -> int:
        return len(self.pixels)

    def images(self, indices: Tensor | slice) -> Tensor:
        """(N, channels, height, width) in [0, 1], channels-last in memory."""
        return self.pixels[indices].permute(0, 3, 1, 2) / 255


@dataclass(eq=False)
class Context:
    """Given to `Method.setup`, and kept as `self.context`."""

    train: DeviceImages
    model: Classifier
    category_count: int
    condition_count: int
    batch_size: int
    generator: torch.Generator  # the method's own, on the CPU
    device: torch.device
    trial: int
    _protocol: Protocol
    _seed_names: tuple[int | str, ...]
    _epochs: int | None
    _progress: Tensor | None

    @property
    def feature_width(self) -> int:
        return self.model.feature_width

    @property
    def steps(self) -> int:
        """The steps of the whole training, with the default batches."""
        if self._epochs is None:
            raise RuntimeError(_NO_LENGTH)
        return self._epochs * len(batch_sizes(len(self.train), self.batch_size))

    def compute_rate_factor(self, progress: float) -> float:
        """The protocol's factor on the learning rate, for `progress` from 0 to 1."""
        return self._protocol.compute_rate_factor(progress)

    def batch(self, indices: Tensor) -> Batch:
        train = self.train
        labels = train.categories[indices], train.conditions[indices]
        return Batch(train.images(indices), *labels, indices, self._progress)

    def shuffled_batches(self, epoch: int) -> list[Tensor]:
        """The default batches of an epoch. All methods get the same ones on one split."""
        generator = torch.Generator().manual_seed(seed("batches", *self._seed_names, epoch))
        order = torch.randperm(len(self.train), generator=generator)
        return list(order.split(batch_sizes(len(order), self.batch_size)))

    def recompute_batchnorm(self) -> None:
        """Replace the model's running BN statistics by those of the training set, at the present weights."""
        self.model.recompute_batchnorm(map(self.train.images, self.shuffled_batches(-1)))

"""What planning needs to know of a model. No torch."""

import re
from dataclasses import dataclass

from oodbench.errors import UsageError
from oodbench.protocol.protocols import ModelKind
from oodbench.snapshots import Snapshot

FAMILY = "sakai_resnet_w"
BLOCK_WIDTHS = (1, 1, 1, 2, 2, 4, 4, 8)  # each block's output, in multiples of the stem's width
MAX_WIDTH = 512


@dataclass(frozen=True)
class ModelSpec:
    name: str
    pretrained: bool
    image_shape: tuple[int, int, int]
    has_batchnorm: bool
    multiply_adds: float  # per image, for the time estimate
    digest: str
    padding: tuple[int, int] = (0, 0)  # black rows and columns added to fill the model's last patches
    code: Snapshot | None = None  # of a model that a user registered

    @property
    def kind(self) -> ModelKind:
        return "pretrained" if self.pretrained else "sakai_resnet" if family_width(self.name) else "other"


def family_width(name: str) -> int | None:
    """The width in a name such as `sakai_resnet_w8`."""
    match = re.fullmatch(FAMILY + r"(0|[1-9]\d*)", name)
    if match and not 1 <= int(match[1]) <= MAX_WIDTH:
        raise UsageError(f"the width of {name} is out of range: it must be from 1 to {MAX_WIDTH}.")
    return int(match[1]) if match else None

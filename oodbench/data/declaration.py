"""What a dataset made from raw files declares, and where a user's copy of those files is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from oodbench.data.dataset import Sizes
from oodbench.data.pools import DEFAULT_SHARES, Shares

Labels = tuple[str, str, str]  # category, condition, group (empty for none)
# From a file's name: its labels, False for a file that the set knows but does not use, None for a stranger.
Labeller = Callable[[str], Labels | Literal[False] | None]


@dataclass(frozen=True)
class Plan:
    """A dataset under one protocol."""

    image_size: int
    sizes: Sizes
    array_size: int = 1024  # arrays up to this size are kept as they are


QUICK_PLAN = Plan(32, Sizes(1800, 1080, 1080, train_is_limit=True), array_size=48)
OWN_PAPER_PLAN = Plan(64, Sizes(18000, 8000, 8000, train_is_limit=True))


@dataclass(frozen=True)
class OfficialArchive:
    """An archive that oodbench downloads by itself."""

    url: str
    checksum: str
    name_pattern: str  # selects a copy of it among the archives in a directory


@dataclass(frozen=True)
class Declaration:
    """The defaults describe a user's own set."""

    name: str
    paper: Plan = OWN_PAPER_PLAN
    levels: Mapping[str, int] = field(default_factory=dict)
    shares: Shares = DEFAULT_SHARES
    grouped_by: str = "the given group"
    grid: tuple[int, int] | None = None  # that a published set must have
    images_per_cell: int | None = None  # that it is expected to have
    labeller: Labeller | None = None  # where we know its layout
    example: str = ""  # a file name that `labeller` accepts
    trimmed: bool = False  # so large that only as many images as the splits can use are decoded
    takes_goods: bool = False
    folder: str = ""  # below $OODBENCH_DATA
    download: str = ""  # what the user has to fetch
    archive: OfficialArchive | None = None
    square_side: int | None = None  # an image is its central square, reduced by a whole factor to this side

    def plan(self, protocol: str) -> Plan:
        return self.paper if protocol == "paper" else QUICK_PLAN


class Origin(msgspec.Struct, frozen=True):
    """Where the raw files are, and how to find their labels."""

    path: str  # absolute; empty for a function that was registered from Python
    pattern: str | None = None
    columns: dict[str, str] = {}
    bins: str | None = None
    goods: tuple[str, ...] = ()

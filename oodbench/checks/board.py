"""A leaderboard to guard: a folder with one sub-folder per method, as `oodbench submit` writes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Board:
    """Put one in a test file, and pytest collects its checks. Paths are relative to that file.

    `methods` names files to check in place of the copies in the folder, and `page` a leaderboard.md that must
    be what the records generate.
    """

    folder: str | Path
    methods: Sequence[str | Path] = ()
    page: str | Path | None = None

"""What every source turns into before any image is decoded: labelled entries and a way to read them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from oodbench.data.images import Raw, Shape


class Entry(msgspec.Struct, array_like=True, gc=False):
    id: str
    category: str
    condition: str
    group: str  # empty where the image is its own group
    place: int  # what the source needs to find the image again
    pool: int = -1  # set only where it is fixed before decoding

    @property
    def labels(self) -> tuple[str, str, str]:
        return self.category, self.condition, self.group


@dataclass
class Listing:
    entries: list[Entry]
    read: Callable[[list[int]], Iterator["Raw"]]  # the images at some places, asked for in rising order
    files: Callable[[list[int]], list[str]]  # the files on disk that hold them
    watched: list[str] = field(default_factory=list)  # other paths whose change may change the entries
    notes: list[str] = field(default_factory=list)
    shape: "Shape | None" = None  # of arrays, whose images all have one
    square_side: int | None = None  # see `Declaration.square_side`
    ready_split: bool = False  # then an entry's pool is its set: train, ind or ood


def clean(text: str) -> str:
    """A name in one spelling: macOS decomposes accents, and a file's name need not be valid Unicode."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def common_folder(paths: Sequence[str]) -> str:
    """The leading folders that all paths share. Ids leave them out, so that moving a set changes nothing."""
    # What the first and the last in order share, all between them share.
    first, last = (path.split("/")[:-1] for path in (min(paths, default=""), max(paths, default="")))
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(f"{folder}/" for folder, _ in shared)


def in_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Distinct labels as people sort them: -10 before 2.5, and obj2 before obj10."""

    def key(label: str) -> tuple[float, list[str], str]:
        number = re.match(r"[-+]?\d+(\.\d+)?", label)
        parts = [
            part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", label.casefold())
        ]
        return float(number[0]) if number else float("inf"), parts, label

    return tuple(sorted(set(labels), key=key))


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few of a list, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return clean(", ".join(names[:most])) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

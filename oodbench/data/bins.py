"""A numeric condition, such as an angle, as a few ranges."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from oodbench.data.limits import MAX_CELLS
from oodbench.data.listing import Entry
from oodbench.errors import UsageError


def bin_conditions(entries: Sequence[Entry], bins: str) -> None:
    """`bins` is a count of equal ranges between the extreme values, or the ranges' edges.

    A range holds its lower edge, and the last one its upper edge too.
    """
    examples = {entry.condition: entry.id for entry in reversed(entries)}
    values = {text: _number(text) for text in examples}
    for text, value in values.items():
        if not math.isfinite(value):
            raise UsageError(
                f"--bins needs numbers written like 22.5, but the condition of {examples[text]} is {text!r}. "
                "Correct it, or leave --bins out."
            )
    edges = _edges(bins, min(values.values()), max(values.values()))
    names = [f"{low:.12g} to {high:.12g}" for low, high in pairwise(edges)]
    binned = {}
    for text, value in values.items():
        if not edges[0] <= value <= edges[-1]:
            raise UsageError(
                f"the condition of {examples[text]} is {text}, outside --bins {bins}. Widen them."
            )
        binned[text] = names[min(bisect_right(edges, value), len(names)) - 1]
    for entry in entries:
        entry.condition = binned[entry.condition]


def _number(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)  # Python reads 1_5 as 15
    except ValueError:
        return math.nan


def _edges(bins: str, lowest: float, highest: float) -> list[float]:
    if bins.strip().isdecimal() and 2 <= int(bins) <= MAX_CELLS:
        if lowest == highest:
            raise UsageError(f"every condition is {lowest:g}, so there is nothing to bin. Check the labels.")
        width = (highest - lowest) / int(bins)
        # Round inner edges to a thousandth of a range or finer: names stay short, and say what was done.
        digits = 3 - math.floor(math.log10(width))
        return [lowest, *(round(lowest + step * width, digits) for step in range(1, int(bins))), highest]
    edges = [_number(part) for part in bins.split(",")]
    if len(edges) < 3 or not all(-math.inf < low < high < math.inf for low, high in pairwise(edges)):
        raise UsageError(
            f"--bins {bins} cannot be read. Give a count of 2 or more, or rising edges such as 0,90,180."
        )
    return edges

"""Which cells a trial sees. Each category gets an order of conditions; a diversity of k sees the first k."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oodbench.protocol.hashing import shuffled

Orders = list[list[int]]
ATTEMPTS = 16  # draws tried on a grid with holes


def condition_orders(
    categories: Sequence[str], conditions: Sequence[str], usable: NDArray[np.bool_], trial: int
) -> Orders:
    if usable.all():
        return _cyclic(categories, conditions, trial)
    best = None
    floor = (connecting_diversity(*usable.shape), 0)
    for attempt in range(ATTEMPTS):
        orders = _around_holes(categories, conditions, usable, f"{trial}/{attempt}")
        flaws = _flaws(orders, usable)
        if best is None or flaws < best[0]:
            best = flaws, orders
        if flaws <= floor:
            break
    assert best is not None
    return best[1]


def connecting_diversity(rows: int, columns: int) -> int:
    """The least k at which the seen cells can connect a grid: that takes rows + columns - 1 cells."""
    return max(2, -(-(columns - 1) // rows) + 1)


def default_levels(usable: NDArray[np.bool_]) -> dict[str, int]:
    """Up to three: from the least diversity that connects the grid to the most that leaves a cell unseen."""
    rows, columns = usable.shape
    high = int(usable.sum(axis=1).max()) - 1
    low = min(connecting_diversity(rows, columns), high)
    counts = sorted({low, min(max((high + 1) // 2, low + 1), high), high})
    names = ("low", "medium", "high") if len(counts) == 3 else ("medium", "high")
    return dict(zip(names, counts, strict=False))


def _cyclic(categories: Sequence[str], conditions: Sequence[str], trial: int) -> Orders:
    """A cyclic square with shuffled rows and columns. Evenly spaced starts keep any other shape balanced."""
    columns = shuffled(conditions, "conditions", trial)
    orders: Orders = [[] for _ in categories]
    for place, row in enumerate(shuffled(categories, "categories", trial)):
        start = place * len(columns) // len(categories)
        orders[row] = columns[start:] + columns[:start]
    return orders


def _around_holes(
    categories: Sequence[str], conditions: Sequence[str], usable: NDArray[np.bool_], draw: str
) -> Orders:
    """One diversity at a time, give each category one more condition, keeping the conditions' use level."""
    rows = shuffled(categories, "categories", draw)
    left = [
        [column for column in shuffled(conditions, "conditions", draw, name) if usable[row, column]]
        for row, name in enumerate(categories)
    ]
    orders: Orders = [[] for _ in categories]
    use = [0] * len(conditions)
    while any(left):
        holders: list[list[int]] = [[] for _ in conditions]
        for row in rows:
            if left[row]:
                _place(row, left, holders, use)
        for column, held in enumerate(holders):
            for row in held:
                orders[row].append(column)
                left[row].remove(column)
    return orders


def _place(row: int, left: Orders, holders: list[list[int]], use: list[int]) -> None:
    """Give `row` a condition, moving other rows so that the least used one within reach gains."""
    reached: dict[int, tuple[int, int | None]] = dict.fromkeys(left[row], (row, None))
    queue, least = list(reached), min(use)
    for column in queue:
        if use[column] == least:
            break
        for holder in holders[column]:
            fresh = [other for other in left[holder] if other not in reached]
            reached.update(dict.fromkeys(fresh, (holder, column)))
            queue += fresh
    target: int | None = min(reached, key=use.__getitem__)
    assert target is not None
    use[target] += 1
    while target is not None:
        mover, source = reached[target]
        holders[target].append(mover)
        if source is not None:
            holders[source].remove(mover)
        target = source


def _flaws(orders: Orders, usable: NDArray[np.bool_]) -> tuple[int, int]:
    """The diversity from which the seen cells are connected, and how unevenly conditions are used."""
    seen = np.zeros_like(usable)
    connected_from, unevenness = usable.shape[1] + 1, 0
    for k in range(1, max(map(len, orders)) + 1):
        for row, order in enumerate(orders):
            seen[row, order[:k]] = True
        unevenness += max(0, int(np.ptp(seen.sum(axis=0))) - 1)
        if k < connected_from and _connected(seen, usable):
            connected_from = k
    return connected_from, unevenness


def _connected(seen: NDArray[np.bool_], usable: NDArray[np.bool_]) -> bool:
    columns = seen[seen.any(axis=1).argmax()]
    while not np.array_equal(grown := seen[seen[:, columns].any(axis=1)].any(axis=0), columns):
        columns = grown
    return np.array_equal(columns, usable.any(axis=0))

"""Groups go into the train, tune and test pools once, for all trials."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oodbench.data.dataset import Indices
from oodbench.protocol.hashing import shuffled

Shares = tuple[float, float, float]
DEFAULT_SHARES: Shares = (0.6, 0.15, 0.25)


def assign_pools(
    groups: NDArray[np.str_], category: Indices, condition: Indices, shares: Shares = DEFAULT_SHARES
) -> NDArray[np.int8]:
    """Each image's pool. Only the names of the groups and the cells that they cover count.

    Groups are shared out within strata, so that every cell reaches every pool where it can: those confined
    to one cell by cell, those confined to one category by category, and the rest together.
    """
    names, first, group = np.unique(groups, return_index=True, return_inverse=True)
    one_category = _constant_within(group, first, category)
    one_cell = one_category & _constant_within(group, first, condition)
    rows = np.where(one_category, category[first], np.int64(-1)).tolist()
    columns = np.where(one_cell, condition[first], np.int64(-1)).tolist()
    strata = defaultdict(list)
    for index in shuffled(names.tolist(), "pool"):
        strata[rows[index], columns[index]].append(index)
    pool = np.empty(len(names), np.int8)
    for members in strata.values():
        pool[members] = np.repeat(np.arange(len(shares)), _apportion(len(members), shares))
    return pool[group]


def _constant_within(group: Indices, first: Indices, label: Indices) -> NDArray[np.bool_]:
    return np.bincount(group, weights=label != label[first][group]) == 0


def _apportion(count: int, shares: Sequence[float]) -> list[int]:
    """`count` groups in three parts. From three groups on, no part is empty."""
    if count < 3:
        return [1, 0, count - 1]
    tune, test = (max(1, int(count * share / sum(shares) + 0.5)) for share in shares[1:])
    test = min(test, count - tune - 1)
    return [count - tune - test, tune, test]

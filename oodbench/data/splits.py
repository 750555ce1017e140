"""A trial's `train`, `ind` and `ood` sets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from oodbench.data.cells import condition_orders, default_levels
from oodbench.data.dataset import TEST, TRAIN, TUNE, Dataset, Indices, Pixels
from oodbench.errors import UsageError, unknown
from oodbench.protocol.hashing import digest, rank, shuffled
from oodbench.protocol.protocols import TUNING_TRIAL

SETS = ("train", "ind", "ood")
GIVEN = "given"  # the only diversity of a ready split


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Some of a dataset's images. In a drawn set, any prefix is balanced over categories and cells."""

    pixels: Pixels
    indices: Indices
    categories: NDArray[np.int64]
    conditions: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.indices)

    def load(self) -> NDArray[np.uint8]:
        """(N, height, width, channels)."""
        return self.pixels[self.indices]


@dataclass(frozen=True, eq=False)
class Split:
    diversity: str
    trial: int
    categories: tuple[str, ...]
    conditions: tuple[str, ...]
    seen: NDArray[np.bool_]  # (categories, conditions)
    train: ImageSet
    ind: ImageSet
    ood: ImageSet
    digests: dict[str, str]  # of each set's ids and labels, in order
    notes: tuple[str, ...]

    @property
    def sets(self) -> dict[str, ImageSet]:
        return {name: getattr(self, name) for name in SETS}

    @property
    def cells(self) -> list[tuple[str, str]]:
        return sorted(
            (self.categories[row], self.conditions[column]) for row, column in np.argwhere(self.seen)
        )

    @cached_property
    def digest(self) -> str:
        return split_digest(self.cells, self.digests.values())


def split_digest(cells: list[tuple[str, str]], set_digests: Iterable[str]) -> str:
    return digest(cells, dict(zip(SETS, set_digests, strict=True)))


def levels_of(dataset: Dataset) -> dict[str, int]:
    """The dataset's named diversities, as conditions seen per category."""
    if dataset.ready_split is not None:
        return {GIVEN: 0}
    if dataset.usable.sum(axis=1).max() < 2 or dataset.usable.any(axis=1).sum() < 2:
        raise UsageError(
            f"{dataset.name} has too few images: it needs two categories, and one of them in two conditions, "
            "with at least three images (from three different groups) in each cell. Add images, or merge "
            "conditions."
        )
    return dict(dataset.levels) or default_levels(dataset.usable)


def resolve_diversity(dataset: Dataset, diversity: str | int | None) -> tuple[str, int]:
    """A diversity's name and its number of seen conditions. A number takes its level's name, if any."""
    levels = levels_of(dataset)
    if diversity is None:
        diversity = "medium" if "medium" in levels else next(iter(levels))
    text = str(diversity).strip()
    if text in levels:
        return text, levels[text]
    if not text.isdecimal() or dataset.ready_split is not None:
        raise unknown(f"diversity of {dataset.name}", text, levels)
    k, most = int(text), int(dataset.usable.sum(axis=1).max()) - 1
    if not 1 <= k <= most:
        raise UsageError(f"diversity {k} is out of range: {dataset.name} allows 1 to {most} seen conditions.")
    return next((name for name, count in levels.items() if count == k), str(k)), k


def make_split(dataset: Dataset, diversity: str | int | None, trial: int) -> Split:
    name, k = resolve_diversity(dataset, diversity)
    if trial < 0:
        raise UsageError(f"trial {trial} is out of range: 0 is for tuning, and reported trials count from 1.")
    seen = np.zeros(dataset.usable.shape, bool)
    if dataset.ready_split is None:
        orders = condition_orders(dataset.categories, dataset.conditions, dataset.usable, trial)
        for row, order in enumerate(orders):
            seen[row, order[:k]] = True
        chosen = _draw_sets(dataset, orders, k, trial)
    elif trial == TUNING_TRIAL:
        raise UsageError(
            f"{dataset.name} is a ready split with no tune pool, so it cannot be tuned on in trial 0. "
            "Give values with --set."
        )
    else:
        chosen = dataset.ready_split
        seen[dataset.category[chosen[0]], dataset.condition[chosen[0]]] = True
    train, ind, ood = (
        ImageSet(
            dataset.pixels, at, dataset.category[at].astype(np.int64), dataset.condition[at].astype(np.int64)
        )
        for at in chosen
    )
    digests = {part: digest(describe_images(dataset, at)) for part, at in zip(SETS, chosen, strict=True)}
    untested = np.setdiff1d(train.categories, ood.categories)
    notes = tuple(
        f"category {dataset.categories[row]} has no unseen cell at diversity {name}: OoD accuracy omits it"
        for row in untested
    )
    return Split(name, trial, dataset.categories, dataset.conditions, seen, train, ind, ood, digests, notes)


def describe_images(dataset: Dataset, indices: Indices) -> list[dict[str, str]]:
    columns = (dataset.ids, dataset.groups, dataset.category, dataset.condition)
    return [
        {
            "id": name,
            "group": group,
            "category": dataset.categories[row],
            "condition": dataset.conditions[column],
        }
        for name, group, row, column in zip(*(values[indices].tolist() for values in columns), strict=True)
    ]


def train_size(dataset: Dataset) -> int:
    """The size of `train`, which is the same in every trial and at every diversity."""
    if not dataset.sizes.train_is_limit:
        return dataset.sizes.train
    lowest = min(levels_of(dataset).values())
    rows = [counts[usable] for counts, usable in zip(dataset.counts[TRAIN], dataset.usable, strict=True)]
    assured = [int(np.sort(counts)[:lowest].sum()) for counts in rows if len(counts)]
    return len(assured) * max(1, min(*assured, dataset.sizes.train // len(assured)))


def _draw_sets(
    dataset: Dataset, orders: list[list[int]], k: int, trial: int
) -> tuple[Indices, Indices, Indices]:
    seen, unseen = [order[:k] for order in orders], [order[k:] for order in orders]
    held_out = TUNE if trial == TUNING_TRIAL else TEST
    size = train_size(dataset)
    present = sum(map(bool, orders))
    if min(size, dataset.sizes.ind, dataset.sizes.ood) < present:
        raise UsageError(
            f"each set of {dataset.name} needs at least one image per category: {present} or more."
        )
    train = _draw_set(dataset, TRAIN, seen, size, trial)
    if len(train) < size:
        counts = np.bincount(dataset.category[train], minlength=len(orders))
        row = min((row for row, order in enumerate(orders) if order), key=counts.__getitem__)
        raise UsageError(
            f"{dataset.name} has too few images for a training set of {size} at diversity {k}: category "
            f"{dataset.categories[row]} has {counts[row]} in its seen cells. Lower --train-size to "
            f"{counts[row] * present}, or raise the diversity."
        )
    ind = _draw_set(dataset, held_out, seen, dataset.sizes.ind, trial)
    return train, ind, _draw_set(dataset, held_out, unseen, dataset.sizes.ood, trial)


def _draw_set(dataset: Dataset, pool: int, cells: list[list[int]], size: int, trial: int) -> Indices:
    """Up to `size` images of a pool, spread evenly over the categories and over each one's `cells`."""
    rows = [row for row in shuffled(dataset.categories, "categories", trial) if cells[row]]
    in_pool = np.flatnonzero(dataset.pool == pool)
    by_category = in_pool[np.argsort(dataset.category[in_pool], kind="stable")]
    members = np.split(by_category, np.cumsum(dataset.counts[pool].sum(axis=1)))
    drawn = []
    for row, share in zip(rows, _even_shares(size, [size] * len(rows)), strict=True):
        quotas = _even_shares(share, dataset.counts[pool, row, cells[row]].tolist())
        candidates = members[row][np.isin(dataset.condition[members[row]], cells[row])]
        drawn.append(_draw_images(dataset, candidates, dict(zip(cells[row], quotas, strict=True)), trial))
    return np.array([index for index in chain(*zip_longest(*drawn)) if index is not None], np.int64)


def _even_shares(total: int, capacities: Sequence[int]) -> list[int]:
    """Shares of `total` that are as even as the capacities allow."""
    shares = [0] * len(capacities)
    for done, place in enumerate(sorted(range(len(capacities)), key=capacities.__getitem__)):
        shares[place] = min(capacities[place], total // (len(capacities) - done))
        total -= shares[place]
    return shares


def _draw_images(dataset: Dataset, candidates: Indices, quotas: dict[int, int], trial: int) -> list[int]:
    """Go round one category's groups, taking an image from each, until every condition has its quota.

    The groups come in one order per trial. So every diversity trains on the same groups, as many as there
    can be, and `ind` and `ood` show the same objects.
    """
    stock: dict[str, dict[int, list[int]]] = {}
    columns = (candidates, dataset.groups[candidates], dataset.condition[candidates])
    for index, group, column in zip(*(values.tolist() for values in columns), strict=True):
        stock.setdefault(group, {}).setdefault(column, []).append(index)
    queue = [stock[group] for group in sorted(stock, key=lambda group: rank("groups", trial, group))]
    for cell in chain.from_iterable(cells.values() for cells in queue):
        if len(cell) > 1:
            cell.sort(key=lambda index: rank("images", trial, dataset.ids[index]))
    drawn, wanted = list[int](), sum(quotas.values())
    for cells in queue:
        if len(drawn) == wanted:
            break
        if open_cells := [column for column, quota in quotas.items() if quota and cells.get(column)]:
            column = max(open_cells, key=quotas.__getitem__)
            quotas[column] -= 1
            drawn.append(cells[column].pop())
            queue.append(cells)
    return drawn

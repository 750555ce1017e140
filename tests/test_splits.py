"""The five rules of docs/protocols.md, on generated grids and on the embedded sets."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import bmat, coo_array
from scipy.sparse.csgraph import connected_components

from oodbench.data.dataset import DataRequest, Dataset, Sizes
from oodbench.data.locks import Lock, lock_dataset
from oodbench.data.pools import assign_pools
from oodbench.data.registry import load_dataset
from oodbench.data.splits import levels_of, make_split
from oodbench.locations import bundled
from oodbench.results.store import read

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
sides, trials = st.integers(2, 7), st.integers(1, 50)


def grid(rows, columns, holes=(), shuffle=None):
    """Twenty objects per category, each seen once in every condition."""
    cells = [(row, item, column) for row in range(rows) for item in range(20) for column in range(columns)]
    cells = np.array([cell for cell in cells if (cell[0], cell[2]) not in holes])
    if shuffle is not None:
        cells = np.random.default_rng(shuffle).permutation(cells)
    groups = np.array([f"{row}-{item}" for row, item, _ in cells])
    return Dataset(
        name="grid",
        categories=tuple(f"category{row}" for row in range(rows)),
        conditions=tuple(f"condition{column}" for column in range(columns)),
        ids=np.array([f"{row}-{item}-{column}" for row, item, column in cells]),
        groups=groups,
        category=cells[:, 0],
        condition=cells[:, 2],
        pool=assign_pools(groups, cells[:, 0], cells[:, 2]),
        pixels=np.zeros((len(cells), 1, 1, 1), np.uint8),
        content="",
        sizes=Sizes(rows * 12, rows * 5, rows * 5),
    )


def every_diversity(dataset, trial):
    return [make_split(dataset, k, trial) for k in range(1, dataset.usable.sum(axis=1).max())]


def groups_of(dataset, *sets):
    return {group for images in sets for group in dataset.groups[images.indices]}


@seeded
@given(sides, sides, trials, trials)
def test_no_group_is_shared_by_training_tuning_and_test_in_any_trials(rows, columns, trial, other):
    dataset = grid(rows, columns)
    splits = every_diversity(dataset, trial) + every_diversity(dataset, other)
    tuning = every_diversity(dataset, 0)
    train = groups_of(dataset, *(split.train for split in splits + tuning))
    tune, test = (
        groups_of(dataset, *(s.ind for s in each), *(s.ood for s in each)) for each in (tuning, splits)
    )
    assert train and tune and test
    assert not (train & tune or train & test or tune & test)


@seeded
@given(sides, sides, trials)
def test_seen_cells_are_balanced_nested_and_connected(rows, columns, trial):
    below = np.zeros((rows, columns), bool)
    for k, split in enumerate(every_diversity(grid(rows, columns), trial), 1):
        assert split.seen.sum(axis=1).tolist() == [k] * rows
        assert np.ptp(split.seen.sum(axis=0)) <= (rows != columns)
        assert split.seen[below].all()
        below = split.seen
        if k >= 2 and rows * k >= rows + columns - 1:  # fewer cells cannot connect any grid
            edges = coo_array(split.seen)
            assert connected_components(bmat([[None, edges], [edges.T, None]]))[0] == 1


@seeded
@given(sides, sides, trials)
def test_training_is_even_over_the_seen_cells_with_the_same_groups_at_every_diversity(rows, columns, trial):
    dataset = grid(rows, columns)
    splits = every_diversity(dataset, trial)
    for split in splits:
        cells = Counter(zip(split.train.categories.tolist(), split.train.conditions.tolist(), strict=True))
        assert set(cells) == set(map(tuple, np.argwhere(split.seen).tolist()))
        assert max(cells.values()) - min(cells.values()) <= 1
        assert len(set(split.train.indices)) == len(split.train) == rows * 12
        assert groups_of(dataset, split.train) == groups_of(dataset, splits[0].train)


@seeded
@given(sides, sides, st.integers(0, 50))
def test_ind_and_ood_show_the_same_objects_in_seen_and_unseen_cells(rows, columns, trial):
    dataset = grid(rows, columns)
    for split in every_diversity(dataset, trial):
        assert split.seen[split.ind.categories, split.ind.conditions].all()
        assert not split.seen[split.ood.categories, split.ood.conditions].any()
        assert groups_of(dataset, split.ind) == groups_of(dataset, split.ood)


@seeded
@given(sides, sides, trials, st.integers(0, 999))
def test_the_order_of_the_images_changes_nothing(rows, columns, trial, shuffle):
    first, second = (make_split(grid(rows, columns, shuffle=each), 1, trial) for each in (None, shuffle))
    assert (first.cells, first.digests) == (second.cells, second.digests)


@seeded
@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 5)), max_size=4), trials)
def test_a_grid_with_holes_uses_only_cells_that_exist_and_names_the_untested(holes, trial):
    dataset = grid(5, 6, holes)
    below = np.zeros((5, 6), bool)
    for k, split in enumerate(every_diversity(dataset, trial), 1):
        existing = dataset.usable.sum(axis=1)
        assert not any(split.seen[hole] for hole in holes)
        assert split.seen.sum(axis=1).tolist() == np.minimum(existing, k).tolist()
        assert split.seen[below].all()
        below = split.seen
        assert [note.split()[1] for note in split.notes] == [
            f"category{row}" for row in np.flatnonzero(existing <= k)
        ]


def test_trials_draw_other_cells():
    dataset = grid(6, 6)
    assert len({str(make_split(dataset, 3, trial).cells) for trial in range(6)}) == 6


def test_a_training_set_that_cannot_be_filled_is_refused():
    with pytest.raises(ValueError, match="Lower --train-size to 36"):
        make_split(replace(grid(3, 3), sizes=Sizes(60, 9, 9)), 1, 1)


@pytest.mark.parametrize(
    ("name", "levels", "train"),
    [
        ("mnist-positions", [2, 4, 8], 1800),
        ("toys-orientations", [2, 3, 5], 1200),
        ("toys-illuminations", [2, 3, 4], 1000),
    ],
)
def test_an_embedded_set_trains_on_the_same_objects_at_its_three_levels(name, levels, train):
    dataset = load_dataset(DataRequest(name))
    assert levels_of(dataset) == dict(zip(("low", "medium", "high"), levels, strict=True))
    splits = [make_split(dataset, level, 1) for level in levels]
    for split in splits:
        assert len(split.train) == train
        assert groups_of(dataset, split.train) == groups_of(dataset, splits[0].train)
        assert not groups_of(dataset, split.train) & groups_of(dataset, split.ind, split.ood)


def test_a_digit_lies_in_the_cell_that_its_condition_names():
    split = make_split(load_dataset(DataRequest("mnist-positions")), "high", 1)
    ink = split.train.load().reshape(-1, 3, 14, 3, 14).any(axis=(2, 4))
    for cells, condition in zip(ink, split.train.conditions, strict=True):
        ((row, column),) = np.argwhere(cells)
        name = f"{('top', 'middle', 'bottom')[row]}-{('left', 'centre', 'right')[column]}"
        assert split.conditions[condition] == name


@pytest.mark.parametrize("name", ["mnist-positions", "toys-orientations", "toys-illuminations"])
def test_an_embedded_set_matches_its_lock(name):
    found = lock_dataset({"quick": load_dataset(DataRequest(name))})
    locked = read(bundled("datasets") / name / "lock.json", Lock)
    assert (found.orders, found.data["quick"]) == (locked.orders, locked.data["quick"])
    assert found.sets.items() <= locked.sets.items()


@pytest.mark.parametrize("name", ["toys-orientations", "toys-illuminations"])
def test_a_toys_hue_does_not_give_its_category_away(name):
    """A linear fit to the colour at the centre, where the toy is, with brightness divided out."""
    dataset = load_dataset(DataRequest(name))
    colour = dataset.pixels[:, 12:20, 12:20].mean(axis=(1, 2))
    colour /= colour.sum(axis=1, keepdims=True)
    train, count = dataset.pool == 0, len(dataset.categories)
    weights = np.linalg.lstsq(colour[train], np.eye(count)[dataset.category[train]])[0]
    assert np.mean((colour[~train] @ weights).argmax(axis=1) == dataset.category[~train]) < 1 / count + 0.05

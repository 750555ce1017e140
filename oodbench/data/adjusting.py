"""The options that apply to any dataset, and what its counts mean for its splits."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from oodbench.data.dataset import TEST, TRAIN, DataRequest, Dataset
from oodbench.data.limits import IMAGE_SIZES
from oodbench.data.listing import count, some
from oodbench.data.splits import levels_of
from oodbench.errors import UsageError
from oodbench.protocol.protocols import get_protocol

_LEVEL_NAMES = {1: ("medium",), 2: ("medium", "high"), 3: ("low", "medium", "high")}


def check_options(request: DataRequest) -> None:
    """What can be refused before any file is read."""
    get_protocol(request.protocol)
    if request.image_size is not None and request.image_size not in IMAGE_SIZES:
        raise UsageError(
            f"--image-size {request.image_size} is out of range: give {IMAGE_SIZES[0]} to {IMAGE_SIZES[-1]}."
        )
    for option, size in (("--train-size", request.train_size), ("--test-size", request.test_size)):
        if size is not None and size < 2:
            raise UsageError(f"{option} {size} is out of range: give at least one image per category.")
    if request.levels is not None:
        _parse_levels(request.levels)


def adjust(dataset: Dataset, request: DataRequest) -> Dataset:
    side = request.image_size
    if side is not None and dataset.image_shape[:2] != (side, side):
        from oodbench.data.images import ScaledPixels

        dataset = replace(dataset, pixels=ScaledPixels(dataset.pixels, side))
    if dataset.ready_split is not None:
        return _as_given(dataset, request)
    notes = _thin_cells(dataset)
    sizes, levels = dataset.sizes, dataset.levels
    if request.train_size is not None:
        sizes = replace(sizes, train=request.train_size, train_is_limit=False)
    if request.test_size is not None:
        sizes = replace(sizes, ind=request.test_size, ood=request.test_size)
    if request.levels is not None:
        levels = _parse_levels(request.levels)
    most = int(dataset.usable.sum(axis=1).max()) - 1
    if max(levels.values(), default=0) > most:
        raise UsageError(
            f"{dataset.name} cannot have a diversity of {max(levels.values())}: its usable cells allow 1 to "
            f"{most} seen conditions. Set lower --levels.{''.join(f' Note: {note}.' for note in notes)}"
        )
    sizes_are_promised = not dataset.sizes.train_is_limit or request.test_size is not None
    dataset = replace(dataset, sizes=sizes, levels=levels)
    if sizes_are_promised:
        notes += _shortfalls(dataset)
    return replace(dataset, notes=(*dataset.notes, *notes))


def _parse_levels(text: str) -> dict[str, int]:
    parts = [part.strip() for part in text.split(",")]
    counts = [int(part) for part in parts if part.isdecimal()]
    if len(counts) != len(parts) or len(counts) > 3 or any(a >= b for a, b in pairwise([0, *counts])):
        raise UsageError(f"--levels {text} cannot be read. Give up to three rising numbers, such as 2,3,5.")
    return dict(zip(_LEVEL_NAMES[len(counts)], counts, strict=True))


def _as_given(dataset: Dataset, request: DataRequest) -> Dataset:
    given = {"--train-size": request.train_size, "--test-size": request.test_size, "--levels": request.levels}
    if options := [option for option, value in given.items() if value is not None]:
        raise UsageError(f"{options[0]} does not apply to {dataset.name}: a ready split runs as it is.")
    train, ind, ood = dataset.counts > 0  # a ready split keeps its three sets in the three pools
    faults = {
        "OoD images in cells that are trained on": ood & train,
        "InD images in unseen cells": ind & ~train,
    }
    notes = [f"the ready split has {fault}: {_name(dataset, at)}" for fault, at in faults.items() if at.any()]
    return replace(dataset, notes=(*dataset.notes, *notes))


def _name(dataset: Dataset, cells: np.ndarray) -> str:
    totals = dataset.counts.sum(axis=0)
    return some(
        [
            f"{dataset.categories[row]}/{dataset.conditions[column]} ({count(totals[row, column], 'image')})"
            for row, column in np.argwhere(cells)
        ]
    )


def _thin_cells(dataset: Dataset) -> list[str]:
    """Notes on cells that no split can use. Raises if too few others remain."""
    thin = dataset.counts.any(axis=0) & ~dataset.usable
    notes = []
    if thin.any():
        unit = "groups, one in each pool" if dataset.grouped_by else "images"
        notes.append(
            f"left out {count(int(thin.sum()), 'cell')} with under three {unit}: {_name(dataset, thin)}"
        )
    if lost := [name for name, row in zip(dataset.categories, dataset.usable, strict=True) if not row.any()]:
        notes.append(f"no usable cell is left for {some(lost)}")
    try:
        levels_of(dataset)
    except UsageError as error:
        found = f"found categories {some(dataset.categories)} and conditions {some(dataset.conditions)}"
        raise UsageError("\n  ".join([str(error), found, *dataset.notes, *notes])) from None
    return notes


def _shortfalls(dataset: Dataset) -> list[str]:
    """The sets that the counts cannot fill in every trial."""
    seen, sizes = levels_of(dataset).values(), dataset.sizes
    rows = np.flatnonzero(dataset.usable.any(axis=1))
    needs = {
        "training": (TRAIN, min(seen), 0 if sizes.train_is_limit else sizes.train),
        "InD": (TEST, min(seen), sizes.ind),
        "OoD": (TEST, -max(seen), sizes.ood),  # all but that many cells
    }
    short = []
    for name, (pool, cells, size) in needs.items():
        fewest = [np.sort(dataset.counts[pool, row, dataset.usable[row]])[:cells].sum() for row in rows]
        if (assured := int(np.minimum(fewest, -(-size // len(rows))).sum())) < size:
            short.append(f"{assured:,} of {size:,} {name} images")
    return [f"at some diversities the counts assure only {' and '.join(short)}"] if short else []

"""Tier 1: a stored record is what the protocol, the data and the search say that it should be."""

import itertools
import math
from pathlib import Path

import msgspec
import numpy as np

from oodbench.checks.failure import CheckFailed, expect, mismatch
from oodbench.data.locks import Lock
from oodbench.data.splits import Split, split_digest
from oodbench.protocol.cases import Case
from oodbench.results.record import Record, scores_from_counts
from oodbench.results.store import checksum, read
from oodbench.results.tuning import Tuning, best_point
from oodbench.runner.scenarios import Scenario, Variant
from oodbench.runner.values import grids

_PLANNED = (
    "dataset",
    "diversity",
    "trial",
    "protocol",
    "protocol_version",
    "model",
    "pretrained",
    "image_shape",
    "batch_size",
    "sizes",
)


def check_scores(record: Record) -> None:
    """The scores follow from the per-cell counts, and nothing in the file was edited."""
    for name, counts in record.counts.items():
        for correct in filter(None, (counts.correct, counts.correct_recomputed)):
            if np.shape(correct) != np.shape(counts.total) or not np.all(
                np.clip(correct, 0, counts.total) == correct
            ):
                raise mismatch(
                    f"the counts of {name} are impossible", f"between 0 and {counts.total}", correct
                )
    for name, expected in msgspec.structs.asdict(scores_from_counts(record.counts, record.si_score)).items():
        found = getattr(record, name)
        if expected != found and (
            None in (expected, found) or not math.isclose(expected, found, abs_tol=1e-9)
        ):
            raise mismatch(f"{name} does not follow from the per-cell counts", expected, found)
    assert record.path is not None
    expect(
        f"{record.path} was edited: its checksum differs", record.checksum, checksum(record.path.read_bytes())
    )


def check_split(scenario: Scenario, trial: int) -> None:
    """The split that the code draws today keeps the test sets out of training."""
    split, dataset = scenario.split(trial), scenario.dataset
    for name, images in split.sets.items():
        stray = split.seen[images.categories, images.conditions] == (name == "ood")
        if stray.any():
            cell = (
                split.categories[images.categories[stray][0]],
                split.conditions[images.conditions[stray][0]],
            )
            kind = "a seen" if name == "ood" else "an OoD"
            raise mismatch(
                f"{kind} cell leaked into {name}", "no such image", f"{stray.sum()}, the first in {cell}"
            )
    groups = {name: set(dataset.groups[images.indices]) for name, images in split.sets.items()}
    expect("groups are in both training and test", 0, len(groups["train"] & (groups["ind"] | groups["ood"])))


def check_locked(record: Record, lock_file: Path) -> None:
    """The record was made on the locked images and split, as far as the lock holds them."""
    if not lock_file.is_file() or record.diversity not in (lock := read(lock_file, Lock)).levels:
        return
    cells, digests = lock.cells(record.diversity, record.trial), record.digests
    expect(f"the seen cells differ from {lock_file}", cells, record.cells)
    if locked := lock.sets.get(f"{record.protocol}/{record.diversity}/{record.trial}"):
        data, split = lock.data.get(record.protocol, digests["data"]), split_digest(cells, locked.split())
        expect(f"the images differ from {lock_file}", data, digests["data"])
        expect(f"train, ind and ood differ from {lock_file}", split, digests["split"])


def check_planned(record: Record, case: Case, split: Split) -> None:
    """The record is of the case that a run would train today."""
    for field in _PLANNED:
        expect(f"the record has another {field}", getattr(case, field), getattr(record, field))
    for name in ("data", "split"):
        expect(f"the record was made on another {name}", case.digests[name], record.digests[name])
    expect("the record has other seen cells", split.cells, record.cells)
    for name, counts in record.counts.items():
        total = np.zeros(split.seen.shape, int)
        np.add.at(total, (split.sets[name].categories, split.sets[name].conditions), 1)
        expect(f"the record counts other images in {name}", total.tolist(), counts.total)
    expect("the record's values are not the tuned ones", case.hyperparameters, record.hyperparameters)
    if record.values not in ("tuned", "defaults"):
        raise mismatch("the record's values were not tuned in this setting", "tuned", record.values)
    check_length(record)


def check_length(record: Record) -> None:
    epochs = record.curve[-1].epoch if record.curve else 0
    expect("the training has another number of epochs", record.hyperparameters["epochs"], epochs)


def check_search(tuning: Tuning | None, variant: Variant, scenario: Scenario, record: Record) -> None:
    """The whole grid was searched, and the record has the values of its best point."""
    grid = grids(variant, scenario)
    if not grid:
        return
    if tuning is None:
        raise CheckFailed("the search on trial 0 is missing from the entry's tuned/ folder")
    points = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    expect("the search is not of the method's grid", points, [point.values for point in tuning.points])
    check_best(tuning, record)


def check_best(tuning: Tuning, record: Record) -> None:
    expect("the search was made on other data", record.digests["data"], tuning.digests["data"])
    expect("the search has another protocol_version", record.protocol_version, tuning.protocol_version)
    expect("the search has another rule than the paper's", "ood", tuning.rule)
    best = best_point(tuning.points, tuning.rule)
    expect("the tuned values are not the best of the search", best and best.values, tuning.values)
    searched = tuning.values | tuning.others
    expect("the record's values are not those of the search", searched, record.hyperparameters)


def check_budget(variant: Variant, scenario: Scenario, steps: int) -> None:
    """A ranked entry may take late stopping's steps, and search the protocol's number of grid points."""
    points, protocol = math.prod(map(len, grids(variant, scenario).values())), scenario.protocol
    if points > protocol.max_grid_points:
        raise mismatch(
            f"{variant.label} has too many grid points", f"at most {protocol.max_grid_points}", points
        )
    if steps > (most := int(scenario.presets["late_epochs"][0]) * scenario.steps_per_epoch):
        raise mismatch(f"{variant.label} takes more steps than late stopping", f"at most {most}", steps)

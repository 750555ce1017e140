"""Which records come from one weight trajectory, and so are not independent evidence."""

from collections import defaultdict
from collections.abc import Sequence

from oodbench.results.record import Record


def group_by_trajectory(records: Sequence[Record]) -> list[list[int]]:
    """The indices of `records`, grouped by trajectory, in order of first occurrence.

    Training losses identify a trajectory. Unlike `Trained.trajectory`, they also match a method that trains
    separately to the same weights, as `precise_bn` does to the baseline's.
    """
    groups_by_split: dict[tuple[str, int], list[list[int]]] = defaultdict(list)
    for index, record in enumerate(records):
        groups = groups_by_split[record.digests["split"], record.trial]
        for group in groups:
            if any(_has_same_loss(record, records[member]) for member in group):
                group.append(index)
                break
        else:
            groups.append([index])
    return sorted(group for groups in groups_by_split.values() for group in groups)


def _has_same_loss(first: Record, second: Record) -> bool:
    """Compare at the last epoch that both curves have, since one training may be a prefix of the other."""
    losses = {point.epoch: point.loss for point in first.curve}
    matches = [losses[point.epoch] == point.loss for point in second.curve if point.epoch in losses]
    return bool(matches) and matches[-1]

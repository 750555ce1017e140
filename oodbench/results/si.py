"""The selectivity and invariance (SI) score of Madan et al."""

import math
from typing import Any

import numpy as np

from oodbench.errors import UsageError


def si_score(features: Any, categories: Any, conditions: Any) -> float:
    """A layer's score from 0 to 1: the mean over the best fifth of its neurons, rounded up to a whole one.

    `features` is (images, neurons), with one category and one condition per image; arrays, tensors and lists
    all do. Cells without an image are left out of every mean.
    """
    activity = _array(features).astype(np.float64)
    labels = _array(categories), _array(conditions)
    if activity.ndim != 2 or not activity.size or any(label.shape != activity.shape[:1] for label in labels):
        shapes = ", ".join(str(array.shape) for array in (activity, *labels))
        raise UsageError(f"si_score needs (images, neurons) features and two labels per image, not {shapes}.")
    if not np.isfinite(activity).all():
        raise UsageError("si_score needs finite features, but some are NaN or infinite.")
    row, column = (np.unique(label, return_inverse=True)[1] for label in labels)
    if not row.any():
        raise UsageError("si_score needs images of at least two categories.")

    cell = row * (column.max() + 1) + column
    order = np.argsort(cell, kind="stable")
    _, starts, counts = np.unique(cell[order], return_index=True, return_counts=True)
    # Measured from the least value, a constant neuron's means are exactly equal, whatever the counts.
    means = np.add.reduceat(activity[order] - activity.min(axis=0), starts) / counts[:, None]
    span = np.ptp(means, axis=0)
    alive = span > 1e-12 * np.ptp(activity, axis=0)
    scaled = (means[:, alive] - means[:, alive].min(axis=0)) / span[alive]  # (cells, neurons)

    cell_rows = row[order][starts]
    row_means = np.stack([scaled[cell_rows == each].mean(axis=0) for each in range(row.max() + 1)])
    preferred = cell_rows[:, None] == row_means.argmax(axis=0)
    p, q = scaled.mean(axis=0, where=preferred), scaled.mean(axis=0, where=~preferred)
    spread = scaled.max(axis=0, where=preferred, initial=0) - scaled.min(axis=0, where=preferred, initial=1)
    scores = np.zeros(len(alive))
    scores[alive] = np.sqrt(np.maximum((p - q) / (p + q), 0) * (1 - spread))
    return float(np.sort(scores)[-math.ceil(len(scores) / 5) :].mean())


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)

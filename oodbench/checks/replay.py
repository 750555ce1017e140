"""Tier 2: a miniature float64 run, which gives the same numbers on any machine until behaviour changes."""

import msgspec
import numpy as np

from oodbench.checks.failure import expect, mismatch
from oodbench.checks.miniature import complete, final_outputs, shrink, started
from oodbench.training.recipe import Recipe

TOLERANCE = 1e-6
MAX_EPOCHS = 100
KEPT_IMAGES = 3

Trace = dict[str, list[float]]


class Replay(msgspec.Struct, kw_only=True):
    format: int = 1
    traces: dict[str, Trace]  # by dataset


def trace(recipe: Recipe) -> Trace:
    """It runs for the real number of epochs, so that it also shows up a training that is cut short."""
    epochs = min(int(recipe.settings["epochs"]), MAX_EPOCHS)
    with started(shrink(recipe, epochs=epochs)) as training:
        sums: list[float] = []
        (outcome,) = complete(training, lambda: sums.append(training.learner.loss_sum.item())).values()
        scores = outcome.scores
        return {
            "losses, summed within each epoch": sums,
            "final outputs": final_outputs(training)[:KEPT_IMAGES].flatten().tolist(),
            "final outputs with BN recomputed": final_outputs(training, True)[:KEPT_IMAGES]
            .flatten()
            .tolist(),
            "InD accuracy, OoD accuracy and SI score": [
                scores.ind_accuracy,
                scores.ood_accuracy,
                scores.si_score or 0,
            ],
        }


def compare(stored: Trace, found: Trace) -> None:
    expect("the replay holds other quantities", list(stored), list(found))
    for name, values in stored.items():
        expect(f"the replay has another number of {name}", len(values), len(found[name]))
        if (wrong := np.flatnonzero(~np.isclose(found[name], values, rtol=TOLERANCE, atol=TOLERANCE))).size:
            at = wrong[0]
            raise mismatch(
                f"behaviour changed: the replay's {name} differ from number {at + 1} on",
                values[at],
                found[name][at],
            )

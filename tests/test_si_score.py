import numpy as np
import pytest
import torch

import oodbench


def score(*neurons):
    """Each neuron is a table of activity by category and condition, with one image per cell."""
    table = np.array(neurons, float)
    categories, conditions = np.indices(table.shape[1:]).reshape(2, -1)
    return oodbench.si_score(table.reshape(len(table), -1).T, categories, conditions)


@pytest.mark.parametrize(
    ("neuron", "expected"),
    [
        ([[1, 1], [0, 0]], 1),
        ([[1, 0], [1, 0]], 0),  # follows the condition alone
        ([[1, 0], [0, 0]], 0),  # selective, but not invariant
        ([[3, 3], [3, 3]], 0),
        # Scaled: [[1, 0.5], [0, 0.25]]. p = 0.75, q = 0.125, selectivity 5/7, invariance 1/2.
        ([[10, 6], [2, 4]], (5 / 14) ** 0.5),
        # Scaled: [[0, 0.2], [0.8, 1], [0.4, 0.2]]. p = 0.9, q = 0.2, selectivity 7/11, invariance 0.8.
        ([[-5, -3], [3, 5], [-1, -3]], (7 / 11 * 0.8) ** 0.5),
    ],
)
def test_a_neuron_worked_by_hand(neuron, expected):
    assert score(neuron) == pytest.approx(expected)


def test_a_layer_scores_the_mean_of_its_best_fifth():
    dead = [[0, 0], [0, 0]]
    assert score(*[dead] * 8, [[1, 1], [0, 0]], [[10, 6], [2, 4]]) == pytest.approx((1 + (5 / 14) ** 0.5) / 2)


def test_cells_count_by_their_means_whatever_their_sizes():
    features = torch.tensor([[8.0], [12], [10], [6], [2], [4]], requires_grad=True)
    found = oodbench.si_score(features, ["a", "a", "a", "a", "b", "b"], [0, 0, 0, 1, 0, 1])
    assert found == pytest.approx((5 / 14) ** 0.5)


def test_a_constant_neuron_scores_zero_despite_rounding():
    assert oodbench.si_score(np.full((8, 1), 0.1), [0] * 6 + [1] * 2, [0, 0, 0, 1, 1, 1, 0, 1]) == 0


@pytest.mark.parametrize(
    ("features", "categories", "cause"),
    [
        ([[1], [2]], [0], "two labels per image"),
        ([[np.nan], [2]], [0, 1], "finite"),
        ([[1], [2]], [0, 0], "two cat"),
    ],
)
def test_bad_input_is_refused(features, categories, cause):
    with pytest.raises(oodbench.UsageError, match=cause):
        oodbench.si_score(features, categories, [0, 1])

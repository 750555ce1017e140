"""The gain over plain training at the same cost."""

import csv
import io
import json
from pathlib import Path

import pytest

from oodbench.results.leaderboard import make_tables
from oodbench.results.render import leaderboard
from oodbench.results.sections import section_of

COLUMN = "Gain, same cost"


@pytest.fixture
def save_trials(store):
    """Saves three trials. Their accuracies differ by trial, so that only paired gains have no variance."""

    def save(method, accuracy, cost, **changes):
        return [
            store(method, trial, accuracy + trial, images_forwarded=round(1000 * cost), **changes)
            for trial in (1, 2, 3)
        ]

    return save


def get_cells(records, reference=()):
    (table,) = make_tables(records, reference)
    return dict(zip((key.label for key in table.rows), section_of(table, [COLUMN]).cells, strict=True))


def make_hand_set(record, **hyperparameters):
    return {
        "hyperparameters": record.hyperparameters | hyperparameters,
        "origins": record.origins | dict.fromkeys(hyperparameters, "set by hand"),
        "values": "set by hand",
    }


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (0.5, "+20.0 ± 0.0 (vs 2.0x)"),
        (1, "+20.0 ± 0.0"),
        (1.04, "+20.0 ± 0.0"),
        (1.2, "+12.0 ± 0.0 (vs 2.5x)"),
        (2, "+12.0 ± 0.0 (vs 1.5x)"),
        (3, "+12.0 ± 0.0"),
        (6, "+12.0 ± 0.0 (vs 0.5x)"),
    ],
)
def test_the_cheapest_plain_training_that_costs_as_much_is_selected(save_trials, cost, expected):
    records = save_trials("baseline", 50.0, 1) + save_trials("late_stopping", 58.0, 3)
    records += save_trials("late_stopping[lr=0.1]", 30.0, 3) + save_trials("mine", 70.0, cost)
    cells = get_cells(records)
    assert cells.pop("mine") == [expected]
    assert list(cells.values()) == [[""]] * 3


def test_a_long_method_is_never_compared_with_the_baseline(save_trials):
    records = save_trials("baseline", 50.0, 1) + save_trials("mine", 70.0, 2)
    other_split = save_trials("late_stopping", 58.0, 3, digests=records[0].digests | {"split": "other"})
    as_short_as_baseline = save_trials("late_stopping", 50.0, 1)
    for late_stopping in ([], other_split, as_short_as_baseline):
        assert get_cells(records + late_stopping)["mine"] == [""]


def test_hand_set_late_stopping_pairs_only_with_the_same_values(save_trials):
    records = save_trials("baseline", 50.0, 1) + save_trials("mine", 70.0, 3)
    hand_set = make_hand_set(records[0], lr=0.5)
    records += save_trials("late_stopping", 20.0, 3, **hand_set) + save_trials("mine", 25.0, 3, **hand_set)
    cells = get_cells(records)
    assert (cells["mine"], cells["mine (lr=0.5)"]) == ([""], ["+5.0 ± 0.0"])


def test_reference_rows_serve_a_users_rows_but_not_the_reverse(save_trials):
    records = save_trials("mine", 70.0, 3)
    reference = save_trials("late_stopping", 58.0, 3) + save_trials("theirs", 60.0, 3)
    assert get_cells(records, reference)["mine"] == ["+12.0 ± 0.0"]
    cells = get_cells(records + save_trials("late_stopping", 65.0, 3), reference)
    assert (cells["mine"], cells["theirs (reference)"]) == (["+5.0 ± 0.0"], ["+2.0 ± 0.0"])


def test_a_ranking_selects_the_plain_training_per_scenario(save_trials):
    for dataset, cost in (("a", 1), ("b", 2), ("c", 3)):
        save_trials("baseline", 50.0, 1, dataset=dataset)
        save_trials("mine", 70.0, cost, dataset=dataset)
        if dataset != "c":
            save_trials("late_stopping", 59.0, 3, dataset=dataset)
    row = json.loads(leaderboard(Path("results"), "json"))[0]
    assert (row["dataset"], row["method"], row["gain"], row["gain_same_cost"]) == ("all", "mine", 20, None)

    save_trials("late_stopping", 59.0, 3, dataset="c")
    row = json.loads(leaderboard(Path("results"), "json"))[0]
    assert (row["gain_same_cost"], row["plain_cost"]) == pytest.approx(((20 + 11 + 11) / 3, 7 / 3))
    assert (row["plain_cost_ratio_min"], row["plain_cost_ratio_max"]) == (1, 1.5)
    assert row["plain_methods"] == ["baseline", "late_stopping"]
    assert "+14.0 ± 0.0 (vs 1.0-1.5x)" in leaderboard(Path("results"), "md")
    assert r"+14.0 $\pm$ 0.0 (vs 1.0-1.5x)" in leaderboard(Path("results"), "latex")


def test_csv_columns_keep_their_public_order(save_trials):
    save_trials("baseline", 50.0, 1)
    expected = (
        "dataset,diversity,protocol,protocol_version,model,pretrained,image_shape,train_size,data_digest,"
        "method,values,hyperparameters,trials,ood_accuracy,ind_accuracy,degradation,gain,"
        "ood_accuracy_recomputed,si_score,cost,is_reference,is_open,tied_with_best,ood_accuracy_half_width,"
        "gain_half_width,description,author,reference,uses,gain_recomputed,gain_recomputed_half_width,"
        "gain_same_cost,gain_same_cost_half_width,plain_methods,plain_cost,plain_cost_ratio_min,"
        "plain_cost_ratio_max,ranking"
    )
    assert next(csv.reader(io.StringIO(leaderboard(Path("results"), "csv")))) == expected.split(",")

"""A board's named rankings, and records of an older protocol version."""

import json
from pathlib import Path

import pytest

import oodbench
from oodbench.locations import write_atomically
from oodbench.protocol.protocols import QUICK
from oodbench.results.entries import Entry, Required
from oodbench.results.render import leaderboard
from oodbench.results.report import page
from oodbench.results.sections import sections
from oodbench.results.standings import load_standings
from oodbench.results.store import encode

RESULTS = Path("results")
MAIN, PHOTOGRAPHS = ("a", "b"), ("x", "y")


@pytest.fixture
def save_scores(store):
    def save(method, accuracy, datasets, version=QUICK.version, **changes):
        fields = {"diversity": "low", "model": QUICK.model, "protocol_version": version} | changes
        return [
            store(method, trial, accuracy, dataset=dataset, **fields)
            for dataset in datasets
            for trial in range(1, 6)
        ]

    return save


def write_board(name="Photographs"):
    required = Required(
        settings=[(dataset, "low") for dataset in MAIN],
        methods=["baseline"],
        rankings={name: [(dataset, "low") for dataset in PHOTOGRAPHS]},
        notes={name: "Real objects.", "x": "Reduced copy."},
    )
    write_atomically(RESULTS / "board.json", encode(required))


def load_sections():
    shown = sections(load_standings(RESULTS, beside_reference=False))
    by_title = {section.title: section for section in shown}
    assert len(by_title) == len(shown), "two sections have the same title"
    return by_title


def get_scores(section):
    return [(row[0], row[section.columns.index("OoD")]) for row in section.cells]


def test_a_named_ranking_follows_the_main_one(save_scores):
    for method, main, photographs in (("baseline", 50.0, 30.0), ("mine", 60.0, 20.0), ("shift", 90.0, 80.0)):
        save_scores(method, main, MAIN)
        save_scores(method, photographs, PHOTOGRAPHS)
    save_scores("partial", 55.0, (*MAIN, "x"))
    save_scores("embedded_only", 52.0, MAIN)
    save_scores("baseline", 10.0, ["z"])
    entry = Entry(
        method="shift", description="", author="", reference="", uses=["changed-network"], settings=[]
    )
    write_atomically(RESULTS / "shift" / "entry.json", encode(entry))
    write_board()

    shown = load_sections()
    assert list(shown) == [
        "Ranking",
        "Open ranking",
        "Ranking: Photographs",
        "Open ranking: Photographs",
        "OoD accuracy by setting",
        "OoD accuracy by setting: Photographs",
        *(f"{dataset}, low diversity" for dataset in "abxyz"),
    ]
    ranking = shown["Ranking: Photographs"]
    assert get_scores(shown["Ranking"])[0] == ("mine", "60.0 ± 0.0")
    assert get_scores(ranking) == [("baseline", "30.0 ± 0.0"), ("mine", "20.0 ± 0.0")]
    assert get_scores(shown["Open ranking: Photographs"]) == [("shift (open)", "80.0 ± 0.0")]
    assert ranking.caption.endswith(
        "Real objects. Not ranked: partial, which has no record of y (low). "
        "Not ranked: embedded_only, which has no record of x (low), y (low)."
    )
    assert shown["OoD accuracy by setting: Photographs"].cells[1] == ["mine", "20.0", "20.0"]
    assert shown["x, low diversity"].caption.endswith("Reduced copy.")
    assert [title[0] for title, section in shown.items() if "Not part of" in section.caption] == ["z"]

    rows = [row for row in json.loads(leaderboard(RESULTS, "json")) if row["method"] == "mine"]
    assert [(row["dataset"], row["ranking"], row["gain"]) for row in rows[:3]] == [
        ("all", "all", 10),
        ("all:Photographs", "Photographs", -10),
        ("a", None, 10),
    ]
    html = page(load_standings(RESULTS), [])
    assert "<h3>Ranking: Photographs</h3>" in html
    assert "<button>Gain, same cost</button>" in html


def test_nobody_is_ranked_on_a_subset_of_a_named_ranking(save_scores):
    save_scores("baseline", 50.0, MAIN)
    write_board()
    assert "Ranking: Photographs" not in load_sections()
    save_scores("baseline", 50.0, ["x"])
    assert load_sections()["Ranking: Photographs"].cells == []
    assert "Not ranked: baseline, which has no record of y (low).\n\n## " in leaderboard(RESULTS)


def test_another_copy_of_a_dataset_does_not_unrank_the_other_methods(save_scores):
    record, *_ = save_scores("baseline", 50.0, MAIN + PHOTOGRAPHS)
    save_scores("mine", 60.0, MAIN + PHOTOGRAPHS)
    save_scores("other", 99.0, PHOTOGRAPHS, digests=record.digests | {"data": "0"})
    write_board()
    ranking = next(table for table in load_standings(RESULTS).rankings if table.ranking == "Photographs")
    assert [row.method for row in ranking.rows.values()] == ["mine", "baseline"]


def test_a_named_ranking_cannot_take_the_main_rankings_name(save_scores):
    save_scores("baseline", 50.0, MAIN)
    write_board("all")
    with pytest.raises(oodbench.UsageError, match="'all' in `rankings`"):
        load_standings(RESULTS)


def test_versions_have_separate_tables_and_rankings_in_a_results_directory(save_scores):
    save_scores("baseline", 50.0, MAIN)
    save_scores("baseline", 20.0, MAIN, version=1)
    save_scores("mine", 70.0, MAIN, version=1)
    shown = load_sections()
    for title in ("Ranking", "a, low diversity"):
        assert get_scores(shown[title]) == [("baseline", "50.0 ± 0.0")]
        assert shown[f"{title}, quick protocol v1"].cells[0][:4] == [
            "mine",
            "yes",
            "70.0 ± 0.0",
            "+50.0 ± 0.0",
        ]


def test_a_board_ranks_an_older_version_only_until_it_has_current_records(save_scores):
    save_scores("baseline", 20.0, MAIN + PHOTOGRAPHS, version=1)
    write_board()
    assert list(load_sections())[:2] == [
        "Ranking, quick protocol v1",
        "Ranking: Photographs, quick protocol v1",
    ]

    save_scores("baseline", 50.0, MAIN)
    save_scores("baseline", 10.0, PHOTOGRAPHS, model="resnet18")
    shown = load_sections()
    assert [title for title in shown if title.startswith("Ranking")] == ["Ranking"]
    assert get_scores(shown["Ranking"]) == [("baseline", "50.0 ± 0.0")]
    old_table = shown["a, low diversity, quick protocol v1"]
    assert get_scores(old_table) == [("baseline", "20.0 ± 0.0")]
    assert "Not part of the ranking." in old_table.caption

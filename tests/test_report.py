import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from small_runs import HOSTILE

from oodbench.results import analyses, figures
from oodbench.results.entries import Entry
from oodbench.results.record import Counts
from oodbench.results.standings import load_standings
from oodbench.results.store import encode

SCORES = {  # OoD accuracy and SI score at low, medium and high diversity
    "baseline": [(9.0, 0.30), (60.0, 0.50), (80.0, 0.70)],
    "three_together": [(25.0, 0.35), (55.0, 0.55), (85.0, 0.65)],
    "best_of_three": [(30.0, 0.40), (60.0, 0.60), (85.0, 0.80)],
}


@pytest.fixture
def tables(store):
    for method, scores in SCORES.items():
        for level, (ood, si) in zip(("low", "medium", "high"), scores, strict=True):
            store(
                method,
                1,
                ood,
                si_score=si,
                diversity=level,
                selected="tuned_bn" * (method == "best_of_three"),
            )
    return load_standings(Path("results")).tables


def test_win_counts_are_those_counted_by_hand(tables):
    wins = {(a.method, b.method): str(share) for (a, b), share in analyses.win_counts(tables).items()}
    assert wins["three_together", "baseline"] == wins["best_of_three", "three_together"] == "2/3 (67%)"
    assert wins["baseline", "three_together"] == "1/3 (33%)"
    assert wins["three_together", "best_of_three"] == "0/3 (0%)"  # a draw is no win


def test_conditional_probabilities_are_those_counted_by_hand(tables):
    found = {each.method: shares for each, shares in analyses.conditional_probabilities(tables).items()}
    assert [(each.count, each.total) for each in found["three_together"].values()] == [
        (2, 3),
        (2, 3),
        (1, 2),
        (1, 1),
    ]


def test_the_correlation_is_scipys_without_the_selections_copies(tables):
    expected = stats.pearsonr(*zip(*SCORES["baseline"], *SCORES["three_together"], strict=True)).statistic
    assert analyses.si_correlation(tables) == pytest.approx(expected)


def get_outlined_cells(axes):
    """The (row, column) at the centre of each outline."""
    centres = (path.get_extents().get_points().mean(axis=0) for path in axes.collections[0].get_paths())
    return {(round(y), round(x)) for x, y in centres}


def test_a_heat_map_of_200_categories_keeps_its_rows_visible(store):
    seen = {(row, (row + offset) % 8) for row in range(200) for offset in (0, 3)}
    is_seen = np.array([[(row, column) in seen for column in range(8)] for row in range(200)])
    store(
        "baseline",
        1,
        50.0,
        categories=[f"object {row}" for row in range(200)],
        conditions=[f"light {column}" for column in range(8)],
        cells=[(f"object {row}", f"light {column}") for row, column in seen],
        counts={
            "ind": Counts((2 * is_seen).tolist(), (2 * is_seen).tolist()),
            "ood": Counts((2 * ~is_seen).tolist(), (1 * ~is_seen).tolist()),
        },
    )
    panel = figures.draw(load_standings(Path("results")).tables)[-1]
    assert len(panel.encode("svg")) < 150_000
    axes = panel.figure.axes[0]
    assert get_outlined_cells(axes) == seen
    assert np.array_equal(axes.images[0].get_array(), np.where(is_seen, 100, 50))
    assert axes.get_position().height * panel.figure.get_figheight() * 72 / 200 > 3  # points per row


def test_figures_show_the_records_scores_and_outline_the_seen_cells(tables):
    panels = {panel.kind: panel.figure.axes[0] for panel in figures.draw(tables)}
    assert [bar.get_height() for bar in panels["degradation"].patches] == [90, 90, 90, 9, 60, 80]
    assert [list(each.lines[0].get_ydata()) for each in panels["methods"].containers] == [
        [9, 60, 80],
        [30, 60, 85],
        [25, 55, 85],
    ]
    record = next(iter(tables[0].lines.values())).records[1]
    assert get_outlined_cells(panels["cells"]) == set(map(tuple, np.argwhere(record.counts["ind"].total)))
    expected = np.full((len(record.categories), len(record.conditions)), np.nan)
    for counts in record.counts.values():
        for row, column in np.argwhere(counts.total):
            expected[row, column] = 100 * counts.correct[row][column] / counts.total[row][column]
    np.testing.assert_allclose(panels["cells"].images[0].get_array().filled(np.nan), expected)


@pytest.mark.parametrize(("form", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_figures_are_saved_as_files(store, cli, form, start):
    store("baseline", 1, 50.0, dataset="../$\\frac$")
    cli("report", "--figures", "figures", "--format", form)
    assert [path.read_bytes()[:4] for path in Path("figures").iterdir()] == [start] * 5


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(tables, store, cli):
    from playwright.sync_api import sync_playwright

    store("mine[note=<b>x</b>]", 1, 100.0, diversity="low")
    Path("results/mine").mkdir()
    entry = Entry(method="mine", description=HOSTILE, author="", reference="", uses=[], settings=[])
    Path("results/mine/entry.json").write_bytes(encode(entry))
    cli("report")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests = browser.new_page(viewport={"width": 360, "height": 740}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("report.html").absolute().as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate(
            "document.images.length && [...document.images].every(image => image.naturalWidth)"
        )
        assert (page.locator("script").count(), page.locator("b").count()) == (1, 0)
        assert HOSTILE in page.locator("td").all_text_contents()

        table = page.locator("table.sortable").nth(2)
        for expected in (["100.0", "30.0", "25.0", "9.0"], ["9.0", "25.0", "30.0", "100.0"]):
            table.get_by_role("button", name="OoD", exact=False).first.click()
            assert table.locator("td:nth-child(3)").all_text_contents() == expected

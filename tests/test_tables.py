import csv
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import msgspec
import pytest
from markdown_it import MarkdownIt
from scipy import stats
from small_runs import HOSTILE, ROOT

import oodbench
from oodbench.locations import write_atomically
from oodbench.protocol.protocols import QUICK
from oodbench.results.entries import Entry, Required, required_of
from oodbench.results.render import leaderboard
from oodbench.results.sections import sections
from oodbench.results.standings import load_standings
from oodbench.results.statistics import StratifiedSample
from oodbench.results.store import Store, encode


def rows():
    return json.loads(leaderboard(Path("results"), "json"))


def test_means_and_intervals_are_scipys_and_gains_are_paired(store):
    baseline, mine = [50.0, 60, 70, 55], [53.0, 61, 75, 58]
    for trial in range(4):
        store("baseline", trial + 1, baseline[trial])
        store("mine", trial + 1, mine[trial])
    store("mine", 0, 99.0)  # the tuning trial is never reported
    best, other = rows()
    assert (best["method"], best["ood_accuracy"], best["degradation"], best["gain"]) == (
        "mine",
        61.75,
        28.25,
        3,
    )
    assert best["ood_accuracy_half_width"] == pytest.approx(
        stats.ttest_1samp(mine, 0).confidence_interval().high - 61.75
    )
    assert best["gain_half_width"] == pytest.approx(
        stats.ttest_rel(mine, baseline).confidence_interval().high - 3
    )
    assert other["gain"] is None


def test_the_gain_with_bn_recomputed_is_over_the_baseline_scored_likewise(store):
    for trial, (baseline, mine) in enumerate([(60.0, 59.0), (70.0, 72.0), (80.0, 82.0)], 1):
        store("baseline", trial, 40.0, ood_accuracy_recomputed=baseline)
        store("mine", trial, 50.0, ood_accuracy_recomputed=mine)
    mine, baseline = rows()
    assert (mine["gain"], mine["gain_recomputed"], baseline["gain_recomputed"]) == (10, 1, None)
    assert mine["gain_recomputed_half_width"] == pytest.approx(4.303, abs=1e-3)  # a standard error of 1


def test_two_trials_have_no_interval(store):
    store("baseline", 1, 50.0)
    store("baseline", 2, 60.0)
    assert [(row["ood_accuracy"], row["ood_accuracy_half_width"]) for row in rows()] == [(55, None)]


@pytest.mark.parametrize(
    "change",
    [
        {"protocol": "paper"},
        {"protocol_version": 2},
        {"model": "resnet18"},
        {"pretrained": True},
        {"tuning_rule": "ind"},
        {
            "origins": {"lr": "set by hand", "epochs": "defaults", "bn_momentum": "defaults"},
            "values": "set by hand",
        },
    ],
    ids=str,
)
def test_other_configurations_are_never_pooled(store, change):
    store("baseline", 1, 50.0)
    store("baseline", 2, 60.0, **change)
    assert sorted(row["ood_accuracy"] for row in rows()) == [50, 60]


def test_records_of_older_code_are_left_out_and_counted(store):
    old = store("mine", 1, 50.0)
    store("mine", 2, 60.0, digests=old.digests | {"code": "edited"})
    assert [row["trials"] for row in rows()] == [[2]]
    assert "Older records left out: 1." in leaderboard(Path("results"))


def test_ties_follow_paired_tests_under_holms_correction(store):
    best = [80.0, 70, 60, 75, 65]
    gaps = {
        "far": [9, 10, 11, 10, 10],
        "near": [1, 2, 3, 1, 4.5],
        "noisy": [9, -8, 7, -6, 1],
        "same": [0] * 5,
    }
    for trial, score in enumerate(best, 1):
        store("best", trial, score)
        for method, gap in gaps.items():
            store(method, trial, score - gap[trial - 1])
    p_value = StratifiedSample.from_values(gaps["near"]).compute_p_value()
    assert p_value == pytest.approx(stats.ttest_1samp(gaps["near"], 0).pvalue)
    assert 0.05 / 3 < p_value < 0.05  # alone it would be told from the best
    tied = {row["method"]: row["tied_with_best"] for row in rows()}
    assert tied == {"best": True, "same": True, "noisy": True, "near": True, "far": False}


def test_the_ranking_averages_each_trial_over_settings_and_says_who_is_missing(store):
    for trial, (low, high) in enumerate([(20.0, 80.0), (30.0, 90.0), (40.0, 70.0)], 1):
        for method, gains in (("baseline", (0, 0)), ("mine", (trial, 3))):
            store(method, trial, low + gains[0], diversity="low")
            store(method, trial, high + gains[1], diversity="high")
    store("partial", 1, 99.0, diversity="low")
    mine, baseline = (row for row in rows() if row["dataset"] == "all")
    assert (baseline["ood_accuracy"], mine["ood_accuracy"], mine["gain"]) == (55, 57.5, 2.5)
    assert mine["gain_half_width"] == pytest.approx(4.3027 * 0.5 / 3**0.5, rel=1e-4)  # of 2, 2.5 and 3
    page = leaderboard(Path("results"))
    assert (
        page.index("## Ranking")
        < page.index("## mnist-positions, low")
        < page.index("## mnist-positions, high")
    )
    assert "Not ranked: partial, which has no record of mnist-positions (high)." in page


def test_open_entries_are_ranked_apart_and_other_models_and_protocols_not_at_all(store):
    for trial in range(1, 6):
        for level in ("low", "high"):
            for method, ood in (("baseline", 50.0), ("fair", 60.0 + trial), ("shifting", 90.0)):
                store(method, trial, ood, diversity=level, model=QUICK.model, protocol_version=QUICK.version)
            store("baseline", trial, 10.0, diversity=level, model="resnet18", protocol_version=QUICK.version)
    store("baseline", 1, 77.0, diversity="low", model="sakai_resnet_w64", protocol="paper")
    entry = Entry(
        method="shifting", description="", author="", reference="", uses=["changed-network"], settings=[]
    )
    write_atomically(Path("results/shifting/entry.json"), encode(entry))
    settings = [("mnist-positions", "low"), ("mnist-positions", "high")]
    Path("results/board.json").write_bytes(encode(Required(settings=settings, methods=["baseline"])))

    found = {each.title: each for each in sections(load_standings(Path("results")))}
    assert [row[:3] for row in found["Ranking"].cells] == [
        ["fair", "yes", "63.0 ± 2.0"],
        ["baseline", "", "50.0 ± 0.0"],
    ]
    assert [row[:4] for row in found["Open ranking"].cells] == [
        ["shifting (open)", "", "90.0 ± 0.0", "+40.0 ± 0.0"]
    ]
    assert [row[0] for row in found["mnist-positions, low diversity"].cells] == [
        "fair",
        "baseline",
        "shifting (open)",
    ]
    assert found["OoD accuracy by setting"].cells[1] == ["baseline", "50.0", "50.0"]
    assert [(row[0], row[1][:4]) for row in found["Models"].cells] == [
        ("sakai_resnet_w8", "50.0"),
        ("resnet18", "10.0"),
    ]
    assert "Partial: 4 of the 5 cases" in found["mnist-positions, low diversity, paper protocol"].caption
    assert "--dataset mnist-positions --diversity all" in leaderboard(Path("results"))


def test_ones_own_results_stand_beside_the_reference_rows(cli):
    record = next(
        each
        for each in oodbench.load_records(ROOT / "baselines" / "baseline")
        if each.model == "sakai_resnet_w8"
    )
    Store("results").save(
        msgspec.structs.replace(record, method="mine", ood_accuracy=record.ood_accuracy + 2)
    )
    found = {row["method"]: row for row in rows()}
    assert (found["mine"]["is_reference"], found["late_stopping"]["is_reference"]) == (False, True)
    assert found["mine"]["gain"] == pytest.approx(2)
    assert len(json.loads(cli("leaderboard", "--format", "json", "--no-reference").out)) == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2, which is newer"),
        (lambda text: text.replace('"ood_accuracy": 50.0', '"ood_accuracy": null'), "is damaged"),
    ],
)
def test_a_record_that_cannot_be_read_is_named(store, cli, damage, cause):
    store("baseline", 2, 60.0)
    path = store("baseline", 1, 50.0).path
    path.write_text(damage(path.read_text()))
    assert f"{path} {cause}" in cli("leaderboard", status=2).err


@pytest.fixture
def hostile(store):
    store("mine", 1, 50.0)
    entry = Entry(method="mine", description=HOSTILE, author=HOSTILE, reference="", uses=[], settings=[])
    Path("results/mine").mkdir()
    Path("results/mine/entry.json").write_bytes(encode(entry))
    return lambda form: leaderboard(Path("results"), form)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(" ".join(data.split()))


def test_a_submissions_words_stay_text_in_markdown(hostile):
    page = Page(MarkdownIt().enable(["table", "strikethrough"]).render(hostile("md")))
    assert page.texts.count(HOSTILE.replace("\n", " ")) == 2
    assert not page.tags & {"script", "a", "em", "s"}


def test_a_submissions_words_stay_text_in_latex(hostile):
    expected = (
        r"=1+1 \textbar{} \textless{}script\textgreater{}x\textless{}/script\textgreater{} {[}a{]}(b) "
        r"{*}c{*} \_d\_ `e` \& 50\% \$f\$ \textbackslash{}input\{g\} \textasciitilde{} \#h \# i"
    )
    assert hostile("latex").count(expected) == 2


def test_a_submissions_words_are_no_formula_in_csv(hostile):
    (row,) = csv.DictReader(io.StringIO(hostile("csv")))
    assert (row["author"], row["ood_accuracy"]) == ("'" + HOSTILE.replace("\n", " "), "50.0")


def test_a_board_file_saved_on_windows_is_read_and_a_broken_one_is_not_to_be_deleted():
    path = Path("board.json")
    path.write_text('{"format": 1,\n"settings": [], "methods": ["mine"]}', "utf-8-sig", newline="\r\n")
    assert required_of(Path()).methods == ["mine"]
    path.write_text('{"format": 1,}')
    with pytest.raises(oodbench.UsageError, match=r"trailing comma.*Correct it"):
        required_of(Path())

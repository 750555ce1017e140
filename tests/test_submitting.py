"""A method's way onto a board of one's own, and the checks that then guard it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from small_runs import NETWORK_CHANGES, write_method

import oodbench
from oodbench.checks.failure import CheckFailed
from oodbench.checks.inspection import Inspection, Place
from oodbench.checks.touched import choose
from oodbench.data.locks import Lock, write_lock
from oodbench.locations import write_atomically
from oodbench.protocol.protocols import PROTOCOLS
from oodbench.results.entries import Entry, Setting
from oodbench.results.store import encode
from oodbench.runner.scenarios import scenario_of

SCALED = "def loss(self, m, b):\n    return F.cross_entropy(m(b.images) * scale.VALUE, b.categories)"
ACCEPT = ["accept", "--board", "submissions", "--method", "mine.py"]
SUBMIT = ["--dataset", "noise", "--author", "A. Author", "--uses", "augmentation"]


@pytest.fixture
def noise(monkeypatch, trainings, short_protocol):
    monkeypatch.setattr("oodbench.data.registry._registered", {})

    @oodbench.register_dataset("noise")
    def images():
        random = np.random.default_rng(0)
        for number in range(360):
            yield random.integers(0, 255, (8, 8, 3), np.uint8), f"kind{number % 3}", f"light{number // 3 % 4}"


def check(*words):
    return pytest.main(["gate.py", "-q", "--import-mode=importlib", "-p", "no:benchmark", *words])


def test_from_a_submission_to_an_accepted_change(cli, capsys, noise, trainings, tmp_path):
    Path("scale.py").write_text("VALUE = 2\n")
    cli("submit", write_method("mine", SCALED, "import scale"), *SUBMIT)
    folder = Path("submissions/mine")
    assert sorted(path.name for path in (folder / "source").iterdir()) == ["mine.py", "scale.py"]
    entry = json.loads((folder / "entry.json").read_text())
    assert (entry["author"], entry["uses"]) == ("A. Author", ["augmentation"])
    assert [(record.trial, record.values) for record in oodbench.load_records(folder)] == [
        (n, "tuned") for n in range(1, 6)
    ]
    assert not any(str(tmp_path) in path.read_text() for path in folder.rglob("*.json"))

    Path("gate.py").write_text(
        "import oodbench\nboard = oodbench.Board('submissions', methods=['mine.py'])\n"
    )
    assert check("--retrain", "*/3", "--junitxml", "report.xml", "-k", "not conformance") == 0
    assert "retrained noise/medium/mine/3: agrees exactly" in capsys.readouterr().out
    assert 'name="noise/medium/mine/5"' in Path("report.xml").read_text()

    write_method("mine", SCALED.replace("* scale", "/ scale"), "import scale")
    assert check("-x") == 1
    assert "oodbench accept --board submissions --method mine.py mine" in capsys.readouterr().out
    assert "Retrained mine." in cli(*ACCEPT).out
    assert "/ scale" in (folder / "source/mine.py").read_text()
    assert check("--lf") == 0
    assert "1 passed" in capsys.readouterr().out

    before = {path: path.read_bytes() for path in folder.glob("*/**/*.json")}
    Path("submissions/board.json").write_text('{"format": 1, "settings": [["noise", "high"]], "methods": []}')
    trainings.clear()
    cli(*ACCEPT)
    assert {case.diversity for job in trainings for case in job.cases} == {"high"}
    assert {path: path.read_bytes() for path in before} == before
    assert check("-k", "noise") == 0
    assert "10 passed" in capsys.readouterr().out


def test_extras_are_trained_by_accept_and_checked_without_their_data(cli, capsys, noise, trainings):
    cli("submit", write_method("mine"), *SUBMIT)
    Path("gate.py").write_text("import oodbench\nboard = oodbench.Board('submissions', ['mine.py'])\n")
    path = Path("submissions/mine/entry.json")
    extra = {"dataset": "noise", "diversity": "medium", "model": "sakai_resnet_w2", "trials": 2}

    def list_extras(*extras):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"extras": extras}))

    list_extras(extra)
    assert check("-k", "w2") == 1
    trainings.clear()
    cli(*ACCEPT)
    assert {job.recipe.model.name for job in trainings} == {"sakai_resnet_w2"}
    assert check("--retrain", "sakai_resnet_w2:noise/medium/mine/2", "-k", "not conformance") == 0
    assert "retrained sakai_resnet_w2:noise/medium/mine/2: agrees exactly" in capsys.readouterr().out
    assert len(choose(Inspection(Path("submissions")), "*", None, None, "")) == 5

    list_extras(extra, {"dataset": "ilab-orientations", "diversity": "low"}, extra | {"protocol": "paper"})
    trainings.clear()
    refusal = cli(*ACCEPT, "--device", "cpu", status=2).err
    assert "needs its images" in refusal and "needs a GPU" in refusal and not trainings

    list_extras(extra)
    (search,) = Path("submissions/mine/tuned/quick/sakai_resnet_w2").rglob("*.json")
    search.unlink()
    assert check("-k", "w2") == 1
    assert "a search on trial 0 is missing" in capsys.readouterr().out


def test_an_extra_of_a_method_that_searches_nothing_must_have_its_defaults(cli, noise):
    cli("submit", write_method("mine", "lr = 0.002"), *SUBMIT)
    path, extra = Path("submissions/mine/entry.json"), {"dataset": "noise", "diversity": "high", "trials": 1}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"extras": [extra]}))
    cli(*ACCEPT)
    place = Place(Setting(**extra), "mine", 1)
    Inspection(Path("submissions"), ["mine.py"]).check_consistency(place)
    with pytest.raises(CheckFailed, match="not the defaults"):
        Inspection(Path("submissions"), [write_method("mine", "lr = 0.003")]).check_consistency(place)


def test_an_extra_with_values_set_by_hand_takes_no_searched_ones(cli, capsys, noise, trainings):
    cli("submit", write_method("mine", "size = 1"), *SUBMIT)
    Path("gate.py").write_text("import oodbench\nboard = oodbench.Board('submissions', ['mine.py'])\n")
    path = Path("submissions/mine/entry.json")

    def ask_for(**values):
        extra = {"dataset": "noise", "diversity": "high", "trials": 1, "set": values}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"extras": [extra]}))

    ask_for(size=2)
    trainings.clear()
    cli(*ACCEPT)
    ((case,),) = (job.cases for job in trainings)
    assert (case.hand_set, case.origins["lr"]) == ({"size": 2}, "defaults")
    assert "--set size=2" in Inspection(Path("submissions")).record(case.id).command
    assert check("--retrain", case.id, "-k", "high") == 0
    cli("submit", "mine.py", *SUBMIT)  # a second submission keeps the extras
    assert Inspection(Path("submissions")).record(case.id).hand_set == {"size": 2}
    ask_for(size=3)
    assert check("-k", "high") == 1
    assert "other values were set by hand" in capsys.readouterr().out
    ask_for(sise=3)
    assert "Did you mean size" in cli(*ACCEPT, status=2).err


def test_an_entry_keeps_what_it_declared_and_gains_what_it_is_seen_to_use(cli, noise, trainings):
    cli("submit", write_method("mine"), *SUBMIT, "--reference", "A paper")
    path = Path("submissions/mine/entry.json")
    first = json.loads(path.read_text())
    assert "names no author" not in cli("submit", "mine.py", "--dataset", "noise").out
    assert json.loads(path.read_text()) == first

    write_method("mine", f"def setup(self, context):\n    context.model.{NETWORK_CHANGES['padding']}")
    assert "it is in the open ranking" in cli(*ACCEPT).err
    assert json.loads(path.read_text())["uses"] == ["augmentation", "changed-network"]

    for mistake, word in (
        ({"uses": ["pretrained"]}, "Did you mean pretrained-w"),
        ({"extra": []}, "`extra`"),
    ):
        path.write_text(text := json.dumps(first | mistake))
        trainings.clear()
        assert word in cli("submit", "mine.py", "--dataset", "noise", status=2).err
        assert path.read_text() == text and not trainings


def test_a_selection_can_be_an_extra(cli, noise, monkeypatch):
    monkeypatch.setitem(
        PROTOCOLS, "quick", replace(PROTOCOLS["quick"], model="sakai_resnet_w1", late_factor=2)
    )
    extra = Setting("noise", "high", trials=1)
    for name in ("late_stopping", "tuned_bn", "invariance_loss", "best_of_three"):
        entry = Entry(
            method=name, description="", author="", reference="", uses=[], settings=[], extras=[extra]
        )
        write_atomically(Path("board", name, "entry.json"), encode(entry))
    cli("accept", "--board", "board")
    board = Inspection(Path("board"))
    for place in board.places:
        board.check_consistency(place)
    winner = board.record("noise/high/best_of_three/1").selected
    loser = next(name for name in ("late_stopping", "tuned_bn") if name != winner)
    board.search(loser, extra).points[0].ood_accuracy = 101.0
    with pytest.raises(CheckFailed, match="not of the winner of trial 0"):
        board.check_consistency(Place(extra, "best_of_three", 1))


def test_a_file_is_submitted_in_place_and_the_listed_method_that_it_extends_is_not_copied(cli, noise):
    (source := Path("submissions/mine/source")).mkdir(parents=True)
    file = write_method("mine", base="oodbench.load_method('precise_bn')", folder=source)
    cli("submit", file, *SUBMIT)
    assert [path.name for path in source.glob("*.py")] == ["mine.py"]
    assert len(oodbench.load_records(source.parent)) == 5


def test_one_search_serves_a_dataset_and_outlasts_a_partial_retraining(cli, noise, trainings):
    cli("submit", write_method("mine"), *SUBMIT, "--diversity", "all")
    (search_path,) = Path("submissions/mine/tuned").rglob("*.json")
    assert {case.diversity for job in trainings for case in job.cases if case.trial == 0} == {"medium"}
    search = search_path.read_bytes()
    next(Path("submissions/mine/records").rglob("medium/mine/*.json")).unlink()
    trainings.clear()
    cli(*ACCEPT)
    assert {(case.diversity, case.trial > 0) for job in trainings for case in job.cases} == {("medium", True)}
    assert search_path.read_bytes() == search
    board = Inspection(Path("submissions"), ["mine.py"])
    assert len(board.places) == 10
    for board_case in board.places:
        board.check_consistency(board_case)


def test_submit_enters_a_further_ranking_only_if_all_its_data_is_ready(cli, noise):
    rankings = {"Ready": [["noise", "high"]], "Absent": [["noise", "1"], ["ilab-orientations", "low"]]}
    config = {"format": 1, "settings": [["noise", "medium"]], "methods": [], "rankings": rankings}
    write_atomically(Path("submissions/board.json"), json.dumps(config).encode())
    messages = cli("submit", write_method("mine")).err
    assert "the ranking 'Absent' is not entered, since it needs ilab-orientations" in messages
    diversities = sorted(record.diversity for record in oodbench.load_records("submissions"))
    assert diversities == ["high"] * 5 + ["medium"] * 5


def test_accept_writes_the_lock_of_a_changed_split(cli, noise):
    cli("submit", write_method("mine"), *SUBMIT)
    lock = Path("datasets/noise/lock.json")
    write_lock(lock, Lock(levels={}, orders={}, sets={"quick/medium/1": "old", "paper/low/1": "kept"}))
    cli(*ACCEPT)
    sets = json.loads(lock.read_text())["sets"]
    split = scenario_of(Setting("noise", "medium")).split(1)
    assert (sets["quick/medium/1"].split(), sets["paper/low/1"]) == (list(split.digests.values()), "kept")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("epochs = 1000", "takes more steps than late stopping"),
        ("size: int = oodbench.tunable(1, grid=range(11))", "too many grid points"),
        ("def loss(self, m, b):\n    return super().loss(m, b) / 0", "fails finite_loss"),
    ],
)
def test_a_submission_that_breaks_a_rule_is_refused_before_training(cli, noise, trainings, body, reason):
    assert reason in cli("submit", write_method("mine", body), *SUBMIT, status=1).err
    assert not trainings and not Path("submissions").exists()


def test_the_plugin_imports_nothing_else_of_oodbench_and_says_nothing():
    Path("test_other.py").write_text(
        "import sys\ndef test():\n"
        "    assert [m for m in sys.modules if m.startswith('oodbench.')] == ['oodbench.pytest_plugin']\n"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "oodbench" not in done.stdout

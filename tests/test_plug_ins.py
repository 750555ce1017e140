import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from small_runs import EXAMPLE, ROOT, TINY, TINY_FLAGS, command, outcome, write_method
from test_models import MODEL_FILE

import oodbench
from oodbench.results.store import load_tunings
from oodbench.runner.api import plan_run
from oodbench.runner.options import Options
from oodbench.runner.session import Session

DATASET = """
import numpy, oodbench

@oodbench.register_dataset("noise")
def noise():
    random = numpy.random.default_rng(0)
    for number in range(90):
        yield random.integers(0, 255, (8, 8, 3), numpy.uint8), f"kind{number % 3}", f"light{number // 3 % 3}"
"""


def test_new_writes_a_method_that_runs_and_overwrites_nothing(cli, run):
    cli("new", "my_method")
    assert [record.status for record in run("my_method.py")] == ["passed", "passed"]
    Path("mine.py").write_text("precious")
    assert "File exists" in cli("new", "mine", status=2).err
    assert Path("mine.py").read_text() == "precious"


def test_an_installed_package_offers_a_method_a_model_and_a_dataset_despite_a_broken_one(
    tmp_path, monkeypatch
):
    site = tmp_path / "site"
    (info := site / "extras-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[oodbench.methods]\ngood = good\nbad = bad\n"
        "[oodbench.models]\nplug_net = net\n[oodbench.datasets]\nnoise = noise\n"
    )
    write_method("good", folder=site)
    (site / "bad.py").write_text("import nothing_of_this_name\n")
    (site / "net.py").write_text(MODEL_FILE.format(name="plug_net"))
    (site / "noise.py").write_text(DATASET)
    monkeypatch.setenv("PYTHONPATH", str(site))
    words = ["--model", "plug_net", "--dataset", "noise", "--set", "epochs=1", "--trial", 1, "--workers", 1]
    done = command("run", "--method", "all", *words, "--json")
    assert "left out bad: " in done.stderr and "bad.py:1: ModuleNotFoundError" in done.stderr
    record = json.loads(done.stdout)[-1]
    assert (record["id"], record["model"]) == ("noise/medium/good/1", "plug_net")


@pytest.mark.parametrize(
    ("text", "first_line"),
    [
        ("x = 1\ndef f(:\n", "mine.py:2: SyntaxError"),
        ("import oodbench\n\nundefined\n", "mine.py:3: NameError"),
        (
            "import oodbench\n@oodbench.register\nclass A(oodbench.Method): pass\n",
            "mine.py:2: UsageError: register takes",
        ),
        ("import oodbench\n@oodbench.register('baseline')\nclass A(oodbench.Method): pass\n", "is taken"),
        ("x = 1\n", "registers no method"),
    ],
)
def test_a_mistake_in_a_file_shows_the_users_line_first(cli, text, first_line):
    Path("mine.py").write_text(text)
    assert first_line in cli("run", "--method", "mine.py", status=2).err.splitlines()[0]


def test_two_files_cannot_register_one_name(run):
    Path("other").mkdir()
    with pytest.raises(oodbench.UsageError, match="'twin' is taken"):
        run([write_method("twin"), write_method("twin", folder=Path("other"))])


def test_a_file_saved_on_windows_is_the_same_method(run, trainings):
    file = Path(write_method("saved", "def loss(self, m, b):\n    return 2 * super().loss(m, b)"))
    first = run(str(file))
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert run(str(file)) == first


def test_the_advanced_example_yields_an_ablation_table(cli, trainings, short_protocol):
    variants = ["", "[align=0]", "[confuse=0]", "[ramp=false]"]
    words = [word for variant in variants for word in ("--method", EXAMPLE + variant)]
    rows = cli("run", *words, "--trial", 1, *TINY_FLAGS).out.splitlines()[4:]
    assert {row.split()[0] for row in rows} == {
        "baseline",
        *(f"adversarial_alignment{each}" for each in variants),
    }
    assert len({record.curve[-1].loss for record in oodbench.load_records()}) == 5


@pytest.mark.parametrize("shipped_first", [False, True])
def test_a_users_method_wins_over_a_submitted_namesake_and_takes_none_of_its_values(
    monkeypatch, shipped_first
):
    searches = [replace(each, method="mixup") for each in load_tunings(ROOT / "baselines" / "baseline")]
    monkeypatch.setattr("oodbench.runner.values.load_tunings", lambda at: searches * (at.name == "baselines"))

    def planned(method):
        return plan_run(Session(Options(method=method, trial=1, quiet=True)))[-1]

    if shipped_first:
        assert planned("mixup").case.tuned_on == "mnist-positions/medium"
    for method in (write_method("mixup", "alpha = 7"), "mixup"):
        case = planned(method).case
        assert (case.values, case.hyperparameters["alpha"]) == ("defaults", 7)


def test_a_method_can_extend_one_on_the_leaderboard():
    file = write_method("further", "alpha = 2.0", base="oodbench.load_method('mixup')")
    theirs, mine = oodbench.run(["mixup[alpha=2]", file], trial=1, set={"epochs": 2}, **TINY)[1:]
    assert (mine.status, outcome(mine)) == ("passed", outcome(theirs))

import json
import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest
from small_runs import COMMAND, TINY_FLAGS, write_method

pytestmark = pytest.mark.usefixtures("trainings", "short_protocol")
TIMEOUT_SECONDS = 120
RECORD_FIELDS = "id status dataset diversity method trial model protocol hyperparameters ind_accuracy"
RECORD_FIELDS += " ood_accuracy degradation si_score train_seconds images_seen"


def test_a_run_reports_in_pytests_manner_and_ends_with_a_table(cli):
    out, err = cli("run", "--method", "late_stopping", *TINY_FLAGS)
    assert "collected 4 cases: 4 trainings, about" in err
    assert "mnist-positions/medium/late_stopping/2 PASSED" in err
    assert "4 passed, 0 failed" in err
    header, _, *rows = out.splitlines()[2:]
    assert header.split() == ["Method", "InD", "OoD", "Degradation", "Gain", "Trials", "Values"]
    assert sorted(row.split()[0] for row in rows) == ["baseline", "late_stopping"]


def test_json_stays_pure_when_a_method_prints(cli):
    file = write_method("chatty", "def setup(self, context):\n    print('set up')", "print('loaded')")
    records = json.loads(cli("run", "--method", file, "--trial", 3, "--json", *TINY_FLAGS).out)
    assert [record["id"] for record in records] == [
        f"mnist-positions/medium/{name}/3" for name in ("baseline", "chatty")
    ]
    assert set(RECORD_FIELDS.split()) <= records[0].keys()
    assert records[0]["degradation"] == records[0]["ind_accuracy"] - records[0]["ood_accuracy"]


def test_a_records_command_repeats_it(cli, trainings):
    import shlex

    words = ["--method", "invariance_loss[lam=0.5]", "--set", "lr=0.01", "--diversity", "3", *TINY_FLAGS]
    record = json.loads(cli("run", *words, "--json").out)[-1]
    trainings.clear()
    assert json.loads(cli(*shlex.split(record["command"])[1:], "--device", "cpu", "--json").out)[-1] == record
    assert not trainings


def test_collect_only_lists_cases_and_trainings_and_writes_nothing(cli):
    out, _ = cli("run", "--method", "late_stopping", "--trial", 1, "--collect-only", *TINY_FLAGS)
    lines = out.splitlines()
    assert [line.partition(",")[0] for line in lines[::2]] == ["training 1: 18 steps", "training 2: 6 steps"]
    assert [line.split()[0].split("/")[2] for line in lines[1::2]] == ["late_stopping", "baseline"]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --method late_stoping", "Did you mean late_stopping"),
        ("run --dataset mnist-position", "Did you mean mnist-positions"),
        ("run --diversity medum", "Did you mean medium"),
        ("run --diversity 9", "allows 1 to 8"),
        ("run --set epoch=3", "Did you mean epochs"),
        ("run --set lam=1", "unknown --set key 'lam'"),
        ("run --set lr", "not of the form KEY=VALUE"),
        ("run --set lr=0", "it must be above 0"),
        ("run --set lr=nan", "must be a finite number"),
        ("run --set epochs=2.5", "must be a whole number"),
        ("run --set bn_momentum=1", "at least 0 and below 1"),
        ("run --method baseline[rate=1]", "unknown setting of baseline 'rate'"),
        ("run --method missing.py", "missing.py does not exist"),
        ("run --trials 0", "out of range"),
        ("run --trials 2 --trial 1", "not both"),
        ("run --workers 0", "out of range"),
        ("run --protocol fast", "Choose from: paper, quick"),
        ("run --device cuda:99", "there is no device cuda:99"),
        ("run --slurm partion=gpu", "Did you mean partition"),
        ("run --out /dev/null/results", "cannot write results"),
        ("split mnist-positions --trial -1", "out of range"),
        ("leaderboard nowhere", "is not a folder"),
        ("leaderboard .", "holds no record"),
        ("list method", "Did you mean methods"),
        ("new baseline", "is taken"),
        ("new ../up", "cannot name a method"),
    ],
)
def test_wrong_usage_is_an_error_that_says_what_to_do(cli, trainings, words, message):
    out, err = cli(*words.split(), status=2)
    assert message in err
    assert not out and not trainings


def test_split_prints_cells_and_sets(cli):
    split = json.loads(cli("split", "mnist-positions", "--diversity", "low", "--json").out)
    assert [len(split[name]) for name in ("cells", "train", "ind", "ood")] == [18, 1800, 1080, 1080]
    assert list(split["train"][0]) == ["id", "group", "category", "condition"]
    assert not any([image["category"], image["condition"]] in split["cells"] for image in split["ood"])


def test_help_and_a_repeated_run_import_no_torch(cli):
    """Importing it takes longer than either may."""
    words = ["run", "--set", "epochs=1", *TINY_FLAGS]
    cli(*words)
    for each in (["--help"], words, ["leaderboard"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "oodbench", *each], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert "typer" in done.stderr
        assert " torch\n" not in done.stderr


def test_a_terminal_gets_live_bars():
    reader, terminal = pty.openpty()
    line = [*COMMAND, "run", "--set", "epochs=1", "--trial", "1", *TINY_FLAGS]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=terminal, env=environment) as process:
        shown = b""
        while b"1 passed" not in shown:
            if not select.select([reader], [], [], TIMEOUT_SECONDS)[0]:
                process.kill()
                pytest.fail(f"no output for {TIMEOUT_SECONDS} s after {shown!r}")
            shown += os.read(reader, 4096)
    assert process.returncode == 0
    assert b"starting workers" in shown and b"\x1b[" in shown

"""Each test spoils a copy of this checkout, and runs `oodbench check` in it."""

import os
import re
import shutil
from pathlib import Path

import pytest
from small_runs import ROOT, command

import oodbench

SETTING = "mnist-positions/medium"


@pytest.fixture(autouse=True)
def checkout(tmp_path):
    for name in ("oodbench", "baselines", "datasets"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "leaderboard.md", tmp_path)


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def failure(item):
    text = command("check", "-k", item, status=1).stdout
    assert re.search(f"^FAILED .*::{item}", text, re.MULTILINE)
    assert f"To repeat: oodbench check --board baselines -k {item}" in text
    return text


def records(method):
    found = oodbench.load_records(f"baselines/{method}")
    return [record for record in found if record.id.startswith(SETTING)]


@pytest.mark.parametrize(
    ("file", "old", "new", "method", "named"),
    [
        ("methods/invariance_loss.py", "+ self.lam", "- self.lam", "invariance_loss", "behaviour changed"),
        ("models/batchnorm.py", "latest, 1 - momentum", "latest, momentum", "baseline", "behaviour changed"),
        ("training/schedule.py", "base_rate * self.factor", "base_rate", "baseline", "behaviour changed"),
        ("protocol/protocols.py", "late_factor=3", "late_factor=4", "late_stopping", "'epochs': 48"),
        ("training/loop.py", "at.epoch < self.epochs", "at.epoch < 30", "late_stopping", "after 30 of 36"),
        (
            "data/splits.py",
            "TRAIN, seen, size",
            "TRAIN, orders, size",
            "baseline",
            "OoD cell leaked into train",
        ),
    ],
    ids=["flipped sign", "shared momentum", "no schedule", "fewer epochs", "loop ends early", "leak"],
)
def test_a_fault_in_the_code_is_named(file, old, new, method, named):
    edit(f"oodbench/{file}", old, new)
    assert named in failure(f"{SETTING}/{method}/2")


def test_a_score_edited_in_the_page_is_shown():
    row = next(
        line
        for line in Path("leaderboard.md").read_text("utf-8").splitlines()
        if line.startswith("| tuned_bn")
    )
    edit("leaderboard.md", row, edited := re.sub(r"\d\d\.\d ±", "99.9 ±", row, count=1))
    assert f"-{row}\n+{edited}" in failure("leaderboard.md")
    assert edited in command("leaderboard", "--check", status=1).stdout


@pytest.mark.parametrize(("field", "named"), [("ood_accuracy", "found:    0.99"), ("si_score", "was edited")])
def test_a_score_edited_in_a_record_is_named(field, named):
    record = records("tuned_bn")[0]
    edit(record.path, f'"{field}": {record[field]}', f'"{field}": 0.99')
    assert named in failure(record.id)


def test_the_worst_trial_cannot_be_dropped_even_with_the_page_written_again():
    worst = min(records("late_stopping"), key=lambda record: record.ood_accuracy)
    worst.path.unlink()
    Path("leaderboard.md").write_text(command("leaderboard", "baselines").stdout, "utf-8")
    assert f"the record of {worst.id} is missing" in failure(worst.id)


def test_a_misspelt_use_cannot_keep_an_entry_in_the_main_ranking():
    edit("baselines/tuned_bn/entry.json", '"uses": []', '"uses": ["changed network"]')
    assert "uses 'changed network'" in failure("stored-files")


def test_a_truncated_record_is_named():
    path = records("baseline")[0].path
    path.write_bytes(path.read_bytes()[:500])
    assert f"{path} is damaged" in failure("stored-files")


def test_a_renaming_another_thread_count_and_another_instruction_set_pass():
    edit("oodbench/methods/invariance_loss.py", "partner_features", "pair_features")
    edit("oodbench/training/learner.py", "_watching_passes", "_counting_passes")
    edit("oodbench/protocol/protocols.py", "threads: int = 1", "threads: int = 2")
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "default", "OMP_WAIT_POLICY": "passive"}
    assert " 5 passed" in command("check", "-k", f"{SETTING}/invariance_loss", env=environment).stdout

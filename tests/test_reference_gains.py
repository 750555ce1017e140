"""The reference's gain in the table that ends `oodbench run`."""

import re
import sys
from pathlib import Path
from types import ModuleType

import msgspec
import pytest
from small_runs import TINY_FLAGS, write_method

import oodbench
from oodbench.results.leaderboard import make_tables
from oodbench.results.render import as_text
from oodbench.results.store import Store

COLUMN = "Reference gain (5 trials)"
GAINS = (1, 2, 3, 4, 5)
EXPECTED = "+3.0 ± 2.0"  # t(4) = 2.776, times a standard error of sqrt(2.5 / 5)


@pytest.fixture
def save_reference(monkeypatch):
    """Saves reference records that are configured like `records`, with `GAINS` over the baseline."""
    monkeypatch.setattr("oodbench.results.reference_gains.bundled", Path)

    def save(records, gains=GAINS):
        for record in records:
            for trial, gain in enumerate((40, *gains)):  # the tuning trial's gain must be ignored
                accuracy = 50.0 + trial**2 + gain * (record.method != "baseline")
                reference = msgspec.structs.replace(record, trial=trial, ood_accuracy=accuracy)
                Store(Path("baselines", record.method)).save(reference)

    return save


@pytest.fixture
def records(store):
    return [store("baseline", 1, 50.0), store("late_stopping", 1, 57.0)]


def format_table(records):
    return as_text(make_tables(records), {"baseline", "late_stopping"})


def test_the_reference_gain_follows_the_runs_gain_and_needs_no_scipy(records, save_reference, monkeypatch):
    save_reference(records)
    monkeypatch.setitem(sys.modules, "scipy.special", ModuleType("empty"))  # importing from it fails
    header, _, row, _ = (re.split(r"\s{2,}", line) for line in format_table(records).splitlines()[2:])
    assert (header[4:6], row[4:6]) == (["Gain", COLUMN], ["+7.0", EXPECTED])


@pytest.mark.parametrize("index", [0, 1], ids=["baseline", "method"])
@pytest.mark.parametrize(
    "field", ["protocol_version", "model", "diversity", "hyperparameters", "origins", "data"]
)
def test_another_configuration_has_no_reference_gain(records, save_reference, field, index):
    record = records[index]
    changes = {
        "protocol_version": {"protocol_version": record.protocol_version + 1},
        "model": {"model": "resnet18"},
        "diversity": {"diversity": "7"},
        "hyperparameters": {"hyperparameters": record.hyperparameters | {"lr": 0.123}},
        "origins": {"origins": record.origins | {"lr": "set by hand"}},
        "data": {"digests": record.digests | {"data": "other"}},
    }
    changed = [*records[:index], msgspec.structs.replace(record, **changes[field]), *records[index + 1 :]]
    reference, run = (records, changed) if field == "origins" else (changed, records)
    save_reference(reference)
    assert COLUMN not in format_table(run)


def test_fewer_than_five_reference_trials_are_not_shown(records, save_reference):
    save_reference(records, GAINS[:4])
    assert COLUMN not in format_table(records)


@pytest.mark.usefixtures("trainings", "short_protocol")
def test_a_run_shows_the_reference_gain_except_for_a_namesake(cli, save_reference):
    oodbench.load_method("precise_bn")  # else the in-process training would register a temporary copy
    methods = ["--method", "tuned_bn", "--method", "precise_bn", "--method", write_method("mixup")]
    arguments = ["run", *methods, "--trial", 1, *TINY_FLAGS]
    assert COLUMN not in cli(*arguments).out
    save_reference(oodbench.load_records("results"))
    rows = [line for line in cli(*arguments).out.splitlines() if EXPECTED in line]
    assert sorted(row.split()[0] for row in rows) == ["precise_bn", "tuned_bn"]

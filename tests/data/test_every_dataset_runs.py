"""`oodbench run` on every dataset. Those that we may not ship get generated stand-ins with tiny images."""

import json
import subprocess
import sys

import pytest
from sample_sets import grid, ilab_files, kth_manifest, load, real_data, write_ready_split, write_tar

from oodbench.data.splits import make_split

pytestmark = pytest.mark.slow

NAMES = "{}_{}_{}.png"
PATTERN = ("--pattern", "{category}_{condition}_*.png")
# By images per cell: the files and how to prepare them. Then a full cell, and the paper's sizes and input.
STAND_INS = {
    "ilab-orientations": (ilab_files, (), 5400, [18000, 8000, 8000], 64),
    "carscg-orientations": (
        lambda each: grid(NAMES, range(10), range(10), each),
        PATTERN,
        450,
        [3400, 450, 800],
        224,
    ),
    "miscgoods-illuminations": (
        lambda each: grid(NAMES, range(10), range(5), each),
        (*PATTERN, "--goods", "0,2,4,6,8"),
        200,
        [800, 200, 400],
        224,
    ),
}


@pytest.fixture
def oodbench(tmp_path):
    def call(*arguments):
        line = [sys.executable, "-m", "oodbench", *map(str, arguments)]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call


def run(oodbench, dataset, *options):
    return oodbench(
        "run", "--method", "baseline", "--dataset", dataset, "--trial", 1, "--set", "epochs=1", *options
    )


def assert_table(text):
    header, _, row = (line.split() for line in text.splitlines()[-3:])
    assert (header[:4], row[0]) == (["Method", "InD", "OoD", "Degradation"], "baseline")
    ind_accuracy, ood_accuracy, degradation = map(float, row[1:4])
    assert 0 <= ind_accuracy <= 100 and 0 <= ood_accuracy <= 100
    assert degradation == pytest.approx(ind_accuracy - ood_accuracy, abs=0.16)  # each is rounded to 0.1


@pytest.mark.parametrize("name", STAND_INS)
def test_a_full_size_stand_in_fills_the_papers_sizes_and_runs_under_quick(oodbench, tmp_path, name):
    files, options, each, sizes, _ = STAND_INS[name]
    oodbench("data", "prepare", name, "--from", write_tar(tmp_path / "raw.tar", files(each)), *options)
    assert_table(run(oodbench, name))
    dataset = load(name, protocol="paper", image_size=8)
    assert dataset.notes == ()
    for level in ("low", "medium", "high"):
        assert [len(images) for images in make_split(dataset, level, 1).sets.values()] == sizes


@pytest.mark.parametrize("name", STAND_INS)
def test_a_stand_in_takes_steps_under_paper(oodbench, tmp_path, name):
    files, options, _, _, side = STAND_INS[name]
    oodbench("data", "prepare", name, "--from", write_tar(tmp_path / "raw.tar", files(5)), *options)
    few = len(load(name).categories)
    text = run(oodbench, name, "--protocol", "paper", "--train-size", few, "--test-size", few, "--json")
    record = json.loads(text)[-1]
    assert (record["status"], record["image_shape"]) == ("passed", [side, side, 3])


def test_mnist_takes_steps_under_paper(oodbench, monkeypatch):
    monkeypatch.setenv("OODBENCH_DATA", str(real_data("mnist").absolute().parent))
    assert_table(
        run(oodbench, "mnist-positions", "--protocol", "paper", "--train-size", 18, "--test-size", 9)
    )


@pytest.mark.parametrize(
    ("name", "directory"),
    [("eth80-orientations", "eth-80"), ("aloi-orientations", "aloi"), ("aloi-illuminations", "aloi")],
)
def test_the_photographs_run(oodbench, monkeypatch, name, directory):
    monkeypatch.setenv("OODBENCH_DATA", str(real_data(directory).absolute().parent))
    assert_table(run(oodbench, name))


def test_kth_tips_runs_through_a_manifest(oodbench, tmp_path):
    assert_table(run(oodbench, kth_manifest(tmp_path)))


def test_a_ready_split_runs(oodbench, tmp_path):
    write_ready_split(tmp_path / "split")
    assert_table(run(oodbench, "split"))

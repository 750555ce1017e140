import subprocess
import sys

import numpy as np
import pytest
from sample_sets import grid, labels, load, notes, write_folder

import oodbench
from oodbench.data.registry import dataset_names
from oodbench.data.splits import make_split
from oodbench.errors import UsageError

MNIST = "mnist-positions"


def test_options_apply_to_an_embedded_set():
    dataset = load(MNIST, image_size=21, train_size=90, test_size=45, levels="1,3,5")
    split = make_split(dataset, "medium", 1)
    assert [len(images) for images in split.sets.values()] == [90, 45, 45]
    assert (split.train.load().shape, len(split.cells)) == ((90, 21, 21, 1), 27)
    assert split.train.load().mean() == pytest.approx(
        load(MNIST).pixels[split.train.indices].mean(), rel=0.05
    )
    assert dataset.digest != load(MNIST).digest


def test_a_test_size_that_the_counts_cannot_fill_is_noted(tmp_path):
    assert "6 of 60 InD images and 3 of 60 OoD" in notes(
        load(write_folder(tmp_path / "a", grid()), test_size=60)
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (MNIST, {"pattern": "{category}_{condition}.png"}, "--pattern does not apply"),
        (MNIST, {"bins": "3"}, "--bins does not apply"),
        ("ilab-orientations", {"columns": {"path": "file"}}, "--column does not apply"),
        (MNIST, {"levels": "2,9"}, "allow 1 to 8"),
        (MNIST, {"levels": "3,2"}, "rising numbers"),
        (MNIST, {"image_size": 0}, "give 8 to 1024"),
        (MNIST, {"train_size": -1}, "out of range"),
        (MNIST, {"protocol": "papr"}, "Did you mean paper"),
        ("mnist-position", {}, "Did you mean mnist-positions"),
        ("no/such.csv", {}, "does not exist"),
        ("", {}, "unknown dataset"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(source, options, message):
    with pytest.raises(UsageError, match=message):
        load(source, **options)


def test_loading_mnist_imports_no_decoder():
    script = (
        "import sys; from oodbench.data.registry import *; load_dataset(DataRequest('mnist-positions'))\n"
        "assert not {'PIL', 'joblib', 'pooch', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_registered_path_has_defaults_that_a_run_overrides(tmp_path):
    root = write_folder(tmp_path / "set", grid("{}-{}-{}.png"))
    oodbench.register_dataset(
        "pets", root, pattern="{category}-{condition}-{group}.png", image_size=16, levels=[1]
    )
    assert "pets" in dataset_names(ready_only=True)
    assert (load("pets").image_shape, load("pets").levels) == ((16, 16, 3), {"medium": 1})
    assert load("pets", image_size=8).image_shape == (8, 8, 3)


def test_a_registered_function_gives_arrays_and_its_changes_are_noticed():
    images = np.random.default_rng(0).integers(0, 256, (20, 9, 9), np.uint8)

    @oodbench.register_dataset("noise")
    def noise():
        return [(picture, number % 2, number // 10) for number, picture in enumerate(images)]

    for _ in range(2):
        dataset = load("noise")
        second = dataset.pixels[np.flatnonzero((dataset.category == 1) & (dataset.condition == 0))]
        assert {each.tobytes() for each in second} == {each.tobytes() for each in images[1:10:2]}
        images = 255 - images


@pytest.mark.parametrize("name", ["pets", "Mnist-Positions", "all", "a/b"])
def test_a_name_that_is_taken_or_unfit_is_refused(tmp_path, name):
    oodbench.register_dataset("pets", tmp_path)
    with pytest.raises(UsageError, match=r"already|cannot name"):
        oodbench.register_dataset(name, tmp_path)


PLUGIN = """
import pathlib, oodbench

@oodbench.register_dataset("{name}")
def rows():
    for file in pathlib.Path(__file__).parent.glob("*/*/*.png"):
        yield file, {category}, file.parent.name
"""


def test_a_file_registers_a_dataset_and_runs_again_after_an_edit(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    file = write_folder(tmp_path / "set", grid()) / "mine.py"
    file.write_text(PLUGIN.format(name="mine", category="file.parts[-3]"))
    assert labels(load(file)) == labels(load(file)) == labels(load(file.parent))
    file.write_text(PLUGIN.format(name="mine", category="1 / 0"))
    with pytest.raises(UsageError, match=r"mine\.py:7: ZeroDivisionError"):
        load(file)


def test_an_installed_package_provides_a_dataset(tmp_path, monkeypatch):
    package = {
        "pet_sets.py": PLUGIN.format(name="pets", category="file.parts[-3]").encode(),
        "pet_sets-1.dist-info/METADATA": b"Name: pet-sets\nVersion: 1\n",
        "pet_sets-1.dist-info/entry_points.txt": b"[oodbench.datasets]\npets = pet_sets\n",
    }
    monkeypatch.setenv("PYTHONPATH", str(write_folder(tmp_path / "site", grid() | package)))
    script = (
        "from oodbench.data.registry import *\n"
        "assert 'pets' in dataset_names() and len(load_dataset(DataRequest('pets')).ids) == 45"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

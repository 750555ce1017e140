import re

import numpy as np
import pytest
from PIL import Image
from sample_sets import grid, load, write_folder
from typer.testing import CliRunner

from oodbench.cli.data import app
from oodbench.data.splits import make_split
from oodbench.errors import UsageError


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_show_prints_the_counts_and_frames_the_seen_cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = write_folder(tmp_path / "pets", grid(categories=("007", "[b]", "cat")))
    text = command("show", root, "--levels", 1, "--trial", 2)
    seen = make_split(load(root, levels="1"), 1, 2).seen
    assert "45 images of 32 x 32, 3 categories x 3 conditions, not grouped" in text
    for name, row in zip(("007", "[b]", "cat"), seen, strict=True):
        assert re.search(" +".join(map(re.escape, [name, *("[5]" if cell else "5" for cell in row)])), text)
    pixels = np.asarray(Image.open(tmp_path / "pets-grid.png")).astype(int)
    orange = (pixels[..., 0] > 200) & (pixels[..., 2] < 50)
    ys, xs = np.nonzero(orange)
    frames = np.array_split(orange[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1], 3)
    assert [[part.any() for part in np.array_split(row, 3, axis=1)] for row in frames] == seen.tolist()


def test_prepare_passes_on_where_the_labels_are(tmp_path):
    root = write_folder(tmp_path / "daiso", grid("{}_{}_{}.png", "abcdef", range(5), 3))
    options = ["--from", root, "--pattern", "{category}_{condition}_*.png", "--goods", "a, b,c,d,f"]
    assert "75 images of 32 x 32" in command("prepare", "miscgoods-illuminations", *options)
    assert "75 images of 8 x 8" in command("prepare", "miscgoods-illuminations", "--image-size", 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnist-positions", "--from", "."], "--from applies to"),
        (["carscg-orientations", "--goods", "a"], "--goods does not apply"),
        (["ilab-orientations", "--from", "nowhere"], "nowhere does not exist"),
    ],
)
def test_prepare_refuses_options_that_it_cannot_use(arguments, message):
    with pytest.raises(UsageError, match=message):
        command("prepare", *arguments)

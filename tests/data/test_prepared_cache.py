import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from sample_sets import colour, grid, image, load, notes, png, write_folder, write_tar

from oodbench.errors import UsageError


@pytest.fixture
def root(tmp_path):
    return write_folder(tmp_path / "set", grid())


def test_a_set_is_decoded_once_even_if_other_files_appear(root, capsys):
    first = load(root)
    assert "Preparing set: 45 images" in capsys.readouterr().err
    (root / "notes.txt").touch()
    second = load(root)
    assert capsys.readouterr() == ("", "")
    assert second.digest == first.digest
    assert "notes.txt" in notes(second)


def test_changed_added_and_removed_files_are_noticed(root, cache):
    digests = {load(root).digest}
    file = root / "ant/dawn/0.png"
    before = file.stat()
    file.write_bytes(png(77))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (image(changed := load(root), "ant/dawn/0.png") == colour(77)).all()
    (root / "ant/dawn/new.png").write_bytes(png(78))
    assert "ant/dawn/new.png" in (added := load(root)).ids
    file.unlink()
    assert "ant/dawn/0.png" not in (removed := load(root)).ids
    assert len(digests | {changed.digest, added.digest, removed.digest}) == 4
    assert len(list(cache.rglob("pixels.bin"))) == 1


def test_a_damaged_cache_is_made_again(root, cache):
    expected = load(root).pixels[np.arange(45)]
    for name in ("pixels.bin", "index.npz", "about.msgpack"):
        file = next(cache.rglob(name))
        file.write_bytes(file.read_bytes()[:100])
        assert np.array_equal(load(root).pixels[np.arange(45)], expected)


def test_a_killed_preparation_leaves_nothing_that_is_trusted(root, cache):
    script = (
        "import os, sys, numpy; from oodbench.data.registry import DataRequest, load_dataset\n"
        "numpy.savez = lambda *_, **__: os._exit(9)\n"
        "load_dataset(DataRequest(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", script, root], capture_output=True).returncode == 9
    assert not list(cache.rglob("about.msgpack"))
    assert len(load(root).ids) == 45
    assert not list(cache.rglob("partial"))


def test_processes_that_want_one_set_prepare_it_once(root):
    script = "import sys; from oodbench.data.registry import *; load_dataset(DataRequest(sys.argv[1]))"
    runs = [subprocess.Popen([sys.executable, "-c", script, root], stderr=subprocess.PIPE) for _ in range(2)]
    assert b"".join(run.communicate()[1] for run in runs).count(b"Preparing") == 1
    assert [run.returncode for run in runs] == [0, 0]


def test_archive_members_are_never_written_anywhere(tmp_path):
    outside = {"../../escaped/a.png": png(500), f"{tmp_path}/escaped/b.png": png(501)}
    path = write_tar(tmp_path / "set.tar", grid() | outside)
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("ant/dawn/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "set.tar")
        archive.addfile(link)
    assert len(load(path).ids) == 45
    assert not [file for file in tmp_path.rglob("*") if file.suffix == ".png"]
    assert not (tmp_path.parent.parent / "escaped").exists()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("set.tar", lambda content: content[: 1024 * 40]),  # exactly between two members
        ("set.tar", lambda content: content[: 1024 * 40 + 530]),
        ("set.tar", lambda content: content[: 1024 * 40] + b"?" * 9 + content[1024 * 40 + 9 :]),
        ("set.tar.gz", lambda content: content[:-40]),
        ("set.tar.gz", lambda content: content[:-8] + bytes(4) + content[-4:]),
        ("set.tar.gz", lambda content: b"<html>Sign in</html>"),
        ("set.zip", lambda content: content),
    ],
)
def test_a_damaged_archive_is_refused_rather_than_read_in_part(tmp_path, name, damage):
    path = write_tar(tmp_path / name, grid())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match="cut short, damaged or not an archive"):
        load(path)


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        (lambda number: f"c{number},k{number}", {}, "the limit is 20,000 cells"),
        (lambda number: f"c{number % 2},k{number % 3}", {"image_size": 1024}, "The limit is 32 GiB"),
    ],
)
def test_limits_are_checked_before_any_image_is_looked_for(tmp_path, cell, options, message):
    rows = [f"{number}.png,{cell(number)}" for number in range(11_000)]
    (tmp_path / "big.csv").write_text("\n".join(["path,category,condition", *rows]))
    with pytest.raises(UsageError, match=message):
        load(tmp_path / "big.csv", **options)

import hashlib
import io
import tarfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sample_sets import image, labels, load, real_data, write_folder, write_tar

from oodbench.data.dataset import DataRequest
from oodbench.data.locks import Lock, lock_dataset
from oodbench.data.published import PUBLISHED, select_aloi_objects
from oodbench.data.registry import dataset_names, prepare_dataset
from oodbench.errors import UsageError
from oodbench.locations import bundled
from oodbench.results.store import read

ORIENTATIONS, ILLUMINATIONS = "aloi-orientations", "aloi-illuminations"
LIGHT_NAMES = [
    f"png4/{number}/{number}_l{light}c{camera}.png"
    for number in sorted(select_aloi_objects(200))
    for light in range(1, 9)
    for camera in (1, 2, 3)
]


def encode_png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG", compress_level=1)
    return content.getvalue()


def make_reduced_pixels(index):
    pixels = np.full((48, 48, 3), 100, np.uint8)
    pixels[:24, :24] = index % 200 + 10, index // 200 * 8 + 10, 50
    return pixels


def make_official_pixels(index):
    """192 x 144, with white margins, and 3 x 3 blocks whose means are the reduced pixels."""
    block = np.array([[-4, 0, 4], [0, 0, 0], [2, 0, -2]])[:, :, None]
    square = make_reduced_pixels(index).repeat(3, 0).repeat(3, 1) + np.tile(block, (48, 48, 1))
    return np.pad(square, ((0, 0), (24, 24), (0, 0)), constant_values=255).astype(np.uint8)


@pytest.fixture(scope="module")
def reduced_files():
    return {name: encode_png(make_reduced_pixels(index)) for index, name in enumerate(LIGHT_NAMES)}


def prepare(name, source, **options):
    return prepare_dataset(DataRequest(name, **options), source and str(source))


def test_official_size_and_reduced_copy_give_the_same_dataset(tmp_path, reduced_files):
    official_files = {name: encode_png(make_official_pixels(index)) for index, name in enumerate(LIGHT_NAMES)}
    unused_object = next(
        str(number) for number in range(1, 1001) if str(number) not in select_aloi_objects(200)
    )
    official_files[f"png4/{unused_object}/{unused_object}_l1c1.png"] = b"decoding this would fail"
    official = prepare(ILLUMINATIONS, write_tar(tmp_path / "official.tar", official_files), protocol="paper")
    reduced = prepare(ILLUMINATIONS, write_tar(tmp_path / "reduced.tar", reduced_files), protocol="paper")
    assert (official.digest, official.notes) == (reduced.digest, ())
    name = LIGHT_NAMES[700].rpartition("/")[2]
    assert np.array_equal(image(official, name), make_reduced_pixels(700))
    assert labels(official)["600_l7c2.png"] == ("600", "l7")


def test_a_size_that_is_no_multiple_of_48_is_refused(tmp_path, reduced_files):
    files = reduced_files | {LIGHT_NAMES[0]: encode_png(np.zeros((100, 120, 3), np.uint8))}
    with pytest.raises(UsageError, match="120 x 100 pixels, but its shorter side must be a multiple of 48"):
        prepare(ILLUMINATIONS, write_tar(tmp_path / "resized.tar", files))


def test_the_archive_is_downloaded_once_and_its_checksum_is_verified(
    tmp_path, reduced_files, serve, monkeypatch
):
    content = write_tar(tmp_path / "served.tar", reduced_files).read_bytes()
    url = serve((200, 5, b"other"), (200, len(content), content))
    declaration = PUBLISHED[ILLUMINATIONS]
    archive = replace(declaration.archive, url=url, checksum=f"md5:{hashlib.md5(content).hexdigest()}")
    monkeypatch.setitem(PUBLISHED, ILLUMINATIONS, replace(declaration, archive=archive))
    assert ILLUMINATIONS not in dataset_names(ready_only=True)
    with pytest.raises(UsageError, match="does not have the checksum"):
        prepare(ILLUMINATIONS, None)
    assert len(prepare(ILLUMINATIONS, None).ids) == 4800
    assert ILLUMINATIONS in dataset_names(ready_only=True)
    assert load(ILLUMINATIONS).image_shape == (32, 32, 3)  # the server has no third response


def test_the_data_directory_serves_only_the_dataset_whose_archive_it_holds(tmp_path, monkeypatch):
    directory = write_folder(tmp_path / "raw" / "aloi", {"aloi_red4_ill.tar": b""})
    monkeypatch.setenv("OODBENCH_DATA", str(directory.parent))
    assert {ORIENTATIONS, ILLUMINATIONS} & set(dataset_names(ready_only=True)) == {ILLUMINATIONS}
    write_folder(directory, {"aloi_ill_copy.zip": b""})
    with pytest.raises(UsageError, match=r"several archives .* aloi_ill_copy\.zip, aloi_red4_ill\.tar"):
        load(ILLUMINATIONS)


@pytest.mark.parametrize(
    ("name", "archive", "object_count", "example"),
    [
        (ORIENTATIONS, "aloi_view_48px.tar.gz", 100, {"97_r85.png": ("97", "45-89")}),
        (ILLUMINATIONS, "aloi_ill_48px.tar.gz", 200, {"97_l8c3.png": ("97", "l8")}),
    ],
)
def test_the_real_copy_has_the_selected_objects_and_matches_its_lock(name, archive, object_count, example):
    with tarfile.open(real_data("aloi") / archive) as files:
        assert {path.split("/")[1] for path in files.getnames()} == select_aloi_objects(object_count)
    dataset = prepare(name, real_data("aloi"))
    assert dataset.notes == ()
    assert example.items() <= labels(dataset).items()
    actual, expected = lock_dataset({"quick": dataset}), read(bundled("datasets") / name / "lock.json", Lock)
    assert (actual.orders, actual.data["quick"]) == (expected.orders, expected.data["quick"])
    assert actual.sets.items() <= expected.sets.items()

from collections import Counter

import numpy as np
import pytest
from sample_sets import (
    ILAB_CATEGORIES,
    ILAB_ROTATIONS,
    grid,
    ilab_files,
    labels,
    load,
    notes,
    png,
    real_data,
    write_folder,
    write_tar,
)

from oodbench.data.dataset import DataRequest
from oodbench.data.registry import dataset_names, describe_datasets, prepare_dataset
from oodbench.data.splits import make_split
from oodbench.errors import UsageError

ILAB, CARS, GOODS = "ilab-orientations", "carscg-orientations", "miscgoods-illuminations"
PATTERN = "{category}_{condition}_*.png"


def prepare(name, raw, goods=(), **options):
    return prepare_dataset(DataRequest(name, **options), str(raw), goods)


def test_ilab_is_the_same_from_the_archive_and_the_folder_and_skips_what_it_does_not_use(tmp_path):
    unused = ["van-i0001-b0001-c00-r01-l0-f2.jpg", "bus-i0001-b0001-c00-r05-l0-f2.jpg"]
    files = ilab_files(6) | dict.fromkeys(unused, b"decoding this would fail")
    packed = prepare(ILAB, write_tar(tmp_path / "iLab-2M.tar.gz", files))
    unpacked = prepare(ILAB, write_folder(tmp_path / "unpacked", files) / "iLab-2M" / "home2")
    assert (packed.digest, packed.notes) == (unpacked.digest, ())
    assert labels(packed)["tank-i0001-b0003-c00-r06-l0-f2.jpg"] == ("tank", "r06")


def test_ilab_from_its_real_names_keeps_a_toy_on_a_background_in_one_pool(tmp_path):
    names = real_data("ilab-names/paths.txt").read_text().split()
    contents = [png(number) for number in range(len(names))]
    dataset = prepare(
        ILAB, write_tar(tmp_path / "ilab.tar", dict(zip(names, contents, strict=True))), image_size=8
    )
    pools = {}
    for name, pool in zip(dataset.ids.tolist(), dataset.pool, strict=True):
        category, instance, background, *_ = name.split("-")
        assert pools.setdefault((category, int(instance[1:]) % 200, background), pool) == pool
    assert (dataset.categories, dataset.conditions) == (ILAB_CATEGORIES, ILAB_ROTATIONS)
    assert dataset.counts.max(axis=(1, 2)).tolist() == [300, 180, 180]  # a sixth of 1800 and of 1080
    assert len({len(make_split(dataset, level, 1).train) for level in ("low", "medium", "high")}) == 1


def test_a_prepared_set_outlives_its_archive_until_another_size_is_needed(tmp_path):
    assert ILAB not in dataset_names(ready_only=True)
    with pytest.raises(UsageError, match=r"iLab-2M\.tar\.gz, then run: oodbench data prepare"):
        load(ILAB)
    archive = write_tar(tmp_path / "iLab-2M.tar.gz", ilab_files(5))
    expected = prepare(ILAB, archive).digest
    archive.unlink()
    assert ILAB in dataset_names(ready_only=True)
    assert load(ILAB).digest == expected
    with pytest.raises(UsageError, match="--from PATH --protocol paper"):
        load(ILAB, protocol="paper")


def test_an_archive_in_the_data_folder_is_prepared_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "raw" / "ilab").mkdir(parents=True)
    write_tar(tmp_path / "raw" / "ilab" / "iLab-2M.tar.gz", ilab_files(5))
    monkeypatch.setenv("OODBENCH_DATA", str(tmp_path / "raw"))
    assert {row.name: row.ready for row in describe_datasets()}[ILAB]
    dataset = load(ILAB, protocol="paper")
    assert (dataset.image_shape, dataset.sizes.batch) == ((64, 64, 3), 256)
    assert "only 36 of 18,000 training images" in notes(dataset)


def test_an_unknown_layout_is_shown_with_the_line_to_complete(tmp_path):
    files = grid("x/{}_{}_{}.png") | {"x/labels.csv": b"file,model,angle\na.png,1,36\n"}
    with pytest.raises(UsageError) as raised:
        prepare(CARS, write_tar(tmp_path / "cars.tar", files))
    for part in ("x/ant_dawn_0.png", "file,model,angle", f"oodbench data prepare {CARS} --from {tmp_path}"):
        assert part in str(raised.value)


def test_carscg_checks_its_grid_and_counts_and_remembers_its_pattern(tmp_path):
    with pytest.raises(UsageError, match="needs a grid of 10 x 10, but the labels give 3 x 3"):
        prepare(CARS, write_tar(tmp_path / "few.tar", grid("{}_{}_{}.png")), pattern=PATTERN)
    assert CARS not in dataset_names(ready_only=True)
    prepare(
        CARS, write_tar(tmp_path / "cars.tar", grid("{}_{}_{}.png", range(10), range(10), 3)), pattern=PATTERN
    )
    dataset = load(CARS)
    assert dataset.levels == {"low": 2, "medium": 5, "high": 9}
    assert "each cell should have 450 images, but 0/0 has 3" in notes(dataset)


def test_miscgoods_takes_five_of_ten_goods_from_a_csv(tmp_path):
    files = grid("{}_{}_{}.png", "abcdefghij", range(5), 5)
    rows = ["image;object;light", *(f"{name};{name[0]};{name[2]}" for name in files)]
    table = write_folder(tmp_path / "daiso", files | {"t.csv": "\n".join(rows).encode()}) / "t.csv"
    columns = {"path": "image", "category": "object", "condition": "light"}
    with pytest.raises(UsageError, match=r"name a, b, c, .* --goods"):
        prepare(GOODS, table, columns=columns)
    with pytest.raises(UsageError, match="unknown good 'z'"):
        prepare(GOODS, table, "abcdz", columns=columns)
    prepare(GOODS, table, "jaceg", columns=columns)
    assert load(GOODS).categories == tuple("acegj")


def test_miscgoods_from_the_authors_arrays_fills_the_papers_sizes(tmp_path):
    y = np.array([(row, column) for row in range(5) for column in range(5)]).repeat(200, axis=0)
    np.savez(
        tmp_path / "goods.npz", x=np.random.default_rng(0).integers(0, 256, (5000, 8, 8, 3), np.uint8), y=y
    )
    dataset = prepare(GOODS, tmp_path / "goods.npz", protocol="paper")
    assert dataset.notes == ()
    for level in ("low", "medium", "high"):
        assert [len(images) for images in make_split(dataset, level, 1).sets.values()] == [800, 200, 400]


def test_eth80_has_eight_sectors_and_keeps_an_object_in_one_pool():
    dataset = prepare("eth80-orientations", real_data("eth-80"))
    assert (len(dataset.ids), dataset.notes) == (80 * 40, ())
    assert labels(dataset)["car14-090-068.png"] == ("car", "45-89")
    pools = {(name.partition("-")[0], pool) for name, pool in zip(dataset.ids, dataset.pool, strict=True)}
    assert sorted(Counter(pool for _, pool in pools).values()) == [16, 24, 40]

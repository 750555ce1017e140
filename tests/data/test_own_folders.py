import pickle
import shutil
import zipfile

import numpy as np
import pytest
from sample_sets import colour, grid, image, labels, load, notes, png, write_folder, write_tar

from oodbench.data.splits import levels_of, make_split, train_size
from oodbench.errors import UsageError


def test_every_image_keeps_its_own_labels_and_pixels(tmp_path):
    files = grid()
    dataset = load(write_folder(tmp_path / "pets", files))
    assert (dataset.name, dataset.image_shape, dataset.grouped_by, dataset.notes) == (
        "pets",
        (32, 32, 3),
        "",
        (),
    )
    assert labels(dataset) == {name: tuple(name.split("/")[:2]) for name in files}
    for number, name in enumerate(files):
        assert (image(dataset, name) == colour(number)).all()


def test_images_keep_their_labels_when_several_processes_decode_them(tmp_path):
    files = grid(each=300)
    dataset = load(write_tar(tmp_path / "many.tar", files), image_size=8)
    expected = {name: list(colour(number)) for number, name in enumerate(files)}
    corners = dataset.pixels[np.arange(len(files))][:, 7, 7].tolist()
    assert dict(zip(dataset.ids.tolist(), corners, strict=True)) == expected


def test_a_folder_a_tar_and_a_zip_give_one_dataset_in_any_order(tmp_path):
    files = grid()
    wrapped = {f"export/v2/{name}": content for name, content in reversed(files.items())}
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        for name, content in {**wrapped, "__MACOSX/export/._ant": b"x", "export/": b""}.items():
            archive.writestr(name, content)
    sources = (
        write_folder(tmp_path / "a", files),
        write_tar(tmp_path / "b.tar.gz", wrapped),
        tmp_path / "c.zip",
    )
    datasets = [load(source) for source in sources]
    assert [dataset.name for dataset in datasets] == ["a", "b", "c"]
    assert len({(each.digest, make_split(each, None, 1).digest, each.notes) for each in datasets}) == 1


def test_clutter_is_passed_over_and_other_files_are_counted(tmp_path):
    clutter = [".DS_Store", "ant/dawn/._0.png", "ant/dawn/Thumbs.db", "__MACOSX/ant/0.png", ".git/a/b.png"]
    strays = ["README.txt", "ant/loose.png", "ant/dawn/deeper/1.png"]
    dataset = load(
        write_folder(tmp_path / "set", grid("{}/{}/{}.PNG") | dict.fromkeys(clutter + strays, b"x"))
    )
    assert len(dataset.ids) == 45
    assert "left out 3 files matching no pattern" in notes(dataset)
    assert all(name in notes(dataset) for name in strays)


def test_a_link_in_a_circle_is_not_followed(tmp_path):
    root = write_folder(tmp_path / "set", grid())
    (root / "ant" / "back").symlink_to(root)
    assert len(load(root).ids) == 45


def test_a_pattern_gives_labels_as_text_and_in_natural_order(tmp_path):
    root = write_folder(
        tmp_path / "set", grid("in/obj{}__{}_{}.png", ("10", "007", "2"), ("1.10", "-5", "1.9"))
    )
    dataset = load(root, pattern="obj{category:d}__{condition}_*.png")
    assert (dataset.categories, dataset.conditions) == (("2", "007", "10"), ("-5", "1.10", "1.9"))
    assert labels(dataset)["obj007__1.10_3.png"] == ("007", "1.10")


def test_a_group_stays_on_one_side_of_every_split(tmp_path):
    dataset = load(write_folder(tmp_path / "set", grid(each=8)), pattern="{category}/{condition}/{group}.png")
    assert dataset.grouped_by
    for trial in range(4):
        sets = make_split(dataset, None, trial).sets
        train, ind, ood = (
            {name.split("/")[2] for name in dataset.ids[each.indices]} for each in sets.values()
        )
        assert not train & (ind | ood)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (None, r"(?s)no image there matches category/condition/image.*ant-dawn-0\.png.*--pattern"),
        ("{category}+{condition}.png", "no image there matches"),
        ("{category}-{light}.png", "lacks {condition}"),
        ("{category:q}-{condition}.png", "cannot be read"),
    ],
)
def test_names_that_give_no_labels_are_shown_with_the_next_step(tmp_path, pattern, message):
    with pytest.raises(UsageError, match=message):
        load(write_folder(tmp_path / "set", grid("{}-{}-{}.png")), pattern=pattern)


@pytest.mark.parametrize(
    ("bins", "expected"),
    [
        ("0,90,180,360", {"0": "0 to 90", "89.5": "0 to 90", "90": "90 to 180", "300": "180 to 360"}),
        ("3", {"0": "0 to 100", "90": "0 to 100", "100": "100 to 200", "300": "200 to 300"}),
    ],
)
def test_a_numeric_condition_is_binned(tmp_path, bins, expected):
    root = write_folder(tmp_path / "set", grid(conditions=("0", "89.5", "90", "100", "300")))
    found = labels(load(root, bins=bins))
    assert {angle: found[f"ant/{angle}/0.png"][1] for angle in expected} == expected


@pytest.mark.parametrize(
    ("conditions", "bins", "message"),
    [
        (("1", "2,5"), "2", "ant/2,5/0.png is '2,5'"),
        (("1", "nan"), "2", "needs numbers"),
        (("1", "9"), "0,4,8", "is 9, outside"),
        (("1", "9"), "9,5,0", "rising edges"),
    ],
)
def test_bins_that_do_not_fit_are_refused(tmp_path, conditions, bins, message):
    with pytest.raises(UsageError, match=message):
        load(write_folder(tmp_path / "set", grid(conditions=conditions)), bins=bins)


def test_an_uneven_grid_with_holes_gets_sizes_from_its_counts(tmp_path):
    files = grid(conditions="abcde", each=10)
    files = {name: content for name, content in files.items() if not name.startswith(("ant/a", "bee/b"))}
    dataset = load(write_folder(tmp_path / "set", files | {"bee/b/lone.png": png(999)}))
    assert "bee/b (1 image)" in notes(dataset)
    assert levels_of(dataset) == {"medium": 3, "high": 4}
    assert train_size(dataset) == len(make_split(dataset, "high", 1).train) == 3 * 3 * 5


def test_too_few_images_are_named(tmp_path):
    with pytest.raises(UsageError, match=r"(?s)too few images.*ant/dawn \(2 images\)"):
        load(write_folder(tmp_path / "set", grid(each=2)))


def test_a_picture_under_two_names_is_used_once_or_not_at_all(tmp_path):
    files = grid()
    copies = {"ant/dawn/copy.png": files["ant/dawn/0.png"], "cat/noon/copy.png": files["bee/dusk/1.png"]}
    dataset = load(write_folder(tmp_path / "set", files | copies))
    assert set(dataset.ids) == set(files) - {"bee/dusk/1.png"}
    assert "ant/dawn/0.png = ant/dawn/copy.png" in notes(dataset)
    assert "bee/dusk/1.png = cat/noon/copy.png" in notes(dataset)


def test_a_folder_named_like_a_built_in_does_not_take_its_name(tmp_path):
    assert load(write_folder(tmp_path / "MNIST-positions", grid())).name == "own-MNIST-positions"
    assert load(write_folder(tmp_path / "my photos [2]", grid())).name == "my-photos-2"


def test_workers_get_a_small_handle_to_the_pixels(tmp_path):
    dataset = load(write_folder(tmp_path / "set", grid()))
    sent = pickle.dumps(dataset.pixels)
    shutil.rmtree(tmp_path / "set")
    assert len(sent) < 1000
    assert pickle.loads(sent)[np.array([44, 0])].shape == (2, 32, 32, 3)

import numpy as np
import pytest
from sample_sets import X, Y, labels, load, notes, write_ready_split

from oodbench.data.splits import make_split
from oodbench.errors import UsageError


def npz(tmp_path, **arrays):
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    return tmp_path / "set.npz"


@pytest.mark.parametrize("x", [X, X.astype(np.float64), (X / 255).astype(np.float32), X.astype(">i4")])
def test_the_authors_arrays_load_on_either_scale(tmp_path, x):
    dataset = load(npz(tmp_path, x=x, y=np.asfortranarray(Y.astype(x.dtype))))
    assert np.array_equal(dataset.pixels[np.arange(45)], X)
    assert list(labels(dataset).values()) == [(str(row), str(column)) for row, column in Y]


def test_named_labels_groups_and_grey_images_load(tmp_path):
    names = np.array(["ant", "bee", "cat"])
    arrays = {"category": names[Y[:, 0]], "condition": Y[:, 1] / 2, "group": np.arange(45) % 5}
    dataset = load(npz(tmp_path, x=X[..., 0], **arrays))
    assert (dataset.categories, dataset.conditions) == (("ant", "bee", "cat"), ("0", "0.5", "1"))
    assert dataset.image_shape == (10, 12, 1)
    assert dataset.grouped_by


def test_large_arrays_are_reduced_under_quick_and_kept_under_paper(tmp_path):
    path = npz(tmp_path, x=X.repeat(6, axis=1).repeat(6, axis=2), y=Y)
    assert load(path).image_shape == (32, 32, 3)
    assert load(path, protocol="paper").image_shape == (60, 72, 3)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, "holds images. It needs x"),
        ({"x": X, "y": Y[:, 0]}, r"has shape \(45,\). It needs \(45, 2\)"),
        ({"x": X.transpose(0, 3, 1, 2), "y": Y}, "channels last"),
        ({"x": X / 128 - 1, "y": Y}, "values from -1"),
        ({"x": X * np.nan, "y": Y}, "values from nan"),
        ({"x": X, "y": Y.astype(object)}, "nothing is ever unpickled"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(tmp_path, arrays, message):
    with pytest.raises(UsageError, match=message):
        load(npz(tmp_path, **arrays))


def test_a_ready_split_runs_as_it_is(tmp_path):
    rows = write_ready_split(tmp_path / "ilab-orientations")
    dataset = load(tmp_path / "ilab-orientations")
    assert (dataset.name, dataset.notes) == ("own-ilab-orientations", ())
    for chosen, images in zip(rows, make_split(dataset, None, 1).sets.values(), strict=True):
        assert np.array_equal(images.load(), X[chosen])
        assert np.array_equal(np.stack([images.categories, images.conditions], axis=1), Y[chosen])


def test_a_ready_split_that_leaks_is_named_but_not_changed(tmp_path):
    x = X.copy()
    x[0] = x[6]
    write_ready_split(tmp_path / "split", x)
    dataset = load(tmp_path / "split")
    assert len(dataset.ids) == 45
    assert "1 picture in both training and test" in notes(dataset)


def test_a_ready_split_must_be_whole_and_takes_no_sizes(tmp_path):
    write_ready_split(tmp_path / "split")
    with pytest.raises(UsageError, match="--train-size does not apply"):
        load(tmp_path / "split", train_size=10)
    (tmp_path / "split" / "te_x.npy").write_bytes((tmp_path / "split" / "te_x.npy").read_bytes()[:-9])
    with pytest.raises(UsageError, match=r"te_x\.npy is cut short"):
        load(tmp_path / "split")
    (tmp_path / "split" / "val_y.npy").unlink()
    with pytest.raises(UsageError, match=r"lacks val_y\.npy"):
        load(tmp_path / "split")

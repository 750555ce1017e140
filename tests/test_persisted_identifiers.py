"""Names that look internal, but are hashed or stored. The expected values are those of release 0.1.0."""

import msgspec
import pytest

from oodbench.data import shelf
from oodbench.data.dataset import DataRequest
from oodbench.data.declaration import Origin
from oodbench.data.registry import load_dataset
from oodbench.data.splits import make_split
from oodbench.training.loop import Position


def test_the_data_and_split_digests_are_unchanged():
    dataset = load_dataset(DataRequest("toys-illuminations"))  # its digest covers the field names of `Sizes`
    assert (dataset.digest, make_split(dataset, "low", 1).digest) == ("ec21906f30a345c8", "bcd67e504ea4120e")


def test_the_string_in_a_prepared_datasets_cache_key_is_unchanged():
    expected = "Origin(path='/photos', pattern=None, columns={}, bins='2', goods=())"
    assert ascii(Origin("/photos", bins="2")) == expected


@pytest.mark.parametrize(
    ("stored_type", "expected"),
    [
        (Position, "epoch batches epoch_steps steps images forwarded seconds curves"),
        (Origin, "path pattern columns bins goods"),
        (shelf.About, "contents watched stamps revision notes"),
        (shelf.Contents, "content inputs categories conditions shape file_sizes grouped ready_split notes"),
    ],
)
def test_the_stored_keys_are_unchanged(stored_type, expected):
    assert [field.encode_name for field in msgspec.structs.fields(stored_type)] == expected.split()

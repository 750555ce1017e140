import hashlib

import pytest
from sample_sets import ilab_files, write_tar

from oodbench.data.dataset import DataRequest
from oodbench.data.download import download
from oodbench.data.registry import prepare_dataset
from oodbench.errors import UsageError

DATA = bytes(range(256)) * 40
CHECKSUM = f"md5:{hashlib.md5(DATA).hexdigest()}"


def test_a_file_is_fetched_once(serve, tmp_path):
    url = serve((200, len(DATA), DATA))
    assert download(url, CHECKSUM, tmp_path).read_bytes() == DATA
    assert download(url, CHECKSUM, tmp_path) == tmp_path / "data.tar.gz"


@pytest.mark.parametrize(
    ("answer", "checksum", "cause"),
    [
        ((404, 0, b""), CHECKSUM, "answered 404 Not Found"),
        ((200, None, b"\n<!DOCTYPE html><title>Sign in</title>"), CHECKSUM, "an HTML page"),
        ((200, None, b"<html>"), None, "an HTML page"),
        ((200, len(DATA), DATA[:99]), None, "the connection was cut"),
        ((200, None, DATA[:99]), CHECKSUM, "incomplete or another file"),
        ((200, 0, b""), None, "an empty file"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_no_file(serve, tmp_path, answer, checksum, cause):
    url = serve(answer, (200, len(DATA), DATA))
    with pytest.raises(UsageError, match=cause):
        download(url, checksum, tmp_path / "into")
    assert not list((tmp_path / "into").glob("*"))
    assert download(url, checksum, tmp_path / "into").read_bytes() == DATA


def test_an_archive_that_was_cut_unnoticed_is_fetched_again(serve, tmp_path):
    content = write_tar(tmp_path / "whole.tar.gz", ilab_files(5)).read_bytes()
    url = serve((200, None, content[:-200]), (200, None, content))
    with pytest.raises(UsageError, match="cut short"):
        prepare_dataset(DataRequest("ilab-orientations"), url)
    assert len(prepare_dataset(DataRequest("ilab-orientations"), url).ids) == 180

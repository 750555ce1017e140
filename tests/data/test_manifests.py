import shutil

import pytest
from sample_sets import grid, kth_manifest, labels, load, notes, write_folder

from oodbench.data.splits import make_split
from oodbench.errors import UsageError

FILES = grid(categories=("NA", "007", "1.10"))
ROWS = [f"img/{name},{','.join(name.split('/')[:2])},g{name[-5]}" for name in FILES]
CLEAN = "\n".join(["path,category,condition,group", *ROWS]) + "\n"


@pytest.fixture
def saved(tmp_path):
    write_folder(tmp_path / "set" / "img", FILES)

    def save(text, name="list.csv", encoding="utf-8"):
        (tmp_path / "set" / name).write_bytes(text.encode(encoding))
        return tmp_path / "set" / name

    return save


def identity(dataset):
    return dataset.digest, make_split(dataset, None, 1).digest


def test_labels_stay_text(saved):
    dataset = load(saved(CLEAN))
    assert labels(dataset) == {name: tuple(name.split("/")[:2]) for name in FILES}
    assert set(dataset.groups) == {"g0", "g1", "g2", "g3", "g4"}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(CLEAN.replace(",", ";"), id="semicolons"),
        pytest.param(CLEAN.replace(",", "\t"), id="tabs"),
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.replace("path,category", "PATH,Category"), id="letter case"),
        pytest.param(CLEAN.replace(",", " , "), id="spaces"),
        pytest.param(CLEAN.replace("\n", "\n\n,,,\n"), id="empty rows"),
        pytest.param("Photos; May, 2024\n\n" + CLEAN, id="title"),
        pytest.param(CLEAN.replace("/", "\\"), id="backslashes"),
        pytest.param(CLEAN.replace("img/", "./img//"), id="odd paths"),
        pytest.param("\n".join(["path,category,condition,group", *ROWS[::-1], ROWS[3]]), id="order, repeat"),
    ],
)
def test_a_manifest_as_people_save_it_gives_the_same_split(saved, text):
    assert identity(load(saved(text, "other.csv"))) == identity(load(saved(CLEAN)))


def test_where_a_manifest_lies_changes_nothing(saved, tmp_path):
    expected = identity(load(saved(CLEAN)))
    shutil.move(tmp_path / "set", tmp_path / "moved")
    (tmp_path / "absolute.csv").write_text(CLEAN.replace("img/", f"{tmp_path}/moved/img/"))
    assert identity(load(tmp_path / "moved" / "list.csv")) == expected
    assert identity(load(tmp_path / "absolute.csv")) == expected


def test_columns_are_mapped_by_name_or_template(saved):
    text = CLEAN.replace("path,category,condition,group", "File Name,kind,condition,n").replace("img/", "")
    columns = {"path": "img/{file name}", "category": "Kind", "group": "{n}"}
    assert identity(load(saved(text, "other.csv"), columns=columns)) == identity(load(saved(CLEAN)))


def test_a_column_that_may_have_been_meant_as_the_group_is_named(saved):
    dataset = load(saved(CLEAN.replace("group", "object")))
    assert not dataset.grouped_by
    assert "not used: object" in notes(dataset)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("category", "label"), "no column named 'category'.*label.*--column category=NAME"),
        (CLEAN.replace("group", "Path"), "two columns named 'path'"),
        (CLEAN + "img/x.png,NA\n", "line 47: the condition is empty"),
        (CLEAN + "img/x.png,NA,1,5,g1\n", "line 47: it has more values"),
        (CLEAN + "img/x.png,NA,dawn,g1\n", r"1 file that cannot be found: .*img/x\.png"),
        (CLEAN + "img/NA/dawn/0.png,007,dawn,g0\n", "lists NA/dawn/0.png twice, as NA/dawn/g0 and as 007"),
        (CLEAN.replace(",dawn", ",Dawn", 1), "'Dawn' .* 'dawn' .* letter case"),
        (CLEAN.replace(",g1", ',"g1', 1), "unclosed quote"),
        ("path,category,condition\n", "no rows"),
        ("", "no column named"),
    ],
    ids=range(10),
)
def test_an_ambiguous_manifest_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(UsageError, match=message):
        load(saved(text))


def test_another_encoding_is_refused_rather_than_guessed(saved):
    with pytest.raises(UsageError, match="line 2: the text is not UTF-8"):
        load(saved(CLEAN.replace(",NA", ",é"), encoding="cp1252"))


def test_kth_tips_loads_through_a_manifest(tmp_path):
    dataset = load(kth_manifest(tmp_path))
    assert dataset.counts.sum(axis=0).tolist() == [[27] * 3] * 9
    assert len(make_split(dataset, None, 1).cells) == 18

"""A CSV file with a row per image."""

import csv
import io
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path

from oodbench.data.listing import Entry, Listing, clean, common_folder, some
from oodbench.errors import UsageError, unknown

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
FIELDS = ("path", "category", "condition", "group")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # rows
_SLOT = re.compile(r"\{([^{}]+)\}")


def list_manifest(path: Path, columns: Mapping[str, str]) -> Listing:
    """`columns` maps a field to a column's name, or to a template such as `images/{file}.png`."""
    for name in columns:
        if name not in FIELDS:
            raise unknown("--column field", name, FIELDS)
    given = {name: name for name in FIELDS[:3]} | dict(columns)
    templates = {name: text if _SLOT.search(text) else f"{{{text}}}" for name, text in given.items()}
    try:
        rows, unused = _read_rows(path, templates)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: the text is not UTF-8. Save it as 'CSV UTF-8'.") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    if not rows:
        raise UsageError(f"{path} has a header but no rows. Add a row for each image.")
    folder = path.parent.as_posix()
    files = [posixpath.normpath(posixpath.join(folder, row[0].replace("\\", "/"))) for row in rows]
    listing = list_files(files, [row[1:] for row in rows])
    listing.watched.append(str(path))
    if unused:
        listing.notes.append(f"columns of the manifest that are not used: {some(unused, 8)}")
    return listing


def list_files(files: list[str], labels: Sequence[Sequence[str]]) -> Listing:
    """Image files by absolute path, each with its category, condition and group."""
    skip = len(common_folder(files))
    entries = [
        Entry(clean(file[skip:]), clean(category), clean(condition), clean(group), place)
        for place, (file, (category, condition, group)) in enumerate(zip(files, labels, strict=True))
    ]

    def chosen(places: list[int]) -> list[str]:
        return [files[place] for place in places]

    return Listing(entries, lambda places: iter(chosen(places)), chosen)


def _read_rows(path: Path, templates: dict[str, str]) -> tuple[list[list[str]], list[str]]:
    """Each row's four fields, and the names of the columns that none of them draws on."""
    text = path.read_text(encoding="utf-8-sig")
    delimiter, above = _find_header(path, text, _named_in(templates))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    header = next(islice(reader, above, None))
    keys = [_key(cell) for cell in header]
    templates = {"group": "{group}" if "group" in keys else ""} | templates
    used = _named_in(templates)
    if twice := sorted(key for key in used if keys.count(key) > 1):
        raise UsageError(f"{path} has two columns named {twice[0]!r}. Rename or remove one.")
    getters = [_getter(templates[name], keys) for name in FIELDS]
    rows = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or row == header:
                continue
            if any(cells[len(keys) :]):
                raise csv.Error(f"it has more values than the header. Quote any that holds a {delimiter!r}")
            cells += [""] * (len(keys) - len(cells))
            values = [getter(cells) for getter in getters]
            if not all(values[:3]):
                raise csv.Error(f"the {FIELDS[values.index('')]} is empty. Fill it in, or remove the row")
            if any("\n" in value or "\0" in value for value in values):
                raise csv.Error("a value runs over several lines or is not text. Look for an unclosed quote")
            rows.append(values)
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}.") from None
    return rows, [cell.strip() for cell, key in zip(header, keys, strict=True) if key and key not in used]


def _key(column: str) -> str:
    return "_".join(clean(column).casefold().split())


def _named_in(templates: Mapping[str, str]) -> set[str]:
    return {_key(name) for template in templates.values() for name in _SLOT.findall(template)}


def _getter(template: str, keys: list[str]) -> Callable[[list[str]], str]:
    """A field's value in a row: empty if any column that it draws on is."""
    parts = _SLOT.split(template)
    places = [keys.index(_key(name)) for name in parts[1::2]]

    def value(cells: list[str]) -> str:
        parts[1::2] = chosen = [cells[place] for place in places]
        return "".join(parts) if all(chosen) else ""

    return value


def _find_header(path: Path, text: str, wanted: set[str]) -> tuple[str, int]:
    """The delimiter under which an early row names all the wanted columns, and the rows above that one."""
    nearest: list[str] = []
    for delimiter in _DELIMITERS:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for above, row in enumerate(islice(rows, _HEADER_WITHIN)):
                if wanted <= set(map(_key, row)):
                    return delimiter, above
                nearest = max(nearest, row, key=lambda row: (len(wanted & set(map(_key, row))), len(row)))
        except csv.Error:  # such as one endless field, under the wrong delimiter
            continue
    missing = sorted(wanted - set(map(_key, nearest)))
    options = " ".join(f"--column {name}=NAME" for name in FIELDS if name in missing) or "--column"
    raise UsageError(
        f"{path} has no column named {' or '.join(map(repr, missing))}. Its header seems to be: "
        f"{some([cell.strip()[:60] for cell in nearest], 20) or '(empty)'}. Add or rename the columns, "
        f"or say which is which with {options}."
    )

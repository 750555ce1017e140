"""Labels from the names of the files in a folder or an archive."""

import re
from collections.abc import Callable
from pathlib import Path

import parse

from oodbench.data.containers import IMAGE_SUFFIXES, Container, open_container
from oodbench.data.declaration import Labeller, Labels
from oodbench.data.listing import Entry, Listing, clean, common_folder, count, some
from oodbench.data.manifest import MANIFEST_SUFFIXES
from oodbench.errors import UsageError


def list_by_labeller(path: Path, labeller: Labeller, example: str) -> Listing:
    """A known set, whose file names alone give the labels and the ids, whatever folders they lie in."""
    container = open_container(path)
    listing = _list(container, lambda name: labeller(name.rpartition("/")[2]), example)
    if not listing.entries:
        raise _nothing_found(path, container, f"no image there is named like {example}", "Check the path.")
    for entry in listing.entries:
        entry.id = entry.id.rpartition("/")[2]
    return listing


def list_by_pattern(path: Path, pattern: str | None, command: str, guess_folders: bool) -> Listing:
    """`command` is the line to complete if nothing matches, with `{}` for the path."""
    labeller = None if pattern is None else pattern_labeller(pattern)
    container = open_container(path)
    if labeller is None and guess_folders:
        labeller = _folder_labeller(container.names)
    expected = repr(pattern) if pattern else "category/condition/image"
    listing = _list(container, labeller or (lambda name: None), expected)
    if not listing.entries:
        cause = f"no image there matches {expected}" if labeller else "where the labels are is not known"
        advice = (
            "Complete one of these lines:\n"
            f"  {command.replace('{}', str(path))} --pattern '...{{category}}...{{condition}}...'\n"
            f"  {command.replace('{}', 'FILE.csv')} --column path=... --column category=... "
            "--column condition=...\n"
            f"  {command.replace('{}', 'FILE.npz')}"
        )
        raise _nothing_found(path, container, cause, advice)
    skip = len(common_folder([entry.id for entry in listing.entries]))
    for entry in listing.entries:
        entry.id = entry.id[skip:]
    return listing


def pattern_labeller(pattern: str) -> Labeller:
    """Matches the end of a path: as many of its parts as the pattern has, so that no field spans a slash."""
    text = clean(pattern).replace("\\", "/").removeprefix("./")
    anything = parse.with_pattern(r".*?")(lambda text: text)
    try:
        parser = parse.compile(re.sub(r"\*+", "{:anything}", text), {"anything": anything})
        parser.parse("")  # it compiles on first use
    except (ValueError, KeyError, NotImplementedError, re.error) as error:
        raise UsageError(f"the pattern {pattern!r} cannot be read: {error}. Check its braces.") from None
    if missing := [f"{{{name}}}" for name in ("category", "condition") if name not in parser.named_fields]:
        raise UsageError(
            f"the pattern {pattern!r} lacks {' and '.join(missing)}. "
            "Write it like 'obj{category}__{condition}.png', in quotes."
        )
    parts, grouped = text.count("/") + 1, "group" in parser.named_fields

    def label(name: str) -> Labels | None:
        found = parser.parse("/".join(name.split("/")[-parts:]), evaluate_result=False)
        if found is None:
            return None
        # The matched text, not parse's converted value: 007 stays 007.
        return found.match["category"], found.match["condition"], found.match["group"] if grouped else ""

    return label


def _folder_labeller(names: list[str]) -> Labeller:
    """Exactly category/condition/image, below any folders that wrap the whole set."""
    images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    deepest = max((name.count("/") for name in images), default=0)
    wrappers = max(0, min(common_folder(images).count("/"), deepest - 2))

    def label(name: str) -> Labels | None:
        parts = name.split("/")[wrappers:]
        return (parts[0], parts[1], "") if len(parts) == 3 else None

    return label


def _list(container: Container, labeller: Callable[[str], Labels | bool | None], expected: str) -> Listing:
    entries, unmatched = [], []
    shared: dict[str, str] = {}  # one string per label, however many images carry it
    for place, name in enumerate(map(clean, container.names)):
        labels = labeller(name) if name.lower().endswith(IMAGE_SUFFIXES) else None
        if labels is None:
            unmatched.append(name)
        elif isinstance(labels, tuple):
            category, condition, group = map(shared.setdefault, labels, labels)
            entries.append(Entry(name, category, condition, group, place))
    notes = [f"left out {count(len(unmatched), 'file')} matching no pattern ({expected}): {some(unmatched)}"]
    return Listing(entries, container.read, container.files, container.folders, notes if unmatched else [])


def _nothing_found(path: Path, container: Container, cause: str, advice: str) -> UsageError:
    names = container.names
    if not names:
        return UsageError(f"{path} holds no files. Check the path.")
    lines = [f"{path}: {cause}. It holds {count(len(names), 'file')}, such as:"]
    lines += [f"  {name}" for name in names[:: -(-len(names) // 6)]]
    tables = [place for place, name in enumerate(names) if name.lower().endswith(MANIFEST_SUFFIXES)][:5]
    for place, raw in zip(tables, container.read(tables), strict=True):
        if isinstance(raw, str) and Path(raw).is_file():
            with Path(raw).open("rb") as file:
                raw = file.read(4096)
        if isinstance(raw, bytes):
            head = raw[:4096].decode("utf-8-sig", errors="replace").splitlines()[:2]
            lines += [f"{names[place]} begins:", *(f"  {line[:200]}" for line in head)]
    return UsageError(clean("\n".join([*lines, advice])))

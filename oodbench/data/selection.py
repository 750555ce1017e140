"""From a source's entries to those worth decoding. All that labels alone can show is checked here."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oodbench.data.bins import bin_conditions
from oodbench.data.declaration import Declaration, Origin
from oodbench.data.limits import MAX_CELLS
from oodbench.data.listing import Entry, Listing, count, in_order, some
from oodbench.data.pools import Shares, assign_pools
from oodbench.errors import UsageError, unknown
from oodbench.protocol.hashing import rank

Quotas = tuple[int, int, int]  # images kept per cell in the train, tune and test pools


def select(listing: Listing, declaration: Declaration, origin: Origin, quotas: Quotas | None) -> None:
    """Narrows `listing.entries`, and adds to its notes."""
    name = declaration.name
    entries = _each_once(listing.entries, name, listing.notes)
    if declaration.takes_goods:
        entries = _chosen_goods(entries, origin.goods)
    if origin.bins is not None:
        bin_conditions(entries, origin.bins)
    for kind in ("category", "condition", "group"):
        _check_spelling(entries, kind, name)
    _check_grid(entries, declaration, listing.notes)
    if 0 < len(loose := [entry.id for entry in entries if not entry.group]) < len(entries):
        listing.notes.append(f"{count(len(loose), 'image')} without a group, each its own: {some(loose)}")
    if quotas:
        entries = _trim(entries, declaration.shares, quotas)
    listing.entries = sorted(entries, key=lambda entry: entry.place)


def encode(labels: Sequence[str]) -> tuple[tuple[str, ...], NDArray[np.int32]]:
    """The distinct labels in order, and each label's number."""
    names = in_order(labels)
    numbers = {name: number for number, name in enumerate(names)}
    return names, np.array([numbers[label] for label in labels], np.int32)


def _each_once(entries: list[Entry], name: str, notes: list[str]) -> list[Entry]:
    first: dict[str, Entry] = {}
    repeated = []
    for entry in entries:
        if (earlier := first.setdefault(entry.id, entry)) is entry:
            continue
        if earlier.labels != entry.labels:
            one, other = ("/".join(filter(None, each.labels)) for each in (earlier, entry))
            raise UsageError(f"{name} lists {entry.id} twice, as {one} and as {other}. Keep one.")
        repeated.append(entry.id)
    if repeated:
        notes.append(f"{count(len(repeated), 'image')} listed again, and used once: {some(sorted(repeated))}")
    return list(first.values())


def _chosen_goods(entries: list[Entry], goods: Sequence[str]) -> list[Entry]:
    found = in_order(entry.category for entry in entries)
    for good in goods:
        if good not in found:
            raise unknown("good", good, found)
    if len(set(goods)) != 5 and (goods or len(found) > 5):
        raise UsageError(
            "MiscGoods is five of DAISO-10's goods: stuffed dolphin, stuffed whale, metal basket, imitation "
            f"plant and cup. The labels name {some(found, 12)}. Give those five to `oodbench data prepare` "
            "with --goods A,B,C,D,E."
        )
    return [entry for entry in entries if entry.category in (goods or found)]


def _check_spelling(entries: list[Entry], kind: str, name: str) -> None:
    """`Cat` beside `cat` may be a slip or a distinction, and a wrong guess would skew every score."""
    examples = {getattr(entry, kind): entry.id for entry in entries}
    if kind != "group" and "" in examples:
        raise UsageError(f"{name}: the {kind} of {examples['']} is empty. Fill it in, or remove the image.")
    spellings: dict[str, str] = {}
    for label in examples:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        if (other := spellings.setdefault(plain, label)) != label:
            raise UsageError(
                f"{name} has the {kind} {other!r} ({examples[other]}) and the {kind} {label!r} "
                f"({examples[label]}), which differ only in letter case, width or spaces. Spell them "
                "alike if they are one, or rename one if they are two."
            )


def _check_grid(entries: list[Entry], declaration: Declaration, notes: list[str]) -> None:
    cells = Counter((entry.category, entry.condition) for entry in entries)
    rows, columns = (in_order(cell[axis] for cell in cells) for axis in (0, 1))
    found = (
        f"{len(rows):,} x {len(columns):,} (categories: {some(rows, 12)}; conditions: {some(columns, 12)})"
    )
    if len(rows) * len(columns) > MAX_CELLS:
        raise UsageError(
            f"{declaration.name} has a grid of {found}, and the limit is {MAX_CELLS:,} cells. "
            "Check the labels, or merge numeric conditions with --bins."
        )
    if declaration.grid is None:
        return
    if (len(rows), len(columns)) != declaration.grid:
        raise UsageError(
            f"{declaration.name} needs a grid of {declaration.grid[0]} x {declaration.grid[1]}, but the "
            f"labels give {found}. Check the labels, and that the files are complete."
        )
    if empty := [f"{row}/{column}" for row in rows for column in columns if (row, column) not in cells]:
        raise UsageError(
            f"{declaration.name} has no image of {some(empty)}. Check that the files are complete."
        )
    expected = declaration.images_per_cell
    if odd := [
        f"{'/'.join(cell)} has {n}" for cell, n in sorted(cells.items()) if expected and n != expected
    ]:
        notes.append(f"each cell should have {expected} images, but {some(odd)}")


def pools_of(entries: Sequence[Entry], shares: Shares) -> NDArray[np.int8]:
    groups = np.array([entry.group or entry.id for entry in entries])
    _, category = encode([entry.category for entry in entries])
    _, condition = encode([entry.condition for entry in entries])
    return assign_pools(groups, category, condition, shares)


def _trim(entries: list[Entry], shares: Shares, quotas: Quotas) -> list[Entry]:
    """Each cell's quota from each pool, taken as splits draw: one image of every group before a second."""
    stock: dict[tuple[int, str, str], dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry, pool in zip(entries, pools_of(entries, shares).tolist(), strict=True):
        entry.pool = pool
        stock[pool, entry.category, entry.condition][entry.group].append(entry)
    kept = []
    for (pool, _, _), groups in stock.items():
        turns = [
            (turn, entry)
            for group in sorted(groups, key=lambda group: rank("kept groups", group))[: quotas[pool]]
            for turn, entry in enumerate(sorted(groups[group], key=lambda entry: rank("kept", entry.id)))
        ]
        kept += [entry for _, entry in sorted(turns, key=lambda pair: pair[0])[: quotas[pool]]]
    return kept

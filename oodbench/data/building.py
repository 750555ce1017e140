"""The one path from a listing of raw images to a prepared set."""

import hashlib
import io
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from oodbench.data import shelf
from oodbench.data.dataset import TRAIN
from oodbench.data.decoding import decode_into
from oodbench.data.images import Shape
from oodbench.data.listing import Entry, Listing, count, some
from oodbench.data.pools import Shares
from oodbench.data.selection import encode, pools_of
from oodbench.errors import UsageError
from oodbench.locations import write_atomically


def build(
    folder: Path, name: str, listing: Listing, shape: Shape, shares: Shares, revision: str
) -> shelf.About:
    """Decodes the listing into `folder`, unless the set that is there was made from the very same files."""
    places = [entry.place for entry in listing.entries]
    files = listing.files(places)
    watched = [os.fsencode(path) for path in (*files, *listing.watched)]
    # Both are taken before any image is read, so a file that changes meanwhile is noticed next time.
    stamps = shelf.stamps_of(watched)
    labelled = [(entry.id, *entry.labels) for entry in listing.entries]
    inputs = _digest(labelled, watched[: len(files)], shelf.stamps_of(watched[: len(files)]), revision)
    earlier = shelf.read_about(folder)
    partial = folder / shelf.PARTIAL
    shutil.rmtree(partial, ignore_errors=True)  # left by a process that was killed
    try:
        if earlier and earlier.contents.inputs == inputs:
            contents = earlier.contents
        else:
            shelf.check_room(folder, name, len(places), shape)
            _check_present(files, name)
            partial.mkdir()
            hashes = decode_into(partial / shelf.PIXELS, listing, shape, name)
            contents = _index(partial, name, listing, hashes, shape, shares, inputs)
        about = shelf.About(contents, watched, stamps, revision, tuple(listing.notes))
        shelf.publish(folder, about)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return about


def _digest(*values: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(values)).hexdigest()[:16]


def _check_present(files: list[str], name: str) -> None:
    if missing := [file for file in files if not os.path.isfile(file)]:  # noqa: PTH113  (for speed)
        raise UsageError(
            f"{name} lists {count(len(missing), 'file')} that cannot be found: {some(missing)}. Restore or "
            "remove them. In a manifest, paths count from the manifest's own folder, and letter case matters."
        )


def _index(
    partial: Path, name: str, listing: Listing, hashes: list[bytes], shape: Shape, shares: Shares, inputs: str
) -> shelf.Contents:
    """Writes the labels of the images that are kept, in the order of their ids."""
    rows = sorted(range(len(hashes)), key=lambda row: listing.entries[row].id)
    copies = _copies(rows, hashes)
    if listing.ready_split:
        notes = _leaks(copies, listing.entries)
    else:
        dropped, notes = _drop_copies(copies, listing.entries)
        rows = [row for row in rows if row not in dropped]
    if not rows:
        raise UsageError(f"{name} has no image to use: {'; '.join(notes)}. Check the files.")
    entries = [listing.entries[row] for row in rows]
    categories, category = encode([entry.category for entry in entries])
    conditions, condition = encode([entry.condition for entry in entries])
    pool = np.array([entry.pool for entry in entries], np.int8)
    if pool[0] < 0:
        pool = pools_of(entries, shares)
    index = io.BytesIO()
    np.savez(
        index,
        rows=np.array(rows),
        ids=np.array([entry.id for entry in entries]),
        groups=np.array([entry.group or entry.id for entry in entries]),
        category=category,
        condition=condition,
        pool=pool,
    )
    write_atomically(partial / shelf.INDEX, index.getvalue())
    labelled = [(entry.id, *entry.labels) for entry in entries]
    return shelf.Contents(
        content=_digest(labelled, pool.tobytes(), [hashes[row] for row in rows], listing.ready_split),
        inputs=inputs,
        categories=categories,
        conditions=conditions,
        shape=shape,
        file_sizes={file.name: file.stat().st_size for file in partial.iterdir()},
        grouped=any(entry.group for entry in entries),
        ready_split=listing.ready_split,
        notes=tuple(notes),
    )


def _copies(rows: list[int], hashes: list[bytes]) -> list[list[int]]:
    """The sets of two or more rows that have the same pixels."""
    first: dict[bytes, int] = {}
    later = defaultdict(list)
    for row in rows:
        if (original := first.setdefault(hashes[row], row)) != row:
            later[original].append(row)
    return [[original, *others] for original, others in later.items()]


def _drop_copies(copies: list[list[int]], entries: Sequence[Entry]) -> tuple[set[int], list[str]]:
    """A picture is kept once, so it cannot be on both sides of a split; in two cells, not at all."""
    repeats: list[list[int]] = []
    conflicts: list[list[int]] = []
    for rows in copies:
        (repeats if len({entries[row].labels[:2] for row in rows}) == 1 else conflicts).append(rows)
    spare = [row for rows in repeats for row in rows[1:]]
    disputed = [row for rows in conflicts for row in rows]
    notes = []
    if repeats:
        notes.append(f"left out {count(len(spare), 'duplicate image')}: {_pairs(repeats, entries)}")
    if conflicts:
        notes.append(
            f"left out {count(len(disputed), 'image')} whose duplicates have another category or condition: "
            + _pairs(conflicts, entries)
        )
    return {*spare, *disputed}, notes


def _leaks(copies: list[list[int]], entries: Sequence[Entry]) -> list[str]:
    """A ready split runs as it is, so its faults are only named."""
    leaks = [
        [inside[0], outside[0]]
        for rows in copies
        if (inside := [row for row in rows if entries[row].pool == TRAIN])
        and (outside := [row for row in rows if entries[row].pool != TRAIN])
    ]
    note = f"the ready split has {count(len(leaks), 'picture')} in both training and test: "
    return [note + _pairs(leaks, entries)] if leaks else []


def _pairs(copies: list[list[int]], entries: Sequence[Entry]) -> str:
    return some([f"{entries[rows[0]].id} = {entries[rows[1]].id}" for rows in copies])

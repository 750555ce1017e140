"""Many images into one file of pixels, on all cores and in bounded memory."""

import hashlib
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from joblib import Parallel, cpu_count, delayed, parallel_config

from oodbench.data.images import Raw, Shape, UnreadableImage, pixels_of, quiet_decoders
from oodbench.data.listing import Listing, count
from oodbench.data.progress import progress
from oodbench.errors import UsageError

_BATCH_BYTES = 2**22
_BATCH_IMAGES = 512
_SMALL_JOB = 4  # batches that take less time than starting processes would
_MOST_FAULTS = 10
_WORKER_IDLE_SECONDS = 10


def decode_into(file: Path, listing: Listing, shape: Shape, name: str) -> list[bytes]:
    """Writes the images one after another, and returns a hash of each one's pixels."""
    file.touch()
    entries = listing.entries
    batches = _batches(listing.read([entry.place for entry in entries]), shape)
    head = list(islice(batches, _SMALL_JOB + 1))
    workers = cpu_count() if len(head) > _SMALL_JOB else 1
    jobs = (
        delayed(_write_batch)(file, start, batch, shape, listing.square_side)
        for start, batch in chain(head, batches)
    )
    with parallel_config("loky", idle_worker_timeout=_WORKER_IDLE_SECONDS):
        parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    hashes: list[bytes] = []
    faults: list[str] = []
    title = f"Preparing {name}: {count(len(entries), 'image')} at {shape[1]} x {shape[0]}"
    with (
        progress(title, len(entries)) as report,
        warnings.catch_warnings(action="ignore", category=UserWarning),  # joblib's, on stopping early
        closing(parallel(jobs)) as results,
    ):
        for batch_hashes, batch_faults in results:
            hashes += batch_hashes
            faults += [f"  {entries[row].id}: {cause}" for row, cause in batch_faults]
            report(len(hashes))
            if len(faults) >= _MOST_FAULTS:
                break
    if faults:
        amount = ("at least " if len(hashes) < len(entries) else "") + count(len(faults), "image")
        advice = "Replace or remove such files (in a manifest, their rows too; an archive, after unpacking)."
        raise UsageError(
            "\n".join([f"{name} has {amount} that cannot be read:", *faults[:_MOST_FAULTS], advice])
        )
    with file.open("r+b") as written:
        os.fsync(written.fileno())
    return hashes


def _batches(raws: Iterable[Raw], shape: Shape) -> Iterator[tuple[int, list[Raw]]]:
    """Runs of images, each with the row of its first. Their weight bounds their memory and their time."""
    batch: list[Raw] = []
    start = weight = 0
    for raw in raws:
        batch.append(raw)
        if isinstance(raw, str):
            weight += Path(raw).stat().st_size
        else:
            weight += len(raw) if isinstance(raw, bytes) else raw.nbytes
        if len(batch) == _BATCH_IMAGES or max(weight, len(batch) * math.prod(shape) // 4) >= _BATCH_BYTES:
            yield start, batch
            batch, start, weight = [], start + len(batch), 0
    if batch:
        yield start, batch


def _write_batch(
    file: Path, start: int, raws: list[Raw], shape: Shape, square_side: int | None
) -> tuple[list[bytes], list[tuple[int, str]]]:
    hashes, faults = [], []
    with quiet_decoders(), file.open("r+b", buffering=2**20) as output:
        output.seek(start * math.prod(shape))
        for row, raw in enumerate(raws, start):
            try:
                pixels = pixels_of(raw, shape, square_side)
            except UnreadableImage as fault:
                faults.append((row, str(fault)))
                pixels = bytes(math.prod(shape))
            output.write(pixels)
            hashes.append(hashlib.sha256(pixels).digest()[:16])
    return hashes, faults

"""Every draw, seed and key is a SHA-256 hash of names, so it is the same on any machine and version."""

import hashlib
from collections.abc import Iterable

import msgspec


def rank(*names: object) -> bytes:
    """A sort key that orders names at random. The leading names say which draw it is."""
    return hashlib.sha256("\x1f".join(map(str, names)).encode(errors="surrogateescape")).digest()


def shuffled(names: Iterable[str], *draw: object) -> list[int]:
    """The positions of `names` in the order of the named draw."""
    ranks = [rank(*draw, name) for name in names]
    return sorted(range(len(ranks)), key=ranks.__getitem__)


def seed(*names: object) -> int:
    return int.from_bytes(rank(*names)[:4], "big")


def digest(*values: object) -> str:
    """A short fingerprint of JSON-like values. The order of a mapping's keys does not count."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:16]

"""Random numbers that depend on nothing but their names."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Draw:
    """The draws of one toy. Each is a hash of its name, so adding one changes no other."""

    toy: str

    def __call__(self, name: str, low: float, high: float) -> float:
        digest = hashlib.sha256(f"{self.toy}/{name}".encode()).digest()
        return low + (high - low) * int.from_bytes(digest[:6], "big") / 2**48

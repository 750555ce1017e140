"""Setting torch up so that a training is fast, and the same from run to run."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from oodbench.protocol.hashing import seed


@contextmanager
def configured(device: torch.device, precision: str, threads: int) -> Iterator[None]:
    """Torch's global settings for one training; they are put back afterwards."""
    before = torch.get_num_threads(), torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()
    torch.set_num_threads(threads)
    # Weights must be drawn in float64 for a float64 run to agree across instruction sets.
    torch.set_default_dtype(torch.float64 if precision == "float64" else torch.float32)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device)
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.set_default_dtype(before[1])
        if device.type == "cuda":
            torch.use_deterministic_algorithms(before[2])


def autocast(device: torch.device, precision: str) -> torch.autocast:
    # Cached casts would outlive a captured step, and the updates that a method makes within one.
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=precision == "bfloat16", cache_enabled=False)


def on_host(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Contiguous copies on the CPU, after one transfer. Each wait for a shared card takes milliseconds."""
    parts = [each.contiguous().view(-1).view(torch.uint8) for each in tensors if each.is_cuda]
    fetched = iter(torch.cat(parts).cpu().split([len(part) for part in parts]) if parts else ())
    return [
        next(fetched).clone().view(each.dtype).view(each.shape)
        if each.is_cuda
        else each.clone(memory_format=torch.contiguous_format)
        for each in tensors
    ]


def seed_everything(*names: object) -> None:
    torch.manual_seed(seed(*names))
    np.random.seed(seed(*names))
    random.seed(seed(*names))


def random_streams(device: torch.device) -> list[Any]:
    """The global generators, which dropout and a method's code may draw from."""
    streams = [torch.default_generator, np.random.random.__self__, random.random.__self__]  # type: ignore[attr-defined]
    return streams + ([torch.cuda.default_generators[device.index]] if device.type == "cuda" else [])

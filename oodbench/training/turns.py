"""Several trainings in one process, a step each in turn.

A card runs one process at a time, and a small network's kernels leave most of it idle. Kernels on different
streams of one process do overlap.
"""

import gc
import random
import sys
from collections import deque
from collections.abc import Collection, Generator, Sequence
from contextlib import ExitStack, closing

import numpy as np
import torch

Steps = Generator[None, None, None]


class _Lane:
    """What a training takes for global, kept apart: the stream, the generators and the user's modules."""

    def __init__(self, steps: Steps, device: torch.device, modules: Collection[str]) -> None:
        self.steps, self.device, self.module_names = steps, device, modules
        self.modules: dict = {}
        self.states = _random_states()
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.generator = torch.Generator(device)

    def advance(self) -> bool:
        """Take one step. False once there is none left."""
        sys.modules.update(self.modules)
        torch.set_rng_state(self.states[0])
        np.random.set_state(self.states[1])
        random.setstate(self.states[2])
        if self.stream is not None:
            torch.cuda.set_stream(self.stream)
            torch.cuda.default_generators[self.device.index].graphsafe_set_state(self.generator)
        try:
            return next(self.steps, False) is None
        finally:
            self.states = _random_states()
            self.modules = {name: sys.modules.pop(name) for name in self.module_names if name in sys.modules}


def _random_states() -> tuple:
    return torch.get_rng_state(), np.random.get_state(), random.getstate()


def take_turns(trainings: Sequence[Steps], device: torch.device, modules: Collection[str] = ()) -> None:
    """Run generators to their ends. Each gives what it would alone, and imports `modules` for itself."""
    modules = [name for name in modules if name not in sys.modules]
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.callback(_leave_card, torch.cuda.current_stream(device))
        lanes = deque(_Lane(stack.enter_context(closing(each)), device, modules) for each in trainings)
        while lanes:
            if (lane := lanes.popleft()).advance():
                lanes.append(lane)


def _leave_card(stream: torch.cuda.Stream) -> None:
    torch.cuda.set_stream(stream)
    # A graph frees its stream's cuBLAS workspace when it is collected, even if a later graph has taken it up.
    gc.collect()

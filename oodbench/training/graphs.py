"""Replaying a step as a CUDA graph, which saves a small network the cost of launching its kernels."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from oodbench.training.device import on_host
from oodbench.training.learner import Learner
from oodbench.training.state import State

CHECKED_STEPS = 3


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    indices: Tensor  # the graph's input
    forwarded: int


class Stepper:
    """Takes a learner's steps: captured where that is declared safe and proves exact, eagerly otherwise."""

    def __init__(self, learner: Learner, capturable: bool) -> None:
        self.learner = learner
        self.capturing = capturable and learner.device.type == "cuda"
        self.graph: _Graph | None = None
        self.execution = "eager"
        if self.capturing:
            # The first step, and batches of another size, are eager on purpose.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype feature")
            for group in learner.optimizer.param_groups:
                group["lr"] = torch.tensor(float(group["lr"]), dtype=torch.float32, device=learner.device)
                group["capturable"] = True

    def step(self, indices: Tensor) -> None:
        # The optimiser makes its state in its first step, and a graph must find that state in place.
        ready = self.capturing and self.graph is None and any(self.learner.optimizer.state.values())
        if ready and len(indices) == self.learner.context.batch_size:
            self._try_capture(indices)
        if self.graph is not None and len(indices) == len(self.graph.indices):
            self._replay(self.graph, indices)
        else:
            self.learner.step(indices)

    def _replay(self, graph: _Graph, indices: Tensor) -> None:
        graph.indices.copy_(indices)
        graph.graph.replay()
        self.learner.forwarded += graph.forwarded

    def _try_capture(self, indices: Tensor) -> None:
        learner = self.learner
        start, forwarded, factor = learner.capture(), learner.forwarded, learner.schedule.factor
        try:
            expected = self._trial_steps(indices, None)
            learner.restore(start)
            graph = record_graph(learner, indices)
            learner.restore(start)
            if not _identical(expected, self._trial_steps(indices, graph)):
                raise RuntimeError("a replayed step differs from the eager one")
            self.graph, self.execution = graph, "captured"
        except RuntimeError as error:
            self.capturing = False
            self.execution = f"eager, since capture failed: {str(error).splitlines()[0]}"
        learner.restore(start)
        learner.forwarded, learner.schedule.factor = forwarded, factor

    def _trial_steps(self, indices: Tensor, graph: _Graph | None) -> State:
        """A few steps on changing images and progress, which show up any value that a graph has frozen."""
        for step in range(CHECKED_STEPS):
            self.learner.set_progress(step / CHECKED_STEPS)
            other = (indices + step) % len(self.learner.context.train)
            if graph is None:
                self.learner.step(other)
            else:
                self._replay(graph, other)
        return self.learner.capture()


def record_graph(learner: Learner, indices: Tensor) -> _Graph:
    static, graph, stream = indices.clone(), torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    if stream == torch.cuda.default_stream():  # which cannot capture
        stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            learner.step(static)  # libraries set up their workspaces per stream, which capture forbids
            # A wait for the device raises cleanly here. Within a capture it would spoil the random generator.
            torch.cuda.set_sync_debug_mode("error")
            try:
                learner.step(static)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            before = learner.forwarded
            with torch.cuda.graph(graph, stream=stream):
                learner.step(static)
    finally:
        torch.cuda.current_stream().wait_stream(stream)
    return _Graph(graph, static, learner.forwarded - before)


def _identical(first: State, second: State) -> bool:
    return first.tree == second.tree and all(
        map(torch.equal, on_host(first.tensors), on_host(second.tensors))
    )

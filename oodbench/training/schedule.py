"""Applies a method's learning-rate schedule, or the protocol's, to the main optimiser."""

from collections.abc import Sequence

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from oodbench.methods.base import Method
from oodbench.protocol.protocols import Protocol


class RateSchedule:
    """The protocol's schedule yields to a method that manages the learning rate in any way.

    That is a `schedule` hook, a torch scheduler on the main optimiser, or an assignment to a group's `lr`.
    """

    def __init__(
        self, method: Method, optimizer: Optimizer, protocol: Protocol, schedulers: Sequence[LRScheduler]
    ) -> None:
        self.method, self.optimizer = method, optimizer
        self.base_rates = [float(group["lr"]) for group in optimizer.param_groups]
        self.has_hook = type(method).schedule is not Method.schedule
        has_scheduler = any(scheduler.optimizer is optimizer for scheduler in schedulers)
        self.is_active = self.has_hook or (protocol.has_schedule and not has_scheduler)
        self.factor = 1.0

    def apply(self, progress: float) -> None:
        """Set the factor for the next step."""
        if not self.is_active:
            return
        self.factor = self.method.schedule(progress)
        for group, base_rate in zip(self.optimizer.param_groups, self.base_rates, strict=False):
            if isinstance(group["lr"], Tensor):  # a CUDA graph reads it
                group["lr"].fill_(base_rate * self.factor)
            elif self.has_hook:
                group["lr"] = base_rate * self.factor

    def step_optimizer(self) -> None:
        """The protocol's factor holds only during the update, so a method finds its own value in `lr`."""
        scaled_groups = [
            (group, base_rate)
            for group, base_rate in zip(self.optimizer.param_groups, self.base_rates, strict=False)
            if not self.has_hook and not isinstance(group["lr"], Tensor) and group["lr"] == base_rate
        ]
        for group, base_rate in scaled_groups:
            group["lr"] = base_rate * self.factor
        self.optimizer.step()
        for group, base_rate in scaled_groups:
            group["lr"] = base_rate

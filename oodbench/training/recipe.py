"""What the loop is asked to do, and what it gives back. No torch, so that a planner can build these."""

from dataclasses import dataclass

from oodbench.data.splits import Split
from oodbench.methods.info import MethodInfo
from oodbench.models.spec import ModelSpec
from oodbench.protocol.protocols import Protocol
from oodbench.protocol.settings import Value

CURVE_POINTS = 6


@dataclass(frozen=True)
class Recipe:
    """One weight trajectory."""

    method: MethodInfo
    settings: dict[str, Value]
    model: ModelSpec
    split: Split
    batch_size: int
    protocol: Protocol

    @property
    def threads(self) -> int:
        return self.protocol.threads

    @property
    def shares(self) -> tuple[str, ...]:
        """The hyperparameters whose values share one training. A schedule depends on `epochs`."""
        suspended = {name for name, switch in self.method.shares_unless.items() if self.settings.get(switch)}
        suspended |= {"epochs"} if self.protocol.has_schedule else set()
        return tuple(name for name in self.method.shares if name not in suspended)

    @property
    def seed_names(self) -> tuple[int | str, ...]:
        """What all seeds of the training derive from. The method is no part of it, so methods are paired."""
        trial = self.split.trial
        return (trial, self.split.digests["train"]) if self.protocol.seeds_per_split else (trial,)


@dataclass(frozen=True)
class Readout:
    """Where one case is read off a trajectory."""

    name: str
    epochs: int
    bn_momentum: float

    @property
    def curve_epochs(self) -> set[int]:
        return {-(-self.epochs * point // CURVE_POINTS) for point in range(1, CURVE_POINTS + 1)}


class Diverged(ArithmeticError):
    """The loss or the predictions are no longer finite."""

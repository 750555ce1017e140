import oodbench
from oodbench.methods.baseline import Baseline


@oodbench.register("late_stopping")
class LateStopping(Baseline):
    """The baseline, trained long after InD accuracy has settled."""

    epochs: int = oodbench.preset("late_epochs")

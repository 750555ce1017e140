import oodbench
from oodbench.methods.base import Method


@oodbench.register("baseline")
class Baseline(Method):
    """Cross-entropy, with the protocol's optimiser and schedule."""

    shares = ("epochs", "bn_momentum")
    capturable = True

import oodbench
from oodbench.methods.invariance_loss import InvarianceLoss


@oodbench.register("three_together")
class ThreeTogether(InvarianceLoss):
    """Late stopping, tuned BN and the invariance loss in one training."""

    epochs: int = oodbench.preset("late_epochs")
    bn_momentum: float = oodbench.tuned_by("tuned_bn", unless_preset="joint_bn_momentum")
    lam: float = oodbench.tuned_by("invariance_loss", unless_preset="joint_lam")
    redraw_every: int = oodbench.tuned_by("invariance_loss", unless_preset="joint_redraw_every")

    needs_batchnorm = True

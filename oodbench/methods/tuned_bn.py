import oodbench
from oodbench.methods.baseline import Baseline


@oodbench.register("tuned_bn")
class TunedBN(Baseline):
    """The baseline, with the momentum of batch normalisation tuned."""

    bn_momentum: float = oodbench.preset("tuned_bn_momentum")

    needs_batchnorm = True

"""Ioffe and Szegedy, "Batch normalization", ICML 2015, algorithm 2; named by Wu and Johnson, 2021."""

import oodbench


@oodbench.register("precise_bn")
class PreciseBN(oodbench.Method):
    """The baseline, with BN's statistics recomputed on the training set at the final weights."""

    shares = ("epochs", "bn_momentum")
    capturable = True
    needs_batchnorm = True

    def finish(self, model: oodbench.Classifier) -> None:
        self.context.recompute_batchnorm()

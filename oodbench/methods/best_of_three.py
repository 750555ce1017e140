from oodbench.methods.info import MethodInfo

# A selection over records: it trains nothing of its own. A tie goes to the earlier part.
BEST_OF_THREE = MethodInfo(
    name="best_of_three",
    summary="Whichever of late stopping, tuned BN and the invariance loss won the tuning trial.",
    parts=("late_stopping", "tuned_bn", "invariance_loss"),
)

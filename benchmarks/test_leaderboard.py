"""The checks of the reference leaderboard: one item per entry, under the case's id."""

import oodbench

board = oodbench.Board("../baselines", page="../leaderboard.md")

"""The names under which values are stored."""

# Of every run: 1 or 0.
FAILURE, STOP = "failure", "stop"
# Of each approval that was answered: 1 or 0.
REJECTION = "rejection"
# Seconds, of a run that succeeded.
TIME = "time"
# Dollars, with those of the run's children.
COST = "cost"
# 1 for a run whose cost lacks a price, or has an estimate.
UNPRICED, ESTIMATED = "unpriced", "estimated"
SCORE = "score"

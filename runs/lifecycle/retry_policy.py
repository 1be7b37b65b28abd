"""Why an attempt may end without ending its run, and when the run is given up.

When a process dies, any of its runs may be the cause. After one death they all simply go on. A run
that has been through two is a suspect. Suspects run apart from other runs, in three groups, and a
group that dies again is split again. A run is failed only for a death in which it was alone.
"""

import math
from typing import NamedTuple

from agentseek.core.config.options import options
from runs.models import Run

# These are stored in `Run.earlier_attempts`.
WORKER_LOST, HANDED_OVER, DATABASE_FAILED = "worker lost", "handed over", "database failed"
# This is also the `cancel_reason` of a run that its worker was too busy to end.
TIMED_OUT = "timeout"
_GROUPS = 3


class RunTimeout(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The run took longer than RUN_TIMEOUT_SECONDS ({seconds:g}).")


class WorkerLoad(NamedTuple):
    """What a worker held when it was lost."""

    runs: int
    suspects: int


class Verdict(NamedTuple):
    """The run's new values of these two fields."""

    failures: int
    group_size: int


def may_retry_after_database_error(run: Run) -> bool:
    return run.count_outcomes(DATABASE_FAILED) < options().run_max_attempts


def judge(run: Run, reason: str, load: WorkerLoad | None) -> Verdict:
    limit = options().run_max_attempts
    if reason != WORKER_LOST or load is None:
        is_too_often = reason == DATABASE_FAILED and not may_retry_after_database_error(run)
        return Verdict(run.failures + is_too_often, run.group_size)
    deaths = run.count_outcomes(WORKER_LOST) + 1
    # A process without a supervisor cannot keep suspects apart from the other runs.
    together = load.suspects if run.group_size else load.runs
    return Verdict(
        failures=min(run.failures + 1, limit if together <= 1 else limit - 1),
        group_size=max(math.ceil(together / _GROUPS), 1) if deaths >= min(2, limit) else 0,
    )

"""Why an attempt may end without ending its run, and when the run is given up.

When a process dies, any of its runs may be the cause, or none. After one death they all simply go
on. A run that has been through two is a suspect. Suspects start in three groups, and a group that
dies again is split again. A suspect that outlives its probation is cleared, which makes room for
the next. A run is failed only for a death in which it was alone, or for three as the only suspect.
A parent that was waiting for a child in the same process does not count: the child stands for both.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from agentseek.core.config.options import options
from runs.models import Run
from runs.values import EarlierAttempt

# These are stored in `Run.earlier_attempts`.
WORKER_LOST, HANDED_OVER, DATABASE_FAILED = "worker lost", "handed over", "database failed"
# This is also the `cancel_reason` of a run that its worker was too busy to end.
TIMED_OUT = "timeout"
_GROUPS = 3
# How much longer a probation may be after each further death.
_GROWTH = 6


class RunTimeout(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The run took longer than RUN_TIMEOUT_SECONDS ({seconds:g}).")


class WorkerLoad(NamedTuple):
    """What a worker held when it was lost."""

    runs: int
    suspects: int
    # The ids of the runs that had lent their slots. The two counts leave them out.
    lenders: Sequence[str] = ()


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
    if str(run.pk) in load.lenders:
        return Verdict(run.failures, run.group_size)
    deaths = run.count_outcomes(WORKER_LOST) + 1
    together = load.suspects if run.group_size else load.runs
    if load.runs <= 1 and deaths >= limit:
        failures = limit
    else:
        # A process without a supervisor has other runs beside its suspects, and one of those may
        # be the cause. But a run that is the cause twice becomes a suspect too.
        failures = run.failures + (run.group_size > 0 and load.suspects <= 1)
    group_size = max(math.ceil(together / _GROUPS), 1) if deaths >= min(2, limit) else 0
    return Verdict(failures, group_size)


def probation_seconds(run: Run) -> float:
    """A deadly run dies about as soon as it did before, so twice that long clears a suspect.

    But kills from outside may come hours apart, which must not keep the other suspects waiting. So
    there is a limit. It grows with each death, until it is enough for a run that kills slowly.
    """
    lost = _lost_attempts(run)
    longest = options().lease_seconds / 2 * _GROWTH ** min(max(len(lost) - 2, 0), 10)
    lived = _seconds_of(lost[-1]) if lost else longest
    return min(2 * max(lived, options().tick_seconds), longest)


def is_bystander(suspect: Run, deadly: Run) -> bool:
    """Whether the suspect last died beside the deadly run, after living far longer than that does.

    It then needs no probation, which would be long. A copy of the deadly run is no bystander.
    """
    own, others = _lost_attempts(suspect), _lost_attempts(deadly)
    is_shared = bool(own) and any(past.worker == own[-1].worker for past in others)
    return is_shared and _seconds_of(own[-1]) > 2 * _seconds_of(others[-1])


def _lost_attempts(run: Run) -> list[EarlierAttempt]:
    return [past for past in run.earlier_attempts or () if past.outcome == WORKER_LOST]


def _seconds_of(attempt: EarlierAttempt) -> float:
    return (attempt.ended_at - attempt.started_at).total_seconds()

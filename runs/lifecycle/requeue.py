"""Putting a running run back in the queue for another attempt, and clearing it of suspicion."""

from collections.abc import Collection, Sequence
from uuid import UUID

from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from runs.lifecycle.dispatch import dispatch_on_commit
from runs.lifecycle.fence import Lease, RunOperation
from runs.lifecycle.retry_policy import TIMED_OUT, WorkerLoad, is_bystander, judge
from runs.lifecycle.transitions import next_status
from runs.models import Run, RunStatus
from runs.streaming import log
from runs.values import EarlierAttempt
from threads.models import Thread


class Requeue(RunOperation[None]):
    """The worker that holds the run gives it back."""

    def __init__(self, lease: Lease, reason: str) -> None:
        self.fence, self.reason = lease, reason

    def write(self, alias: str, run: Run) -> None:
        _requeue(run, self.reason)


class ClearSuspect(RunOperation[None]):
    """The run has outlived its probation. See `runs.lifecycle.retry_policy`."""

    def write(self, alias: str, run: Run) -> None:
        run.failures = run.group_size = 0
        Run.objects.filter(pk=run.pk).update(failures=0, group_size=0)


def requeue_lost(
    tokens: Sequence[tuple[UUID, int]], reason: str, load: WorkerLoad | None = None
) -> list[Run]:
    """Requeue the runs that are still in these attempts. Whoever held them can write no more."""
    taken = []
    for run_id, attempt in tokens:
        held = Run.objects.light().filter(pk=run_id, attempt=attempt, status=RunStatus.RUNNING)
        with atomic():
            # A frozen worker may hold the lock for a few seconds more. The next sweep tries again.
            threads = Thread.objects.filter(pk__in=held.values("thread_id"))
            is_locked = threads.select_for_update(no_key=True, skip_locked=True).values("pk")[:1]
            if is_locked and (run := held.select_for_update(no_key=True).first()):
                _requeue(run, reason, load)
                taken.append(run)
    return taken


def clear_bystanders(lost: Collection[UUID]) -> None:
    """If one of these runs has turned out to be deadly, clear the suspects that it has made."""
    for deadly in Run.objects.light().orphaned().filter(pk__in=lost, cancel_requested_at=None):
        with atomic():
            waiting = Run.objects.light().waiting_suspects()
            locked = waiting.select_for_update(no_key=True, skip_locked=True)
            cleared = [run.pk for run in locked if is_bystander(run, deadly)]
            Run.objects.filter(pk__in=cleared).update(failures=0, group_size=0)


def _requeue(run: Run, reason: str, load: WorkerLoad | None = None) -> None:
    now, verdict = clock.now(), judge(run, reason, load)
    # Such a run is then an orphan, and is ended as one.
    stop = {"cancel_requested_at": now, "cancel_reason": reason} if reason == TIMED_OUT else {}
    attempt = EarlierAttempt(run.attempt, run.worker, reason, run.updated_at, now)
    Run.objects.filter(pk=run.pk).update(
        status=next_status(run, RunStatus.PENDING),
        **verdict._asdict(),
        **stop,
        event_count=log.count_logged(run),
        earlier_attempts=[*(run.earlier_attempts or ()), attempt],
        updated_at=now,
    )
    # A suspect is left to the workers' polls, which put it in a group.
    if not verdict.group_size:
        dispatch_on_commit(run.pk)

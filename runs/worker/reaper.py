"""Taking over from workers that have died. It is safe to run in every process at once."""

import logging
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from django.db.models import BooleanField, ExpressionWrapper, Q
from django.db.models.functions import Now
from filelock import FileLock, Timeout

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.config.project import data_folder, project
from agentseek.core.db.bridge import atomic
from agentseek.core.db.writer import group_by
from runs.lifecycle.requeue import clear_bystanders, requeue_lost
from runs.lifecycle.retry_policy import TIMED_OUT, WORKER_LOST, WorkerLoad
from runs.models import Run, RunQuerySet, RunStatus, Worker

logger = logging.getLogger("agentseek.recovery")

# A run's id and its attempt.
Token = tuple[UUID, int]
_SECONDS_TO_END_BY_ITSELF = 4


def lock_file(worker: str) -> Path:
    """An embedded worker holds this for as long as it lives."""
    return data_folder(project().folder) / f"{worker}.lock"


class Reaper:
    """Requeues the runs of workers that are dead, or too busy to end them."""

    def __init__(self) -> None:
        self._connected_since = self._last_contact = time.monotonic()
        # For each attempt that looks lost: since when the database could have taken its renewal.
        self._lapsed_since: dict[Token, float] = {}

    def reap(self) -> None:
        workers = list(Worker.objects.all())
        dead = {worker.name for worker in workers if _is_dead(worker)}
        now = clock.now()
        is_lapsed = ~Q(worker__in=Worker.objects.live().values("name")) | Q(worker__in=dead)
        # A worker whose event loop is blocked keeps its lease, but cannot obey a cancel.
        ignores_cancel = Q(cancel_requested_at__lt=now - timedelta(seconds=options().lease_seconds))
        found = _running().annotate(is_lapsed=ExpressionWrapper(is_lapsed, BooleanField()))
        found = found.filter(is_lapsed | ignores_cancel | _is_overdue(workers, now))
        rows = found.values_list("pk", "attempt", "worker", "is_lapsed", "cancel_requested_at")
        confirmed = self._confirmed([(run_id, attempt) for run_id, attempt, *_ in rows])
        loads: dict[str, WorkerLoad] = {}
        for run_id, attempt, worker, has_lapsed, cancelled_at in rows:
            if worker not in dead and (run_id, attempt) not in confirmed:
                continue
            if has_lapsed and worker not in loads:
                loads[worker] = _load_at_loss(worker)
            reason = WORKER_LOST if has_lapsed or cancelled_at else TIMED_OUT
            for run in requeue_lost([(run_id, attempt)], reason, loads.get(worker)):
                logger.warning("Worker %s lost run %s of thread %s", worker, run.pk, run.thread_id)
        if loads:
            clear_bystanders([run_id for run_id, *_ in rows])
        for name in dead - {worker for _, _, worker, *_ in rows}:
            Worker.objects.filter(name=name).delete()
            if options().embedded:
                lock_file(name).unlink(missing_ok=True)

    def _confirmed(self, tokens: list[Token]) -> set[Token]:
        """The attempts that have looked lost for long enough, while the database was in reach."""
        if tokens:
            # A write, which waits or fails as the worker's renewal would have.
            forget_dead_workers()
        now, half_a_lease = time.monotonic(), options().lease_seconds / 2
        if now - self._last_contact > half_a_lease:
            self._connected_since = now
        self._last_contact = now
        self._lapsed_since = {token: self._lapsed_since.get(token, now) for token in tokens}
        # After an outage every lease has run out. Give the workers time to renew theirs.
        if now - self._connected_since < half_a_lease:
            return set()
        grace = options().tick_seconds * 1.5
        return {token for token, since in self._lapsed_since.items() if now - since > grace}


def lapsed_runs() -> RunQuerySet:
    return _running().exclude(worker__in=Worker.objects.live().filter(is_dead=False).values("name"))


def forget_dead_workers() -> None:
    with atomic():
        Worker.objects.filter(expires_at__lt=Now() - timedelta(minutes=10)).delete()


def _running() -> RunQuerySet:
    return Run.objects.filter(status=RunStatus.RUNNING)


def _is_dead(worker: Worker) -> bool:
    """The worker's supervisor has said so, or it was embedded here and its lock is free."""
    if worker.is_dead or not (options().embedded and lock_file(worker.name).exists()):
        return worker.is_dead
    with suppress(Timeout), FileLock(lock_file(worker.name), timeout=0):
        return True
    return False


def _is_overdue(workers: list[Worker], now: datetime) -> Q:
    """A node that holds the GIL keeps its own process from noticing the run's timeout."""
    overdue = Q(pk__in=[])
    for seconds, some in group_by(workers, lambda worker: worker.run_timeout_seconds).items():
        if seconds < now.timestamp():
            deadline = now - timedelta(seconds=seconds + _SECONDS_TO_END_BY_ITSELF)
            overdue |= Q(worker__in=[worker.name for worker in some], started_at__lt=deadline)
    return overdue


def _load_at_loss(name: str) -> WorkerLoad:
    """The first reaper to get here counts the worker's runs, before any has been requeued."""
    held = list(_running().filter(worker=name).values_list("pk", "lent_to", "group_size"))
    ids = {run_id for run_id, *_ in held}
    sizes = [size for _, lent_to, size in held if lent_to not in ids]
    lenders = [str(run_id) for run_id, lent_to, _ in held if lent_to in ids]
    counted: list[Any] = [len(sizes), sum(size > 0 for size in sizes), lenders]
    worker = Worker.objects.filter(name=name)
    with atomic():
        worker.filter(runs_at_loss__isnull=True).update(runs_at_loss=counted)
    return WorkerLoad(*worker.values_list("runs_at_loss", flat=True).first() or counted)

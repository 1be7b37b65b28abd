"""Taking over from workers that have died. It is safe to run in every process at once."""

import asyncio
import logging
import time
from datetime import timedelta
from pathlib import Path
from uuid import UUID

from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone
from filelock import FileLock, Timeout

from agentseek.core.access import Caller
from agentseek.core.db.bridge import atomic, db
from agentseek.core.options import options
from agentseek.core.project import data_folder, project
from runs.ending import Ending, end_unheld
from runs.leases import WORKER_LOST, take_away
from runs.lookout import Cue
from runs.models import MAX_FAILURES, Run, RunQuerySet, RunStatus, Worker
from threads.models import Thread
from threads.state import read_state
from threads.summary import Summary

logger = logging.getLogger("agentseek.recovery")


def lock_file(worker: str) -> Path:
    """An embedded worker holds this for as long as it lives."""
    return data_folder(project().folder) / f"{worker}.lock"


class Reaper:
    """Requeues the runs of workers whose lease has run out."""

    def __init__(self) -> None:
        self._in_touch_since = self._last_contact = time.monotonic()
        # For each attempt that looks dead: since when the database could have taken its renewal.
        self._suspects: dict[tuple[UUID, int], float] = {}

    @staticmethod
    def cues() -> list[Cue]:
        running = Run.objects.filter(status=RunStatus.RUNNING).order_by("created_at")
        lapsed = Worker.objects.filter(expires_at__lte=Now())
        # An embedded worker leaves a lock file to clear away.
        return [lambda _: running, lambda _: lapsed] if options().embedded else [lambda _: running]

    def reap(self) -> None:
        lease, running = options().lease_seconds, Run.objects.filter(status=RunStatus.RUNNING)
        tokens = running.values_list("pk", "attempt")
        dead = list(tokens.filter(worker__in=names)) if (names := _known_dead()) else []
        is_lapsed = ~Q(worker__in=Worker.objects.live().values("name"))
        # A worker whose event loop is blocked renews its lease, but cannot obey a cancel.
        is_deaf = Q(cancel_requested_at__lt=timezone.now() - timedelta(seconds=lease))
        if lapsed := list(tokens.filter(is_lapsed | is_deaf)):
            # A write, which waits or fails as the worker's renewal would have.
            forget_dead_workers()
        now = time.monotonic()
        if now - self._last_contact > lease / 2:
            self._in_touch_since = now
        self._last_contact = now
        self._suspects = {token: self._suspects.get(token, now) for token in lapsed}
        # After an outage every lease has run out. Give the workers time to renew theirs.
        if now - self._in_touch_since >= lease / 2:
            grace = options().tick_seconds * 1.5
            dead += [token for token, since in self._suspects.items() if now - since > grace]
        for run in take_away(dead, WORKER_LOST):
            logger.warning("Worker %s lost run %s of thread %s", run.worker, run.pk, run.thread_id)


def forget_dead_workers() -> None:
    with atomic():
        Worker.objects.filter(expires_at__lt=Now() - timedelta(minutes=10)).delete()


async def close_abandoned(runs: RunQuerySet) -> None:
    """End those that were cancelled while no worker held them, or that keep killing theirs."""
    await asyncio.gather(*map(_close_one, await db(lambda: list(runs.abandoned()[:100]))))


async def _close_one(run: Run) -> None:
    failure = None
    if run.cancel_requested_at is None:
        cause = "The run may be what kills it, for example by using up its memory."
        message = f"The worker died {MAX_FAILURES} times during this run. {cause}"
        failure = {"error": "WorkerLost", "message": message}
    status = RunStatus.ERROR if failure else RunStatus.INTERRUPTED
    thread = await db(Thread.objects.light().filter(pk=run.thread_id).first)
    if thread is None:
        return
    thread.metadata["graph_id"] = run.graph_id
    # In a task of its own, so that whatever a factory raises stays there.
    reading = read_state(Caller.restore(run.secrets or {}), thread)
    [state] = await asyncio.gather(reading, return_exceptions=True)
    if isinstance(state, BaseException):
        logger.error("The state of thread %s cannot be read: %r", run.thread_id, state)
        await db(_close, Ending(run, status, None, failure, is_unreadable=bool(failure)))
    else:
        await db(_close, Ending(run, status, Summary.of(state, failure), failure))


def _close(ending: Ending) -> None:
    with atomic():
        Thread.objects.filter(pk=ending.run.thread_id).lock()
        if Run.objects.abandoned().filter(pk=ending.run.pk).exists():
            end_unheld(options().database, [ending])


def _known_dead() -> list[str]:
    """The embedded workers of this folder whose lock is free. No lease need run out for them."""
    if not options().embedded:
        return []
    names = Worker.objects.values_list("name", flat=True)
    dead = [name for name in names if lock_file(name).exists() and _is_free(lock_file(name))]
    for name in dead:
        Worker.objects.filter(name=name).update(expires_at=Now())
        if not Run.objects.filter(status=RunStatus.RUNNING, worker=name).exists():
            Worker.objects.filter(name=name).delete()
            lock_file(name).unlink(missing_ok=True)
    return dead


def _is_free(file: Path) -> bool:
    try:
        with FileLock(file, timeout=0):
            return True
    except Timeout:
        return False

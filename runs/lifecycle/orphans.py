"""Ending runs that were started, and that no worker holds or will take again."""

import asyncio
import logging

from django.db.models import Exists, OuterRef

from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic, db
from runs.ending import Ending
from runs.lifecycle.children import awaited_children, cancel_awaited_children
from runs.lifecycle.finish import finish_pending
from runs.lifecycle.retry_policy import TIMED_OUT, WORKER_LOST, RunTimeout
from runs.lifecycle.stopped_chat import keep_chat
from runs.lifecycle.unreadable import ending_if_unreadable
from runs.models import Run, RunQuerySet, RunStatus, Worker
from runs.values import Failure
from runs.wait_values import SeenWaits
from threads.models import Thread
from threads.state import read_state
from threads.summary import Summary

logger = logging.getLogger("agentseek.recovery")


async def finish_orphans(runs: RunQuerySet) -> None:
    """End the runs that were cancelled while no worker held them, or that keep killing theirs."""
    orphans = runs.orphaned().annotate(was_waiting=Exists(awaited_children(OuterRef("pk"))))
    found = await db(lambda: list(orphans[:100]))
    await asyncio.gather(*map(_finish_orphan, found))
    for parent in (run for run in found if run.was_waiting):
        await db(cancel_awaited_children, parent.pk)


async def _finish_orphan(run: Run) -> None:
    if unreadable := await ending_if_unreadable(run):
        await db(_save, unreadable)
        return
    failure, status = None, RunStatus.INTERRUPTED
    if run.cancel_requested_at is None:
        cause = "The run may be what kills it, for example by using up its memory."
        deaths = max(run.count_outcomes(WORKER_LOST), run.failures)
        message = f"The worker died {deaths} times during this run. {cause}"
        failure, status = Failure("WorkerLost", message), RunStatus.ERROR
    elif run.cancel_reason == TIMED_OUT:
        own = Worker.objects.filter(name=run.worker).values_list("run_timeout_seconds", flat=True)
        seconds = await db(own.first) or options().run_timeout_seconds
        failure, status = Failure.of(RunTimeout(seconds)), RunStatus.TIMEOUT
    thread = await db(Thread.objects.light().filter(pk=run.thread_id).first)
    if thread is None:
        return
    thread.metadata["graph_id"] = run.graph_id
    # In a task of its own, so that whatever a factory raises stays there.
    [state] = await asyncio.gather(read_state(run.caller, thread), return_exceptions=True)
    if isinstance(state, BaseException):
        logger.error("The state of thread %s cannot be read: %r", run.thread_id, state)
        await db(_save, Ending(run, status, None, failure, is_unreadable=bool(failure)))
    else:
        summary = Summary.of(state, failure.shown if failure else None)
        waits = SeenWaits(had_waits=bool(thread.has_waits))
        await db(_save, await keep_chat(Ending(run, status, summary, failure, waits=waits)))


def _save(ending: Ending) -> None:
    with atomic():
        Thread.objects.filter(pk=ending.run.thread_id).lock()
        if Run.objects.orphaned().filter(pk=ending.run.pk).exists():
            finish_pending(options().database, [ending])

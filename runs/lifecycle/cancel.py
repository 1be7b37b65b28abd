"""Cancelling and rolling back runs. All of this is synchronous, and checks no access."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.db.models.functions import Now

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db import dialects
from agentseek.core.db.bridge import atomic, on_commit
from agentseek.core.db.writer import group_by
from checkpoints.deletion import delete_for_runs
from checkpoints.serde import project_serde
from runs.ending import Ending
from runs.lifecycle.finish import advance_queues, finish_pending
from runs.models import Run, RunQuerySet, RunStatus
from runs.streaming import log
from runs.streaming.hub import Notification, Topic, hub
from threads.models import Thread


def cancel(runs: RunQuerySet, action: str, reason: str = "requested") -> list[Run]:
    """Stop the runs that are pending or running, and return them.

    A run that has started ends a moment later, once its progress has been saved.
    """
    with atomic():
        thread_ids = Thread.objects.filter(pk__in=runs.active().values("thread_id")).lock()
        chosen = runs.active().filter(thread_id__in=thread_ids)
        found = list(chosen.select_for_update(no_key=True, of=["self"]))
        if found and action == "rollback":
            _roll_back(found)
        elif found:
            _interrupt(found, reason)
    return found


def mark_cancelled(runs: RunQuerySet, reason: str = "requested") -> int:
    return runs.update(cancel_requested_at=Now(), cancel_reason=reason)


def _interrupt(runs: Sequence[Run], reason: str) -> None:
    unasked = Run.objects.filter(pk__in=[run.pk for run in runs], cancel_requested_at=None)
    mark_cancelled(unasked, reason)
    for run in runs:
        run.cancel_reason = run.cancel_reason or reason
    if untouched := [Ending(run, RunStatus.INTERRUPTED) for run in runs if not run.attempt]:
        finish_pending(options().database, untouched)
        _restore_graphs([ending.run for ending in untouched])
    on_commit(partial(hub().emit, Topic.RUNS_STOPPED, [run.pk for run in runs if run.attempt]))


def _roll_back(runs: Sequence[Run]) -> None:
    """A thread's summary is of the time before its active runs, so it is right again after this."""
    alias = options().database
    # The thread's readers must still hear that the run has ended.
    batches = {
        run.pk: Ending(run, RunStatus.INTERRUPTED).last_batch(log.count_logged(run))
        for run in runs
        if run.is_head
    }
    erase(runs)
    log.append(alias, list(batches.values()), {})
    heads = [run for run in runs if run.is_head]
    for lifetime, some in group_by(heads, lambda run: run.log_lifetime).items():
        log.expire_at([(run.thread_id, run.pk) for run in some], clock.now() + lifetime)
    changes: dict[UUID, dict[str, Any]] = {run.thread_id: {} for run in runs}
    for run in runs:
        if run.is_head:
            changes[run.thread_id]["event_seq"] = batches[run.pk].last_seq
        if run.spec.temporary:
            changes[run.thread_id]["discard_at"] = clock.now()
    advance_queues(alias, changes, runs)
    notifications = [
        Notification(run.thread_id, run.pk, batches.get(run.pk), has_ended=True) for run in runs
    ]
    on_commit(partial(hub().publish, notifications))
    on_commit(partial(hub().emit, Topic.RUNS_STOPPED, [run.pk for run in runs if run.attempt]))


def erase(runs: Collection[Run]) -> None:
    """Delete runs with their checkpoints. Their threads must be locked."""
    for run in runs:
        if run.attempt:
            alias, serde = options().database, project_serde()
            delete_for_runs(alias, serde, [str(run.pk)], str(run.thread_id))
    rows = Run.objects.filter(pk__in=[run.pk for run in runs])
    # Deleting a run that is still active would roll it back once more: see `leftovers`.
    rows.active().update(status=RunStatus.INTERRUPTED, ended_at=clock.now())
    rows.delete()
    _restore_graphs(runs)


def _restore_graphs(withdrawn: Collection[Run]) -> None:
    """Creating a run points its thread at its graph. Undo that for runs that left no trace."""
    threads = Thread.objects.filter(pk__in={x.thread_id for x in withdrawn})
    for thread in threads.only("metadata", "config", "baseline"):
        base = thread.baseline or {"ids": {}, "config": {}}
        runs = thread.runs.filter(Q(attempt__gt=0) | Q(status=RunStatus.PENDING))
        runs = runs.filter(created_at__gt=base["since"]) if thread.baseline else runs
        if last := runs.order_by("created_at").last():
            ids = {"graph_id": last.graph_id, "assistant_id": str(last.assistant_id)}
            thread.switch_graph(ids, {"configurable": last.spec.context})
        else:
            # With no earlier graph the thread keeps this one, which may have edited its state.
            thread.switch_graph(base["ids"] or thread.graph_ids, base["config"])


def scrub_on_commit() -> None:
    on_commit(partial(dialects.erase_old_pages, options().database))

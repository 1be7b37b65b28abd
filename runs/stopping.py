"""Cancelling, rolling back and deleting. All of this is synchronous, and checks no access."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import ProtectedError, Q, RestrictedError
from django.utils import timezone

from agentseek.core.db.bridge import atomic, on_commit
from agentseek.core.errors import Conflict
from agentseek.core.options import options
from assistants.models import Assistant
from checkpoints import upkeep
from checkpoints.serde import project_serde
from runs.ending import Ending, advance_queues, end_unheld, last_batch
from runs.models import Event, Run, RunQuerySet, RunStatus
from runs.streaming import log
from runs.streaming.hub import Notice, hub
from threads.models import Thread, ThreadQuerySet, ThreadStatus


def cancel(runs: RunQuerySet, action: str, reason: str = "requested") -> list[Run]:
    """Stop those of the runs that are pending or running, and return them.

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


def delete_run(run: Run) -> bool:
    """Delete it with its checkpoints. Returns whether the thread's summary is now out of date."""
    with atomic():
        Thread.objects.filter(pk=run.thread_id).lock()
        if cancel(Run.objects.filter(pk=run.pk), "rollback"):
            return False
        if Run.objects.filter(thread_id=run.thread_id, is_head=True).exists() and run.attempt:
            raise Conflict("Another run of the thread may build on this one. Wait for it to end.")
        _erase([run])
    return run.attempt > 0


def delete_threads(threads: ThreadQuerySet) -> int:
    """With their runs, logs, crons and checkpoints. Returns how many there were."""
    with atomic():
        ids = threads.lock()
        running = Run.objects.filter(thread_id__in=ids, is_head=True).values_list("pk", flat=True)
        on_commit(partial(hub.alert, list(running)))
        on_commit(partial(hub.publish, [Notice(thread_id) for thread_id in ids]))
        try:
            Thread.objects.filter(pk__in=ids).only("pk").delete()
        except (ProtectedError, RestrictedError):
            raise Conflict("The thread cannot be deleted while other rows refer to it.") from None
        Event.objects.filter(thread_id__in=ids).delete()
        upkeep.delete_threads(options().database, [str(thread_id) for thread_id in ids])
        _scrub()
    return len(ids)


def keep_latest(threads: ThreadQuerySet) -> int:
    """Drop the older checkpoints of those that are not busy. Returns how many those were."""
    with atomic():
        ids = threads.exclude(status=ThreadStatus.BUSY).lock()
        upkeep.keep_latest(options().database, project_serde(), [str(x) for x in ids])
        _scrub()
    return len(ids)


def delete_assistant(
    assistant_id: UUID, allowed: Q, threads: Iterable[ThreadQuerySet] | None
) -> None:
    """Its pending and running runs go with it, and so do those of `threads` that it last ran on."""
    with atomic():
        assistant = Assistant.objects.filter(allowed).select_for_update().find(assistant_id)
        cancel(Run.objects.filter(assistant=assistant), "rollback")
        for some in threads or ():
            delete_threads(some.last_run_by(assistant_id))
        assistant.delete()


def _interrupt(runs: Sequence[Run], reason: str) -> None:
    unasked = Run.objects.filter(pk__in=[run.pk for run in runs], cancel_requested_at=None)
    unasked.update(cancel_requested_at=timezone.now(), cancel_reason=reason)
    if untouched := [Ending(run, RunStatus.INTERRUPTED) for run in runs if not run.attempt]:
        end_unheld(options().database, untouched)
        _restore_graphs([ending.run for ending in untouched])
    on_commit(partial(hub.alert, [run.pk for run in runs if run.attempt]))


def _roll_back(runs: Sequence[Run]) -> None:
    """A thread's summary is of the time before its active runs, so it is right again after this."""
    alias = options().database
    # Those who follow the thread must still hear that the run has ended.
    batches = {
        run.pk: last_batch(Ending(run, RunStatus.INTERRUPTED), log.count_logged(run))
        for run in runs
        if run.is_head
    }
    _erase(runs)
    log.append(alias, list(batches.values()))
    changes: dict[UUID, dict[str, Any]] = {run.thread_id: {} for run in runs}
    for run in runs:
        if run.is_head:
            changes[run.thread_id]["event_seq"] = batches[run.pk].last_seq
        if run.kwargs["temporary"]:
            changes[run.thread_id]["discard_at"] = timezone.now()
    advance_queues(alias, changes)
    notices = [Notice(run.thread_id, run.pk, batches.get(run.pk), has_ended=True) for run in runs]
    on_commit(partial(hub.publish, notices))
    on_commit(partial(hub.alert, [run.pk for run in runs if run.attempt]))


def _erase(runs: Collection[Run]) -> None:
    for run in runs:
        if run.attempt:
            alias, serde = options().database, project_serde()
            upkeep.delete_for_runs(alias, serde, [str(run.pk)], str(run.thread_id))
    log.delete([(run.thread_id, run.pk) for run in runs])
    Run.objects.filter(pk__in=[run.pk for run in runs]).delete()
    _restore_graphs(runs)
    _scrub()


def _restore_graphs(withdrawn: Collection[Run]) -> None:
    """Creating a run points its thread at its graph. Undo that for runs that left no trace."""
    threads = Thread.objects.filter(pk__in={x.thread_id for x in withdrawn})
    for thread in threads.only("metadata", "config", "baseline"):
        base = thread.baseline or {"ids": {}, "config": {}}
        runs = thread.runs.filter(Q(attempt__gt=0) | Q(status=RunStatus.PENDING))
        runs = runs.filter(created_at__gt=base["since"]) if thread.baseline else runs
        if last := runs.order_by("created_at").last():
            ids = {"graph_id": last.graph_id, "assistant_id": str(last.assistant_id)}
            thread.switch_graph(ids, {"configurable": last.kwargs["context"]})
        else:
            # With no graph to go back to it keeps this one, which may have edited its state.
            thread.switch_graph(base["ids"] or thread.graph_ids, base["config"])


def _scrub() -> None:
    on_commit(partial(upkeep.scrub, options().database))

"""Saving a run's ending, and starting the next run of its thread.

All of it needs the threads locked. The writer does that when it checks the leases.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from django.dispatch import receiver

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db import sql
from agentseek.core.db.bridge import on_commit
from agentseek.core.db.pipeline import Rows
from checkpoints.operations import Save
from runs.ending import Ending
from runs.lifecycle import statements
from runs.lifecycle.dispatch import dispatch_on_commit
from runs.lifecycle.hooks import call_hooks
from runs.lifecycle.kept_users import kept_by_run, kept_by_thread
from runs.lifecycle.transitions import next_status
from runs.models import Run
from runs.streaming import log
from runs.streaming.frames import Batch
from runs.streaming.hub import hub
from threads.models import Thread, ThreadStatus
from threads.state_copies import Reference
from threads.summary import summary_saved


def finish_pending(alias: str, endings: Sequence[Ending]) -> None:
    """End pending runs, which no worker is writing for."""
    batches = {x.run.pk: x.last_batch(x.run.event_count) for x in endings if x.run.is_head}
    log.append(alias, list(batches.values()), {})
    record_endings(alias, endings, batches, {})
    on_commit(partial(hub().publish, [x.notification(batches.get(x.run.pk)) for x in endings]))


def record_endings(
    alias: str,
    endings: Sequence[Ending],
    batches: Mapping[UUID, Batch],
    references: Mapping[UUID, Reference],
) -> None:
    """Save the runs' statuses and their threads' summaries.

    `batches` end their logs, and `references` stand for the values that are stored already.
    """
    now = clock.now()
    runs: dict[UUID, dict[str, Any]] = {}
    threads: dict[UUID, dict[str, Any]] = {}
    for ending in endings:
        run, summary, batch = ending.run, ending.summary, batches.get(ending.run.pk)
        log_expires_at = now + run.log_lifetime
        is_idle = summary and summary.status == ThreadStatus.IDLE
        runs[run.pk] = {
            "status": next_status(run, ending.status),
            "is_head": False,
            "secrets": None,
            **kept_by_run(ending, now),
            "failure": ending.failure,
            "has_paused": ending.has_paused,
            "checkpoint_id": summary.checkpoint_id if summary else "",
            "graph_version": ending.graph_version,
            "left_by": None if is_idle else ending.left_by,
            "event_count": batch.first_id + batch.size if batch else 0,
            "log_expires_at": log_expires_at,
            "ended_at": now,
            "updated_at": now,
        }
        changes = threads.setdefault(run.thread_id, {})
        changes |= summary.columns(now, references.get(run.pk)) if summary else {}
        changes |= {"has_paused": ending.leaves_a_pause} if summary else {}
        changes |= kept_by_thread(ending, now)
        if ending.is_unreadable:
            changes |= {"resting_status": "error", "error": ending.error}
        changes |= {"event_seq": batch.last_seq} if batch else {}
        changes |= {"discard_at": log_expires_at} if ending.discards_thread else {}
    if saves := [save for ending in endings for save in ending.saves]:
        Save.apply(alias, saves)
    sql.update(alias, Run, runs, sealed_like={x.run.pk: x.run for x in endings})
    advance_queues(alias, threads, [ending.run for ending in endings])
    call_hooks(alias, endings, now)


def advance_queues(
    alias: str, changes: Mapping[UUID, Mapping[str, Any]], ended: Sequence[Run]
) -> None:
    """After runs have ended or gone: save these changes to their threads, and start the next."""
    now = clock.now()
    threads = {
        thread_id: {**own, "status": own.get("resting_status"), "updated_at": now, "revision": 1}
        for thread_id, own in changes.items()
    }
    statements.update_threads(alias, threads, {run.thread_id: run for run in ended})
    statements.promote_heads(alias, changes, now, _dispatch_due)


@receiver(summary_saved)
def _release_held_runs(thread: Thread, **_: Any) -> None:
    """Deleting the run that asked ends a pause, and with no ending."""
    if thread.has_paused:
        statements.promote_heads(options().database, [thread.pk], clock.now(), _dispatch_due)


def _dispatch_due(heads: Rows) -> None:
    for run_id, is_due in heads:
        if is_due:
            dispatch_on_commit(sql.as_uuid(run_id))

"""Ending runs, and moving their threads' queues on. All of it needs the threads locked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connections
from django.utils import timezone

from agentseek.core.db import sql
from agentseek.core.db.bridge import on_commit
from agentseek.core.db.bundling import Rows
from agentseek.core.db.packing import pack
from agentseek.core.encoding import dumps
from runs.dispatch import dispatcher
from runs.models import Run, RunStatus
from runs.signals import announce
from runs.streaming import log
from runs.streaming.frames import END, Batch, encode
from runs.streaming.hub import Notice, hub
from runs.webhooks import outbox
from threads.models import Thread, ThreadStatus
from threads.summary import Summary

_RUNS, _THREADS = Run._meta.db_table, Thread._meta.db_table
_OF_THREAD = f"FROM {_RUNS} r WHERE r.thread_id = {_THREADS}.thread_id"
_HAS_HEAD = f"EXISTS (SELECT 1 {_OF_THREAD} AND r.is_head)"
# As `RunQuerySet.active`.
_ACTIVE = f"{_OF_THREAD} AND r.ended_at IS NULL"
_STATUS = f"""CASE WHEN EXISTS (SELECT 1 {_ACTIVE}) THEN 'busy'
    ELSE COALESCE({{}}, resting_status) END"""


@dataclass(frozen=True)
class Ending:
    """How a run ended."""

    run: Run
    status: str
    # None leaves the thread's summary as it was.
    summary: Summary | None = None
    # `error`, `message`, and perhaps `traceback` and `node`.
    failure: dict[str, Any] | None = None
    # The JSON that `wait` answers with, if it is at hand.
    result: bytes | None = None
    # The run failed, and has no summary because its graph cannot even read the state.
    is_unreadable: bool = False

    @property
    def error(self) -> dict[str, str] | None:
        return self.failure and {name: self.failure[name] for name in ("error", "message")}

    @property
    def has_paused(self) -> bool:
        is_waiting = self.summary is not None and self.summary.status == ThreadStatus.INTERRUPTED
        return is_waiting and self.status == RunStatus.SUCCESS

    def last_events(self) -> list[bytes]:
        end = {"run_id": self.run.pk, "graph_id": self.run.graph_id, "status": self.status}
        end |= {"has_paused": self.has_paused, "error": self.error}
        error = [encode("error", dumps(self.error))] if self.error else []
        return [*error, encode(END, dumps(end))]

    def notice(self, batch: Batch | None) -> Notice:
        result = pack(self.result) if self.result and self.run.is_awaited else None
        return Notice(self.run.thread_id, self.run.pk, batch, has_ended=True, result=result)


def end_unheld(alias: str, endings: Sequence[Ending]) -> None:
    """End pending runs, which no worker is writing for."""
    batches = {x.run.pk: last_batch(x, x.run.event_count) for x in endings if x.run.is_head}
    log.append(alias, list(batches.values()))
    record_endings(alias, endings, batches)
    on_commit(partial(hub.publish, [x.notice(batches.get(x.run.pk)) for x in endings]))


def last_batch(ending: Ending, first_id: int, before: Sequence[bytes] = ()) -> Batch:
    run = ending.run
    return Batch.of(run.thread_id, run.pk, run.seq_base, first_id, [*before, *ending.last_events()])


def record_endings(alias: str, endings: Sequence[Ending], batches: Mapping[UUID, Batch]) -> None:
    """Save the runs' statuses and their threads' summaries. `batches` end their logs."""
    now = timezone.now()
    runs: dict[UUID, dict[str, Any]] = {}
    threads: dict[UUID, dict[str, Any]] = {}
    for ending in endings:
        run, summary, batch = ending.run, ending.summary, batches.get(ending.run.pk)
        log_expires_at = now + run.log_lifetime
        runs[run.pk] = {
            "status": str(ending.status),
            "is_head": False,
            "secrets": None,
            "failure": ending.failure,
            "has_paused": ending.has_paused,
            "checkpoint_id": summary.checkpoint_id if summary else "",
            "event_count": batch.first_id + batch.size if batch else 0,
            "log_expires_at": log_expires_at,
            "ended_at": now,
            "updated_at": now,
        }
        changes = threads.setdefault(run.thread_id, {})
        changes |= summary.columns(now) if summary else {}
        if ending.is_unreadable:
            changes |= {"resting_status": "error", "error": ending.error}
        changes |= {"event_seq": batch.last_seq} if batch else {}
        changes |= {"discard_at": log_expires_at} if run.kwargs["temporary"] else {}
        if run.kwargs["webhook"]:
            outbox.record(run, ending.status, summary.values if summary else None, ending.error)
    sql.update(alias, Run, runs)
    on_commit(partial(announce, list(runs)))
    advance_queues(alias, threads)


def advance_queues(alias: str, changes: Mapping[UUID, Mapping[str, Any]]) -> None:
    """After runs have ended or gone: save these changes to their threads, and start the next."""
    now = timezone.now()
    threads = {
        thread_id: {**own, "status": own.get("resting_status"), "updated_at": now, "revision": 1}
        for thread_id, own in changes.items()
    }
    sql.update(alias, Thread, threads, status=_STATUS, revision="revision + {}")
    statement = f"""UPDATE {_RUNS} SET is_head = true,
            seq_base = (SELECT event_seq FROM {_THREADS} t WHERE t.thread_id = {_RUNS}.thread_id)
        WHERE run_id IN (
            SELECT (SELECT r.run_id {_ACTIVE} ORDER BY r.run_at LIMIT 1)
            FROM {_THREADS} WHERE thread_id IN ({sql.marks(changes)}) AND NOT {_HAS_HEAD})
        RETURNING run_id, run_at <= %s"""
    due_by = connections[alias].ops.adapt_datetimefield_value(now)
    sql.defer(alias, statement, [*(thread_id.hex for thread_id in changes), due_by], _dispatch)


def _dispatch(heads: Rows) -> None:
    for run_id, is_due in heads:
        if is_due:
            on_commit(partial(dispatcher().send, sql.as_uuid(run_id)))

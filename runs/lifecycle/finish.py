"""Saving a run's events and its ending, and starting the next run of its thread.

All of it needs the threads locked. The writer does that when it checks the leases.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self
from uuid import UUID

from django.apps import apps
from django.utils import timezone

from agentseek.core.db import sql
from agentseek.core.db.bridge import on_commit
from agentseek.core.db.packing import pack
from agentseek.core.db.pipeline import Rows
from agentseek.core.db.sealed_fields import customer_of_row, sealed_changes
from agentseek.core.db.writer import Operation, group_by
from agentseek.core.encoding import dumps
from checkpoints import blobs, maintenance
from checkpoints.blobs import Wanted
from checkpoints.operations import Save
from runs.lifecycle import statements
from runs.lifecycle.dispatch import dispatch_on_commit
from runs.lifecycle.fence import Lease
from runs.lifecycle.transitions import next_status
from runs.models import Run, RunStatus
from runs.streaming import copies, log
from runs.streaming.frames import END, RESULT, Batch, encode, now_in_milliseconds, seal_for
from runs.streaming.hub import Notification, hub
from runs.tracing.metrics import record_outcomes
from runs.webhooks import outbox, receivers
from threads.models import Thread, ThreadStatus
from threads.state_copies import Reference
from threads.summary import Summary

_ROOM_BYTES = 32 * 1024
_adding = threading.Lock()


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
    # The outputs that no checkpoint holds. They are kept in the log's last event, and go with it.
    unsaved: dict[str, Any] | None = None
    # A last checkpoint with its writes, which is saved only if the run does end so.
    saves: Sequence[Save] = ()

    @property
    def error(self) -> dict[str, str] | None:
        return self.failure and {name: self.failure[name] for name in ("error", "message")}

    @property
    def has_paused(self) -> bool:
        """A run fails and yet pauses if a deploy has changed the question that it answered."""
        is_waiting = self.summary is not None and self.summary.status == ThreadStatus.INTERRUPTED
        return is_waiting and self.status in (RunStatus.SUCCESS, RunStatus.ERROR)

    def last_events(self) -> list[bytes]:
        end = {"run_id": self.run.pk, "graph_id": self.run.graph_id, "status": self.status}
        end |= {"has_paused": self.has_paused, "error": self.error}
        end |= {"timestamp": now_in_milliseconds()}
        end |= {"unsaved": self.unsaved} if self.unsaved else {}
        error = [encode("error", dumps(self.error))] if self.error else []
        return [*error, encode(END, dumps(end))]

    def notification(self, batch: Batch | None) -> Notification:
        result = None
        if self.result and self.run.is_awaited:
            result = seal_for(self.run, RESULT, pack(self.result))
        return Notification(self.run.thread_id, self.run.pk, batch, has_ended=True, result=result)


class Record(Operation):
    """An event's text, or the run's ending. One commit's events of a run become one row."""

    stage = 20
    fence: Lease
    notification: Notification | None = None

    def __init__(self, lease: Lease, entry: bytes | Ending, copy: Wanted | None = None) -> None:
        """With a `copy`, the event's data or the summary's values are stored as that."""
        self.fence, self.entry, self.copy = lease, entry, copy
        summary = None if isinstance(entry, bytes) else entry.summary
        self.size = len(entry if isinstance(entry, bytes) else (summary and summary.values) or b"")
        self._added: list[bytes] = []
        self._is_closed = False

    def add(self, name: str, data: bytes) -> bool:
        """Let a small event ride on this one, unless the writer has begun on it.

        With an operation for each token, a stream carries a tenth fewer.
        """
        with _adding:
            if self._is_closed or self.size + len(data) > _ROOM_BYTES:
                return False
            self._added.append(encode(name, data))
            self.size += len(data)
        return True

    def _events(self) -> list[tuple[bytes, Wanted | None]]:
        with _adding:
            self._is_closed = True
        own = [(self.entry, self.copy)] if isinstance(self.entry, bytes) else []
        return [*own, *((text, None) for text in self._added)]

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        batches: dict[UUID, Batch] = {}
        rows, whole_sizes, references, endings = [], {}, {}, []
        for record in batch:
            # From a try that was rolled back, in which it was its run's last.
            record.notification = None
        if wanted := [record.copy for record in batch if record.copy]:
            blobs.store(alias, wanted)
        for lease, records in group_by(batch, lambda record: record.fence).items():
            # A task that the graph left behind may emit an event after the ending was queued.
            run = lease.run
            last = next((x for x in records if isinstance(x.entry, Ending)), records[-1])
            events = [event for record in records for event in record._events()]
            ending = _with_cancel(last.entry, lease) if isinstance(last.entry, Ending) else None
            events += [(text, None) for text in ending.last_events()] if ending else []
            batches[run.pk] = row = Batch.of(run, lease.event_count, [text for text, _ in events])
            last.notification = Notification(run.thread_id, run.pk, row)
            if ending:
                endings.append(ending)
                last.notification, last.result = ending.notification(row), ending
            if ending and last.copy:
                references[run.pk] = Reference.to(run.thread_id, last.copy.value.blob_id)
            if any(copy for _, copy in events):
                texts = [copies.short_text(text, copy) if copy else text for text, copy in events]
                row = Batch.of(run, lease.event_count, texts)
                whole_sizes[run.pk] = sum(len(text) for text, _ in events)
            rows.append(row)
        log.append(alias, rows, whole_sizes)
        if endings:
            record_endings(alias, endings, batches, references)
        for run in (ending.run for ending in endings if ending.run.answers):
            maintenance.forget_used_answer(alias, str(run.thread_id), str(run.pk))

    @classmethod
    def committed(cls, batch: list[Self]) -> None:
        # Numbered only now, so that a batch that fails leaves no gap.
        for record in batch:
            if record.notification and record.notification.batch:
                record.fence.event_count += record.notification.batch.size
        hub.publish([record.notification for record in batch if record.notification])


def finish_pending(alias: str, endings: Sequence[Ending]) -> None:
    """End pending runs, which no worker is writing for."""
    batches = {x.run.pk: last_batch(x, x.run.event_count) for x in endings if x.run.is_head}
    log.append(alias, list(batches.values()), {})
    record_endings(alias, endings, batches, {})
    on_commit(partial(hub.publish, [x.notification(batches.get(x.run.pk)) for x in endings]))


def last_batch(ending: Ending, first_id: int) -> Batch:
    return Batch.of(ending.run, first_id, ending.last_events())


def record_endings(
    alias: str,
    endings: Sequence[Ending],
    batches: Mapping[UUID, Batch],
    references: Mapping[UUID, Reference],
) -> None:
    """Save the runs' statuses and their threads' summaries.

    `batches` end their logs, and `references` stand for the values that are stored already.
    """
    now = timezone.now()
    runs: dict[UUID, dict[str, Any]] = {}
    threads: dict[UUID, dict[str, Any]] = {}
    for ending in endings:
        run, summary, batch = ending.run, ending.summary, batches.get(ending.run.pk)
        log_expires_at = now + run.log_lifetime
        runs[run.pk] = {
            "status": next_status(run, ending.status),
            "is_head": False,
            "secrets": None,
            "failure": ending.failure,
            "has_paused": ending.has_paused,
            "checkpoint_id": summary.checkpoint_id if summary else "",
            "graph_version": run.graph_version,
            "left_by": None if summary and summary.status == ThreadStatus.IDLE else run.left_by,
            "event_count": batch.first_id + batch.size if batch else 0,
            "log_expires_at": log_expires_at,
            "ended_at": now,
            "updated_at": now,
        }
        changes = threads.setdefault(run.thread_id, {})
        changes |= summary.columns(now, references.get(run.pk)) if summary else {}
        if ending.is_unreadable:
            changes |= {"resting_status": "error", "error": ending.error}
        changes |= {"event_seq": batch.last_seq} if batch else {}
        changes |= {"discard_at": log_expires_at} if run.spec.temporary else {}
        runs[run.pk] = sealed_changes(Run, run.pk, runs[run.pk], customer_of_row(run))
        changes |= sealed_changes(Thread, run.thread_id, changes, customer_of_row(run))
        if run.spec.webhook:
            outbox.record(
                run, ending.status, summary.values if summary else None, ending.error, now
            )
    if saves := [save for ending in endings for save in ending.saves]:
        Save.apply(alias, saves)
    sql.update(alias, Run, runs)
    record_outcomes(alias, [(ending.run, ending.status) for ending in endings], now)
    receivers.record([(ending.run, ending.has_paused) for ending in endings], now)
    advance_queues(alias, threads)
    _tell_crons(endings)


def _tell_crons(endings: Sequence[Ending]) -> None:
    by_cron = {
        cron_id: ending
        for ending in endings
        if (cron_id := ending.run.spec.configurable.get("cron_id"))
        and ending.status != RunStatus.INTERRUPTED
    }
    for cron_id in sorted(by_cron):
        # Not imported: crons are a layer above this one.
        crons = apps.get_model("agentseek_runs", "Cron").objects
        ending = by_cron[cron_id]
        failure, customer = {"last_failure": ending.failure}, customer_of_row(ending.run)
        crons.filter(pk=cron_id).update(**sealed_changes(crons.model, cron_id, failure, customer))


def advance_queues(alias: str, changes: Mapping[UUID, Mapping[str, Any]]) -> None:
    """After runs have ended or gone: save these changes to their threads, and start the next."""
    now = timezone.now()
    threads = {
        thread_id: {**own, "status": own.get("resting_status"), "updated_at": now, "revision": 1}
        for thread_id, own in changes.items()
    }
    statements.update_threads(alias, threads)
    statements.promote_heads(alias, changes, now, _dispatch_due)


def _dispatch_due(heads: Rows) -> None:
    for run_id, is_due in heads:
        if is_due:
            dispatch_on_commit(sql.as_uuid(run_id))


def _with_cancel(ending: Ending, lease: Lease) -> Ending:
    """A cancel that was accepted holds, even if the graph got to its end first."""
    is_overtaken = lease.is_cancelled and ending.status == RunStatus.SUCCESS
    return replace(ending, status=RunStatus.INTERRUPTED) if is_overtaken else ending

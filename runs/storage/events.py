"""Saving a run's events, and with the last of them its ending."""

import threading
from dataclasses import replace
from typing import Self
from uuid import UUID

from agentseek.core.db.writer import Operation, group_by
from checkpoints import blobs
from checkpoints.blobs import NewBlob
from checkpoints.progress import forget_used_answer
from runs.ending import Ending
from runs.lifecycle.fence import Lease
from runs.lifecycle.finish import record_endings
from runs.models import RunStatus
from runs.streaming import copies, log
from runs.streaming.frames import Batch, encode
from runs.streaming.hub import Notification, hub
from threads.state_copies import Reference

_ROOM_BYTES = 32 * 1024
_adding = threading.Lock()


class Record(Operation[None]):
    """An event's text, or the run's ending. One commit's events of a run become one row."""

    fence: Lease
    notification: Notification | None = None

    def __init__(self, lease: Lease, entry: bytes | Ending, copy: NewBlob | None = None) -> None:
        """With a `copy`, the event's data or the summary's values are stored as that."""
        self.fence, self.entry, self.copy = lease, entry, copy
        summary = None if isinstance(entry, bytes) else entry.summary
        self.size = len(entry if isinstance(entry, bytes) else (summary and summary.values) or b"")
        self._added: list[bytes] = []
        self._is_closed = False

    def add(self, name: str, data: bytes) -> bool:
        """Let a small event ride on this record, unless the writer has begun on the record.

        With an operation for each token, a stream carries a tenth fewer.
        """
        with _adding:
            if self._is_closed or self.size + len(data) > _ROOM_BYTES:
                return False
            self._added.append(encode(name, data))
            self.size += len(data)
        return True

    def _events(self) -> list[tuple[bytes, NewBlob | None]]:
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
                last.notification = ending.notification(row)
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
            forget_used_answer(alias, str(run.thread_id), str(run.pk))

    @classmethod
    def committed(cls, batch: list[Self]) -> None:
        # Numbered only now, so that a batch that fails leaves no gap.
        for record in batch:
            if record.notification and record.notification.batch:
                record.fence.event_count += record.notification.batch.size
        hub().publish([record.notification for record in batch if record.notification])


def _with_cancel(ending: Ending, lease: Lease) -> Ending:
    """A cancel that was accepted holds, even if the graph got to its end first."""
    is_overtaken = lease.is_cancelled and ending.status == RunStatus.SUCCESS
    return replace(ending, status=RunStatus.INTERRUPTED) if is_overtaken else ending

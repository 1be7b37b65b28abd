"""The event log's rows. All of this is synchronous."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from agentseek.core.db import sql
from agentseek.core.db.bridge import atomic
from runs.models import Event, Run, RunQuerySet
from runs.streaming.frames import Batch

_COLUMNS = ("thread_id", "run_id", "first_id", "count", "last_seq", "data")
# Rows a query. It bounds what a reader that has fallen behind holds in memory.
PAGE = 32


def append(alias: str, batches: Sequence[Batch]) -> None:
    rows = [(batch.thread_id.hex, batch.run_id.hex, *batch[2:]) for batch in batches]
    sql.insert(alias, Event._meta.db_table, _COLUMNS, rows, "(thread_id, last_seq) DO NOTHING")


def read(thread_id: UUID, after_seq: int, up_to_seq: int | None = None) -> list[Batch]:
    """A page of the thread's batches that hold an event above `after_seq`."""
    rows = Event.objects.filter(thread_id=thread_id, last_seq__gt=after_seq).order_by("last_seq")
    rows = rows if up_to_seq is None else rows.filter(last_seq__lte=up_to_seq)
    return [Batch._make(row) for row in rows.values_list(*_COLUMNS)[:PAGE]]


def read_run(run: Run, next_id: int) -> list[Batch]:
    """A page of the run's batches, from the one that holds event `next_id`."""
    up_to_seq = None if run.is_active else run.seq_base + run.event_count
    found = read(run.thread_id, run.seq_base + next_id, up_to_seq)
    return [batch for batch in found if batch.run_id == run.pk]


def newest_seq() -> Coalesce:
    """For annotating threads or runs: the last `seq` in their thread's log, or 0."""
    rows = Event.objects.filter(thread_id=OuterRef("thread_id")).order_by("-last_seq")
    return Coalesce(Subquery(rows.values("last_seq")[:1]), 0, output_field=Event.last_seq.field)


def count_logged(run: Run) -> int:
    """How many events the run has logged so far, also in an attempt that is going on."""
    if run.status != "running":
        return run.event_count
    rows = Event.objects.filter(thread_id=run.thread_id, last_seq__gt=run.seq_base, run_id=run.pk)
    last_seq = rows.order_by("-last_seq").values_list("last_seq", flat=True).first()
    return 0 if last_seq is None else last_seq - run.seq_base


def delete(runs: Sequence[tuple[UUID, UUID]]) -> None:
    """The logs of these (thread, run) pairs."""
    thread_ids, run_ids = {thread for thread, _ in runs}, {run for _, run in runs}
    Event.objects.filter(thread_id__in=thread_ids, run_id__in=run_ids).delete()


def expired(now: datetime) -> RunQuerySet:
    return Run.objects.filter(log_expires_at__lte=now).order_by("log_expires_at")


def expire(limit: int) -> int:
    """Delete up to this many logs whose time is up, and say how many."""
    due = expired(timezone.now())
    if not due.exists():
        return 0
    with atomic():
        runs = list(due.select_for_update(skip_locked=True).values_list("thread_id", "pk")[:limit])
        delete(runs)
        Run.objects.filter(pk__in=[run for _, run in runs]).update(log_expires_at=None)
    return len(runs)

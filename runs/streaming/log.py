"""The event log's rows. All of this is synchronous."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from uuid import UUID

from django.db.models import Case, OuterRef, QuerySet, Subquery, When
from django.db.models.functions import Coalesce, Length

from agentseek.core import clock
from agentseek.core.db import sql
from agentseek.core.db.sweeps import delete_some
from checkpoints.reader import retry_if_deleted
from runs.models import Event, Run
from runs.streaming import copies
from runs.streaming.frames import Batch, Frame

_COLUMNS = ("thread_id", "run_id", "first_id", "count", "last_seq", "data")
# A page bounds what a reader that has fallen behind holds in memory.
_PAGE_ROWS, _PAGE_BYTES = 32, 1024 * 1024


def append(alias: str, batches: Sequence[Batch], whole_sizes: Mapping[UUID, int]) -> None:
    """`whole_sizes` are by run, for the batches that refer to copies."""
    rows = [(x.thread_id.hex, x.run_id.hex, *x[2:], whole_sizes.get(x.run_id)) for x in batches]
    sql.insert(alias, Event._meta.db_table, (*_COLUMNS, "whole_size"), rows)


def read(thread_id: UUID, after_seq: int, up_to_seq: int | None = None) -> list[Batch]:
    """A page of the thread's batches that hold an event above `after_seq`."""
    rows = Event.objects.filter(thread_id=thread_id, last_seq__gt=after_seq).order_by("last_seq")
    rows = rows if up_to_seq is None else rows.filter(last_seq__lte=up_to_seq)
    return retry_if_deleted(_page, thread_id, rows)


def _page(thread_id: UUID, rows: QuerySet[Event]) -> list[Batch]:
    # A large row's data is fetched afterwards, and only if the page has room for it.
    if_small = Case(When(size__lte=_PAGE_BYTES // _PAGE_ROWS, then="data"))
    sized = rows.annotate(size=Length("data"))
    listed = sized.values_list(*_COLUMNS[:-1], if_small, "size", "whole_size")
    page: dict[int, Batch] = {}
    shortened, total = [], 0
    for *columns, size, whole_size in listed[:_PAGE_ROWS]:
        batch = Batch._make(columns)
        page[batch.last_seq] = batch
        shortened += [batch.last_seq] if whole_size else []
        if (total := total + (whole_size or size)) >= _PAGE_BYTES:
            break
    if large := [seq for seq, batch in page.items() if batch.data is None]:
        found = dict(rows.filter(last_seq__in=large).values_list("last_seq", "data"))
        if len(found) < len(large):
            # The log was deleted between the two queries.
            return _page(thread_id, rows)
        page |= {seq: page[seq]._replace(data=data) for seq, data in found.items()}
    if shortened:
        page |= {x.last_seq: x for x in copies.whole(thread_id, [page[seq] for seq in shortened])}
    return list(page.values())


def is_full_page(batches: Sequence[Batch]) -> bool:
    """Whether there may be more batches behind the page."""
    return len(batches) == _PAGE_ROWS or sum(len(x.data) for x in batches) >= _PAGE_BYTES


def read_run(run: Run, next_id: int) -> list[Batch]:
    """A page of the run's batches, from the one that holds event `next_id`."""
    up_to_seq = None if run.is_active else run.seq_base + run.event_count
    found = read(run.thread_id, run.seq_base + next_id, up_to_seq)
    return [batch for batch in found if batch.run_id == run.pk]


def oldest_first(run: Run, next_id: int) -> Iterator[Frame]:
    """The run's events from this one on, a page at a time."""
    while batches := read_run(run, next_id):
        for batch in batches:
            yield from batch.frames()[max(next_id - batch.first_id, 0) :]
        next_id = batches[-1].first_id + batches[-1].size


def newest_first(run: Run, before_id: int | None = None) -> Iterator[Frame]:
    """The run's events backwards. Pages are read only as far as the caller goes."""
    rows = Event.objects.filter(thread_id=run.thread_id, last_seq__gt=run.seq_base, run_id=run.pk)
    if before_id is not None:
        rows = rows.filter(first_id__lt=before_id)
    older = rows = rows.order_by("-last_seq")
    while batches := retry_if_deleted(_page, run.thread_id, older):
        for batch in batches:
            # The row that holds the event `before_id` also holds what was committed with it.
            end = None if before_id is None else before_id - batch.first_id
            yield from reversed(batch.frames()[:end])
        older = rows.filter(last_seq__lt=batches[-1].last_seq)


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
    of_runs(runs).delete()


def expire_at(runs: Sequence[tuple[UUID, UUID]], moment: datetime) -> None:
    """For (thread, run) pairs whose runs are gone, and so cannot say when their logs expire."""
    of_runs(runs).update(expires_at=moment)


def delete_expired(limit: int) -> int:
    return delete_some(Event.objects.filter(expires_at__lte=clock.now()), limit)


def of_runs(runs: Sequence[tuple[UUID, UUID]]) -> QuerySet[Event]:
    thread_ids, run_ids = {thread for thread, _ in runs}, {run for _, run in runs}
    return Event.objects.filter(thread_id__in=thread_ids, run_id__in=run_ids)

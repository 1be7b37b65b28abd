"""One attempt's spans and usage, and saving them with whatever the writer commits next."""

import asyncio
import threading
import time
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self
from uuid import UUID, uuid4

from django.db.models import Sum

from agentseek.core.db import sql
from agentseek.core.db.sealed_fields import seal_for
from agentseek.core.db.writer import Fence, Operation, writer
from runs.family import add_to_ancestors
from runs.models import Run
from runs.tracing.models import ModelCall, TracePage
from runs.tracing.replies import Report
from runs.tracing.spans import Call, Span, Status, moment, pack_spans
from runs.usage import Usage

MAX_SPANS = 10_000
_SPANS_A_PAGE = 32
# Beyond the first few, a save waits its turn, unless a model call or the attempt has ended.
# Otherwise a graph of quick steps would pack and write a page at every one.
_FIRST_SAVES, _SAVE_SECONDS = 5, 0.25


class Exporter(Protocol):
    def start(self, span: Span) -> None: ...

    def end(self, span: Span) -> None: ...

    def close(self, error: dict[str, str] | None) -> None: ...


def room_for_spans(run: Run) -> int:
    """What the run's earlier attempts have left."""
    pages = TracePage.objects.filter(run=run, attempt__lt=run.attempt)
    return MAX_SPANS - (pages.aggregate(kept=Sum("count"))["kept"] or 0)


class Trace:
    """Needs a running event loop to be made. Any operating-system thread may then call it."""

    def __init__(self, run: Run, fence: Fence, user: str) -> None:
        self.run, self.user, self._fence = run, user, fence
        self.room = MAX_SPANS
        self.exporter: Exporter | None = None
        self._lock = threading.Lock()
        self._spans: list[Span] = []
        self._open: dict[Span, None] = {}
        self._left_out = 0
        self._changed_pages: set[int] = set()
        self._is_posted = self._is_closed = self._has_new_calls = False
        self._loop, self._is_put_off = asyncio.get_running_loop(), False
        self._next_save = time.monotonic() - _FIRST_SAVES * _SAVE_SECONDS
        # Pricing may be slow, so it has a lock of its own, which starts and ends never wait for.
        self._pricing = threading.Lock()
        self._usage = Usage.of(run.usage)
        self._not_summed: list[Call] = []

    def usage(self) -> Usage:
        """The run's usage so far, over all its attempts. A budget is checked against this."""
        with self._pricing:
            while self._not_summed:
                self._usage += self._not_summed.pop().usage
            return self._usage

    def start(self, span: Span) -> None:
        if self.exporter:
            self.exporter.start(span)
        with self._lock:
            self._open[span] = None
            if len(self._spans) < self.room:
                span.number = len(self._spans)
                self._spans.append(span)
            else:
                self._left_out += 1
            self._note_change(span)

    def end(
        self, span: Span, status: Status, error: dict[str, str] | None, report: Report | None = None
    ) -> None:
        with self._lock:
            was_open = span in self._open
            if was_open:
                del self._open[span]
                span.end, span.status, span.error = time.time(), status, error
                if span.call:
                    self._count(span.call, report)
                self._note_change(span)
        if was_open and self.exporter:
            self.exporter.end(span)
        elif not was_open and span.call and report and report != span.call.report:
            # A synchronous node cannot be stopped, so its call may end after its attempt has.
            late = Call(span.call.provider, span.call.model, span.start)
            late.end(report)
            writer().post(SaveCall(self, late, replaces=span.call))

    def close(self) -> None:
        """Before the attempt's last write. A later call is still counted in the ledger."""
        for span in reversed(list(self._open)):
            self.end(span, "cancelled", None)
        with self._lock:
            self._save()
            self._is_closed = True

    def save_again(self, fence: Fence) -> None:
        """After the database refused one of the run's writes, and with it all the later ones."""
        with self._lock:
            self._changed_pages = {n // _SPANS_A_PAGE for n in range(len(self._spans))}
            self._has_new_calls = True
        writer().post(SaveTrace(self).behind(fence))

    def take_changes(self) -> "Changes":
        with self._lock:
            pages = {
                number: self._spans[number * _SPANS_A_PAGE : (number + 1) * _SPANS_A_PAGE]
                for number in self._changed_pages
            }
            has_new_calls, left_out, last = self._has_new_calls, self._left_out, self._last_page
            self._changed_pages, self._has_new_calls, self._is_posted = set(), False, False
        key = self.run.pk.hex, self.run.attempt
        rows = [
            (*key, number, len(spans), left_out if number == last else 0, self._stored(spans))
            for number, spans in pages.items()
        ]
        return Changes(rows, self.usage() if has_new_calls else None)

    def _stored(self, spans: list[Span]) -> bytes:
        return seal_for(self.run, TracePage.data.field.purpose, pack_spans(spans))

    @property
    def _last_page(self) -> int:
        return max(len(self._spans) - 1, 0) // _SPANS_A_PAGE

    def _count(self, call: Call, report: Report | None) -> None:
        call.end(report)
        self._not_summed.append(call)
        self._has_new_calls = True
        writer().post(SaveCall(self, call))

    def _note_change(self, span: Span) -> None:
        page = self._last_page if span.number is None else span.number // _SPANS_A_PAGE
        self._changed_pages.add(page)
        wait = self._next_save - time.monotonic()
        if wait <= 0 or self._has_new_calls:
            self._save()
        elif not (self._is_put_off or self._is_posted or self._is_closed):
            self._is_put_off = True
            delay = min(wait, _SAVE_SECONDS)
            self._loop.call_soon_threadsafe(self._loop.call_later, delay, self._save_late)

    def _save_late(self) -> None:
        with self._lock:
            self._is_put_off = False
            self._save()

    def _save(self) -> None:
        if self._changed_pages and not (self._is_posted or self._is_closed):
            self._is_posted = True
            self._next_save += _SAVE_SECONDS
            writer().post(SaveTrace(self).behind(self._fence))


class Changes(NamedTuple):
    pages: list[tuple[Any, ...]]
    # The run's total, if that has changed.
    usage: Usage | None


class SaveTrace(Operation[None]):
    """Whatever has changed by the time of the commit. Only a long silence forces a commit."""

    linger = 5.0

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @cached_property
    def changes(self) -> Changes:
        return self.trace.take_changes()

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        columns = "run_id", "attempt", "number", "count", "left_out", "data"
        pages = {row[:3]: row for operation in batch for row in operation.changes.pages}
        sql.insert(alias, TracePage._meta.db_table, columns, [*pages.values()], columns[:3])
        totals = {x.trace.run: x.changes.usage for x in batch if x.changes.usage}
        add_to_ancestors(alias, totals)
        for run, usage in totals.items():
            # The hooks of the run's ending show this object, as a webhook does.
            run.usage = usage.as_row()
        sql.update(alias, Run, {run.pk: {"usage": run.usage} for run in totals})


class SaveCall(Operation[None]):
    """A model call has no fence: the money is spent even if the run is deleted or taken over."""

    linger = 1.0
    waits_out_outages = True

    def __init__(self, trace: Trace, call: Call, replaces: Call | None = None) -> None:
        """`replaces` is the same call as it was counted when its attempt ended."""
        self.trace, self.call, self.replaces = trace, call, replaces
        # With ids, a batch that is applied twice counts the call once.
        self.id, self.reversal_id = uuid4(), replaces and uuid4()

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        rows = [row for operation in batch for row in operation.as_rows()]
        values = [list(row.values()) for row in rows]
        sql.insert(alias, ModelCall._meta.db_table, list(rows[0]), values)

    def as_rows(self) -> list[dict[str, Any]]:
        rows = [self._as_row(self.id, self.call, self.call.usage)]
        if self.replaces and self.reversal_id:
            reversal = self._as_row(self.reversal_id, self.replaces, Usage() - self.replaces.usage)
            rows.append(reversal | {"first_token_seconds": None})
        return rows

    def _as_row(self, row_id: UUID, call: Call, usage: Usage) -> dict[str, Any]:
        run = self.trace.run
        return {
            "id": row_id.hex,
            "day": moment(call.start).date().isoformat(),
            "tenant": run.tenant,
            "user": self.trace.user,
            "graph_id": run.graph_id,
            "assistant_id": run.assistant_id.hex,
            "model": call.model,
            "run_id": run.pk.hex,
            "thread_id": None if run.spec.temporary else run.thread_id.hex,
            "first_token_seconds": call.first_token_seconds,
            **usage.as_row(),
        }

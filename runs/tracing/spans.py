"""A span, the form in which it is stored, and the form in which clients and the admin see it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import orjson

from agentseek.core.db.packing import pack, unpack
from agentseek.core.labels import label
from runs.models import Run, RunStatus
from runs.tracing.models import TracePage
from runs.tracing.prices import cost_of
from runs.tracing.replies import Report
from runs.usage import Usage

Kind = Literal["node", "subgraph", "model", "tool", "retriever"]
# `interrupted` is a pause for an answer. `cancelled` is a span whose attempt ended before it did.
Status = Literal["running", "success", "error", "interrupted", "cancelled"]

# The values of a stored span. Its times are in microseconds.
_STORED = ("number", "parent", "kind", "name", "step", "start", "end", "status", "error", "call")


@dataclass(slots=True)
class Call:
    """What only a model's span has."""

    provider: str
    model: str
    start: float
    first_token_seconds: float | None = None
    report: Report | None = None
    _usage: Usage | None = field(default=None, init=False)

    def end(self, report: Report | None) -> None:
        self.report = report
        self.model = self.model or label(report.model if report else "")

    @property
    def usage(self) -> Usage:
        """The call is priced when first asked, mostly by the writer and so off the loop."""
        if (report := self.report) is None:
            return Usage(calls=1, unknown_calls=1)
        if self._usage is None:
            cost = cost_of(report, self.model, self.provider, moment(self.start))
            self._usage = Usage(
                calls=1,
                unpriced_calls=int(not cost.is_whole),
                estimated_calls=int(report.is_estimated),
                input_tokens=report.input_tokens,
                output_tokens=report.output_tokens,
                cached_tokens=report.cached_tokens,
                reasoning_tokens=report.reasoning_tokens,
                cost_nano_usd=cost.nano_usd,
            )
        return self._usage


@dataclass(slots=True, eq=False)
class Span:
    kind: Kind
    name: str
    parent: "Span | None"
    # The step of the root graph in which the span ran.
    step: int | None
    # Seconds since 1970.
    start: float
    call: Call | None = None
    # The span's place among its attempt's spans. None if the run had no room for it.
    number: int | None = None
    end: float | None = None
    status: Status = "running"
    error: dict[str, str] | None = None
    # The same span in OpenTelemetry, if that is in use.
    exported: Any = None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def pack_spans(spans: Sequence[Span]) -> bytes:
    return pack(orjson.dumps([_as_stored(span) for span in spans]))


def _as_stored(span: Span) -> list[Any]:
    times = round(span.start * 1e6), span.end and round(span.end * 1e6)
    what = span.number, span.parent and span.parent.number, span.kind, span.name, span.step
    return [*what, *times, span.status, span.error, span.call and _call_as_stored(span.call)]


def _call_as_stored(call: Call) -> dict[str, Any]:
    usage = call.usage if call.report else None
    counts = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost_usd")
    return {
        "provider": call.provider,
        "model": call.model,
        "first_token_seconds": call.first_token_seconds,
        **{name: getattr(usage, name, None) for name in counts},
        "estimated": bool(usage and usage.estimated_calls),
        "unpriced": bool(usage and usage.unpriced_calls),
    }


def trace_of(run: Run) -> dict[str, Any]:
    """Synchronous."""
    spans, left_out = [], 0
    for page in TracePage.objects.filter(run=run).order_by("attempt", "number"):
        is_live = run.status == RunStatus.RUNNING and page.attempt == run.attempt
        rows = orjson.loads(unpack(bytes(page.data)))
        spans += [_as_json(row, page.attempt, is_live) for row in rows]
        left_out += page.left_out
    return {"spans": spans, "spans_left_out": left_out, "usage": run.shown_usage}


def _as_json(stored: list[Any], attempt: int, is_live: bool) -> dict[str, Any]:
    span = dict(zip(_STORED, stored, strict=False))
    # The span's worker died, so nobody saw the span end.
    is_lost = span["status"] == "running" and not is_live
    return {
        "span_id": f"{attempt}-{span['number']}",
        "parent_id": None if span["parent"] is None else f"{attempt}-{span['parent']}",
        "attempt": attempt,
        "kind": span["kind"],
        "name": span["name"],
        "step": span["step"],
        "started_at": _time(span["start"]),
        "ended_at": _time(span["end"]),
        "status": "lost" if is_lost else span["status"],
        "error": span["error"],
        **(_call_as_json(span["call"]) if span["call"] else {}),
    }


def _call_as_json(call: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases stored neither mark."""
    is_unpriced = call["input_tokens"] is not None and call["cost_usd"] is None
    return {"estimated": False, "unpriced": is_unpriced} | call


def _time(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else moment(microseconds / 1e6)

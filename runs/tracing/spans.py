"""A span, and the form in which it is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

import orjson

from agentseek.core.db.packing import pack, unpack
from agentseek.core.labels import label
from runs.tracing.prices import cost_of
from runs.tracing.replies import Report
from runs.usage import Usage

Kind = Literal["node", "subgraph", "model", "tool", "retriever"]
# `interrupted` is a pause for an answer. `cancelled` is a span whose attempt ended before it did.
Status = Literal["running", "success", "error", "interrupted", "cancelled"]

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


def unpack_spans(data: bytes) -> list[dict[str, Any]]:
    """Each span has the keys of `_STORED`. Its times are in microseconds."""
    return [dict(zip(_STORED, row, strict=False)) for row in orjson.loads(unpack(data))]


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

"""A run's trace as clients and the admin see it. All of this is synchronous."""

from datetime import datetime
from typing import Any

from runs.models import Run, RunStatus
from runs.tracing.models import TracePage
from runs.tracing.spans import moment, unpack_spans


def trace_of(run: Run) -> dict[str, Any]:
    spans, left_out = [], 0
    for page in TracePage.objects.filter(run=run).order_by("attempt", "number"):
        is_live = run.status == RunStatus.RUNNING and page.attempt == run.attempt
        spans += [_as_json(x, page.attempt, is_live) for x in unpack_spans(bytes(page.data))]
        left_out += page.left_out
    return {"spans": spans, "spans_left_out": left_out, "usage": run.shown_usage}


def _as_json(span: dict[str, Any], attempt: int, is_live: bool) -> dict[str, Any]:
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

"""A run's trace as a waterfall: its waits, its attempts, and the spans of each."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import nlargest
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone

from agentseek.console.shared.base import ConsoleAdmin
from agentseek.console.shared.lists import number_in
from agentseek.console.shared.markup import duration
from agentseek.console.shared.money import dollars, marked, sees_costs, shown_error
from agentseek.console.shared.timeline import id_of, place
from checkpoints.saver import project_saver
from runs.models import Run, RunStatus
from runs.tracing.spans import trace_of
from threads.models import Thread

_ROWS_A_PAGE = 200
_RANKED = 3
_CALLS = ("model", "tool", "retriever")
_DEEPEST_INDENT = 8


@dataclass
class Row:
    kind: str
    name: str
    start: datetime
    end: datetime
    depth: int = 0
    status: str = "success"
    span: dict[str, Any] = field(default_factory=dict)
    # The row's place in the whole waterfall.
    number: int = 0
    shows_cost: bool = False
    # The page of a model's or a tool's call, for whoever may see that.
    call_url: str = ""

    @property
    def length(self) -> timedelta:
        return self.end - self.start

    @property
    def took(self) -> str:
        return duration(self.length)

    @property
    def cost(self) -> str:
        if not self.shows_cost or self.kind != "model" or self.status == "running":
            return ""
        if self.span["cost_usd"] is not None:
            return marked(dollars(self.span["cost_usd"]), self.span["estimated"])
        return "no usage" if self.span["input_tokens"] is None else "no price"

    @property
    def error(self) -> dict[str, str] | None:
        return shown_error(self.span.get("error"))

    @property
    def notes(self) -> str:
        """What is said of a model's call, beside its cost."""
        span = self.span
        counts = {"input": "in", "cached": "cached", "output": "out", "reasoning": "reasoning"}
        notes = [f"{n:,} {word}" for x, word in counts.items() if (n := span.get(f"{x}_tokens"))]
        if span.get("estimated"):
            notes = [*(marked(note, True) for note in notes), "estimated"]
        if self.shows_cost and span.get("unpriced") and span["cost_usd"] is not None:
            notes.append("a part has no price")
        if (seconds := span.get("first_token_seconds")) is not None:
            notes.append(f"first token after {duration(timedelta(seconds=seconds))}")
        return ", ".join(filter(None, [span.get("provider"), *notes]))

    @property
    def url(self) -> str:
        return f"?span={self.number - self.number % _ROWS_A_PAGE}#as-span-{self.number}"


def sees_prompts(request: HttpRequest) -> bool:
    return request.user.has_perm("agentseek_runs.view_prompt")


def waterfall(page: ConsoleAdmin, request: HttpRequest, run: Run) -> dict[str, Any] | None:
    """The context of waterfall.html, or None before the run has started."""
    if run.started_at is None:
        return None
    trace = trace_of(run)
    rows, shows_costs = list(_rows(run, trace["spans"])), sees_costs(request)
    for number, row in enumerate(rows):
        row.number, row.shows_cost = number, shows_costs
    first = min(number_in(request, "span", 0), len(rows) - 1)
    shown = rows[first : first + _ROWS_A_PAGE]
    for row in shown if sees_prompts(request) else ():
        if row.kind in ("model", "tool"):
            row.call_url = page.address(Run, "call", run.pk, row.span["span_id"])
    # A page of a long run is drawn to its own scale, or each of its bars would be a sliver.
    scaled = rows if len(rows) <= _ROWS_A_PAGE else _innermost(shown)
    start, end = min(row.start for row in scaled), max(row.end for row in scaled)
    calls = [row for row in rows if row.kind in _CALLS]
    priced = [row for row in calls if shows_costs and row.span.get("cost_usd")]
    slowest = nlargest(_RANKED, calls, key=lambda row: row.length)
    dearest = nlargest(_RANKED, priced, key=lambda row: row.span["cost_usd"])
    has_steps = page.sees(request, Thread) and not run.spec.temporary
    return {
        "rows": [(row, _bar(row, start, end)) for row in shown],
        "scale": [duration(start - rows[0].start + (end - start) * x) for x in (0, 0.5, 1)],
        "slowest": slowest,
        "dearest": dearest,
        "count": f"{len(trace['spans']):,}",
        "left_out": trace["spans_left_out"] and f"{trace['spans_left_out']:,}",
        "step_url": has_steps and page.address(Run, "step", run.pk),
        "earlier": str(max(first - _ROWS_A_PAGE, 0)) if first else None,
        "later": str(first + _ROWS_A_PAGE) if first + _ROWS_A_PAGE < len(rows) else None,
    }


def step_view(page: ConsoleAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    """Leads to a span's step in the timeline, which has what the step wrote."""
    if (run := page.visible(request, object_id)) is None:
        return page.gone(request, object_id)
    timeline, step = page.address(Thread, "timeline", run.thread_id), number_in(request, "step", 0)
    root = place(run.thread_id, checkpoint_ns="")
    # A step that did not finish has no checkpoint. The one before it says what happened.
    for number in (step, step - 1):
        wanted = {"run_id": str(run.pk), "step": number}
        for saved in project_saver().list(root, filter=wanted, limit=1):
            # One digit more sorts just after the id, so the page starts with this step.
            query = urlencode({"before": f"{id_of(saved.config)}0"})
            return HttpResponseRedirect(f"{timeline}?{query}#step-{id_of(saved.config)}")
    return HttpResponseRedirect(timeline)


def _rows(run: Run, spans: list[dict[str, Any]]) -> Iterator[Row]:
    children = defaultdict(list)
    for span in spans:
        children[span["parent_id"] or span["attempt"]].append(span)
    waited_since = run.run_at
    for number, start, end, status in _attempts(run, children):
        yield Row("queue", "In the queue", min(waited_since, start), start)
        yield Row("attempt", f"Attempt {number}", start, end, status=status)
        waited_since = end
        unseen = [(span, 1) for span in reversed(children[number])]
        while unseen:
            span, depth = unseen.pop()
            times = span["started_at"], span["ended_at"] or max(end, span["started_at"])
            indent = min(depth, _DEEPEST_INDENT)
            yield Row(span["kind"], span["name"], *times, indent, span["status"], span)
            unseen += [(child, depth + 1) for child in reversed(children[span["span_id"]])]
    if run.status == RunStatus.PENDING:
        yield Row("queue", "In the queue", waited_since, timezone.now(), status="running")


def _attempts(
    run: Run, children: dict[Any, list[dict[str, Any]]]
) -> Iterator[tuple[int, datetime, datetime, str]]:
    start, earlier = run.started_at or run.run_at, run.earlier_attempts or ()
    for past in earlier:
        start = past.ended_at
        yield past.attempt, past.started_at, past.ended_at, past.outcome
    if run.attempt > len(earlier):
        if earlier and run.is_active:
            start = run.updated_at
        elif earlier and (spans := children[run.attempt]):
            # Once a run has ended, nothing else says when its last attempt began.
            start = spans[0]["started_at"]
        yield run.attempt, start, run.ended_at or timezone.now(), run.status


def _innermost(rows: list[Row]) -> list[Row]:
    pairs = zip(rows, [*rows[1:], None], strict=True)
    return [row for row, after in pairs if after is None or after.depth <= row.depth]


def _bar(row: Row, start: datetime, end: datetime) -> str:
    """The bar's style. It is made here, since a template would give numbers a locale's comma."""
    whole = max(end - start, timedelta(microseconds=1))
    left, right = (100 * min(max((x - start) / whole, 0), 1) for x in (row.start, row.end))
    style = f"left: {left:.2f}%; width: {right - left:.2f}%"
    if (seconds := row.span.get("first_token_seconds")) and row.length:
        style += f"; --waited: {100 * timedelta(seconds=seconds) / row.length:.0f}%"
    return style

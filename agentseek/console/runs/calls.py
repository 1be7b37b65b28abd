"""The page of one model call or tool call: what it was sent, and what it gave back."""

from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.template.defaultfilters import pluralize
from django.utils.html import format_html

from agentseek.console.runs.sent_chat import changes, reply_of, sent_messages, turns_of
from agentseek.console.runs.waterfall import Row, sees_prompts
from agentseek.console.shared.base import ConsoleAdmin
from agentseek.console.shared.lists import number_in
from agentseek.console.shared.markup import anchor, badge, clock, code, short, tree
from agentseek.console.shared.money import sees_costs
from agentseek.console.shared.redaction import redacted
from agentseek.core.encryption.errors import CannotOpen
from runs.models import Run
from runs.prompts.models import cutoff, lifetime
from runs.prompts.reading import KeptCall, Record, open_call
from runs.tracing.spans import trace_of

Span = dict[str, Any]

_WITHOUT_AN_END = {
    "running": "The call is still going.",
    "error": "The call failed.",
    "interrupted": "The call paused for an answer.",
    "cancelled": "The call was stopped before it ended.",
    "lost": "The call's worker died before it ended.",
}


def call_view(
    page: ConsoleAdmin, request: HttpRequest, object_id: str, span_id: str
) -> HttpResponse:
    run = page.visible(request, object_id)
    if not sees_prompts(request):
        raise PermissionDenied
    if run is None:
        return page.gone(request, object_id)
    context: dict[str, Any] = {"title": "Call", "run": f"Run {short(run.pk)}"}
    context["run_url"] = page.url(run)
    try:
        spans = {span["span_id"]: span for span in trace_of(run)["spans"]}
        calls = [span for span in spans.values() if span["kind"] in ("model", "tool")]
        if (span := spans.get(span_id)) is None or span not in calls:
            raise Http404("The run has no such call.")
        context |= _about(page, request, run, span, spans) | _neighbours(page, run, span, calls)
        call = open_call(run, *map(int, span_id.split("-")))
    except CannotOpen as error:
        return page.render(request, "sent/page", context | {"absence": str(error)})
    if call is None:
        return page.render(request, "sent/page", context | {"absence": _absence(span)})
    if request.GET.get("format") == "json":
        return JsonResponse(_whole(call), json_dumps_params={"indent": 2})
    if span["kind"] == "model":
        context |= _model_call(page, request, run, call)
    else:
        context |= _tool_call(call, has_ended_well=span["status"] == "success")
    no_end = _WITHOUT_AN_END.get(span["status"], "The call's end was not saved.")
    return page.render(request, "sent/page", context | {"no_end": no_end})


def _about(
    page: ConsoleAdmin, request: HttpRequest, run: Run, span: Span, spans: dict[str, Span]
) -> dict[str, Any]:
    times = span["started_at"], span["ended_at"] or span["started_at"]
    row = Row(span["kind"], span["name"], *times, 0, span["status"], span, 0, sees_costs(request))
    around, inner = [], span
    while parent := spans.get(inner["parent_id"]):
        around.append((inner := parent)["name"])
    return {
        "title": f"{span['kind'].capitalize()} call: {span['name']}",
        "kind": span["kind"],
        "status": badge(span["status"]),
        "error": row.error,
        "facts": {
            "Run": page.link(Run, run.pk),
            "In": " / ".join(reversed(around)),
            "Attempt": run.attempt > 1 and span["attempt"],
            "Started": clock(span["started_at"]),
            "Took": span["ended_at"] and row.took,
            "Usage": row.notes,
            "Cost": row.cost,
        },
    }


def _neighbours(page: ConsoleAdmin, run: Run, span: Span, calls: list[Span]) -> dict[str, Any]:
    position = calls.index(span)
    places = {"previous": position - 1, "next": position + 1}
    return {
        name: page.address(Run, "call", run.pk, calls[place]["span_id"])
        for name, place in places.items()
        if 0 <= place < len(calls)
    }


def _absence(span: Span) -> str:
    setting = code("agentseek.prompt_days")
    if not lifetime():
        text = "Recording is off, so no call is kept: {} is 0, or tracing is off."
        return format_html(text, setting)
    if span["started_at"] <= cutoff():
        days = f"{lifetime().total_seconds() / 86400:g}"
        text = "This record has expired. Calls are kept for {} day{}, as {} says."
        return format_html(text, days, pluralize(days), setting)
    if span["status"] == "running":
        return "This call has not been saved yet. Look again in a few seconds."
    return "This call was not kept. Recording was off, or its worker died before saving it."


def _whole(call: KeptCall) -> dict[str, Any]:
    messages = {"messages": [*map(call.start.message, call.start.items)]}
    sent = (messages if call.start.entry.line else {}) | call.start.values
    masked = {name: sent[name] for name in ("tools", "settings") if name in sent}
    return {"sent": redacted(sent) | masked, "received": redacted(call.end and call.end.values)}


def _model_call(
    page: ConsoleAdmin, request: HttpRequest, run: Run, call: KeptCall
) -> dict[str, Any]:
    start, before = call.start, call.before
    first = number_in(request, "from", -1)
    shown = sent_messages(start, before, None if first < 0 else first)
    details = call.end.values["details"] if call.end else {}
    return {
        "chat": shown,
        "earlier": shown.earlier is not None and f"?{urlencode({'from': shown.earlier})}",
        "later": shown.later is not None and f"?{urlencode({'from': shown.later})}",
        "before": before and _link_to(page, run, before),
        **changes(start, before),
        "reply": call.end and reply_of(call.end),
        "details": details and tree(details),
    }


def _link_to(page: ConsoleAdmin, run: Run, call: Record) -> str:
    run_id = call.page.run_id
    link = anchor(page.address(Run, "call", run_id, call.span_id), "the call before")
    return link if run_id == run.pk else format_html("{}, in run {}", link, page.link(Run, run_id))


def _tool_call(call: KeptCall, has_ended_well: bool) -> dict[str, Any]:
    gave = call.end.values if call.end and has_ended_well else {}
    return {
        "arguments": tree(call.start.values["arguments"], 4),
        "result_turns": "message" in gave and turns_of(gave["message"]),
        "result": "result" in gave and tree(gave["result"], 4),
        "artifact": "artifact" in gave and tree(gave["artifact"]),
    }

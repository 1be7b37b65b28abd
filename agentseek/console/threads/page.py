"""Threads: the list, a thread's conversation, and its timeline."""

import logging
import re
from typing import Any

from asgiref.sync import async_to_sync
from django.contrib import admin
from django.db.models import F, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.html import format_html

from agentseek.console.approvals.deploys import deploy_warning
from agentseek.console.approvals.questions import questions_of
from agentseek.console.runs.page import retry_warning, run_rows, why_waiting
from agentseek.console.runs.reruns import last_started, may_retry
from agentseek.console.shared import lists, waits
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.chat import own_metadata, split_state
from agentseek.console.shared.markup import (
    NOTHING,
    badge,
    clip,
    code,
    one_line,
    short_id,
    tree,
    when,
)
from agentseek.console.shared.money import sees_costs, shown_error, usage_facts
from agentseek.console.shared.timeline import read_steps
from agentseek.console.threads.actions import THREAD_ACTIONS
from agentseek.core.auth.access import SERVER
from agentseek.core.config.options import options
from agentseek.core.encoding import column_text, jsonable
from agentseek.core.secrets import cleared
from assistants.models import Assistant
from checkpoints.progress import head_id
from runs.models import Run, RunStatus
from runs.streaming.messages import MessageReader
from runs.tracing.ledger import usage_of_thread
from runs.waits.models import Wait, WaitKind
from threads.messages import parsed_json
from threads.models import Thread, ThreadStatus
from threads.state import read_state

logger = logging.getLogger("agentseek.admin")

_TURNS_A_PAGE = 40
_RUNS_SHOWN = _WAITS_SHOWN = _EVENTS_SHOWN = 8
# How far back in the log the start of an arriving message is looked for.
_FRAMES = 5000
_TOKEN_MODES = {"messages", "messages-tuple"}
_JSON_START = re.compile(r'\s*[\[{]\s*[\[{"]')


class ThreadGraphFilter(lists.GraphFilter):
    def matching(self, graph_id: str) -> Q:
        return Q(metadata__holds={"graph_id": graph_id})


class ThreadAdmin(ConsoleAdmin):
    list_display = ("thread", "state", "graph", "last_message", "labels", "updated")
    thread = column("Thread", "pk", short_id)
    state = column("Status", "status", badge)
    graph = column("Graph", "graph_id", lambda name: name or NOTHING)
    updated = column("Updated", "updated_at", when, is_sortable=True)
    list_filter = ("status", ThreadGraphFilter, lists.period_filter("updated_at", "last change"))
    lookups = ("status__exact",)
    ordering = ("-updated_at",)
    search_help_text = "An id or its start, key=value from the metadata, or one whole value."
    large_columns = ("packed_values", "searchable_values", "config", "interrupts", "error")
    when_empty = "A thread appears here when a client starts a conversation."
    body = "thread"
    offers = THREAD_ACTIONS

    def last_message(self, thread: Thread) -> str:
        # In JSON that is cut short, not every credential can be recognised.
        is_cut_json = _JSON_START.match(text := thread.preview) and parsed_json(text) == text
        return clip("(JSON)" if is_cut_json else text or NOTHING)

    @admin.display(description="Metadata")
    def labels(self, thread: Thread) -> str:
        text = one_line(own_metadata(thread))[1:].removesuffix("}")
        return format_html('<span class="as-clip as-quiet">{}</span>', text)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Thread]:
        return Thread.objects.kept().light()

    def matching(self, term: str) -> Q:
        return lists.id_search(term, "thread_id") | lists.metadata_search(term)

    def buttons(self, row: Thread) -> list[str]:
        return ["copy", "export", "prune", "delete"]

    def routes(self) -> list[URLPattern]:
        timeline = self.route("<object_id>/timeline/", self.timeline_view, "timeline")
        return [timeline, *super().routes()]

    def version(self, row: Thread) -> str:
        head = head_id(options().database, str(row.pk))
        active = row.runs.filter(is_head=True).values_list("status", "attempt").first()
        waiting = f"{waits.waits_version(row)} {row.kept_events.count()}"
        return f"{row.revision} {row.updated_at.timestamp()} {head} {active} {waiting}"

    def draft(self, row: Thread) -> dict[str, Any] | None:
        """None if the run logs no tokens, or is between messages."""
        run = row.runs.filter(is_head=True, status=RunStatus.RUNNING).defer("secrets").first()
        if run is None or not (run.spec.protocol or _TOKEN_MODES & set(run.spec.stream_mode)):
            return None
        messages = list(MessageReader.of_last_step(run, _FRAMES).messages.values())
        if not messages or messages[-1].role != "ai":
            return None
        return {"id": messages[-1].id, "text": cleared(messages[-1].text)}

    def frame(self, request: HttpRequest, row: Thread) -> dict[str, Any]:
        tabs = {"change": "Conversation", "timeline": "Timeline"}
        return super().frame(request, row) | {
            "status": badge(row.status),
            "tabs": [(self.address(Thread, view, row.pk), name) for view, name in tabs.items()],
            "tab": "Conversation",
        }

    def contents(self, request: HttpRequest, row: Thread) -> dict[str, Any]:
        if request.GET.get("tab") == "Timeline":
            return self._timeline(request, row)
        return super().contents(request, row)

    def describe(self, request: HttpRequest, row: Thread) -> dict[str, Any]:
        values, notice = _newest_values(row)
        turns, rest = split_state(values)
        end = min(lists.number_in(request, "before", len(turns)), len(turns))
        start = max(end - _TURNS_A_PAGE, 0)
        assistant_id = row.metadata.get("assistant_id")
        assistant = lists.with_id(Assistant.objects.only("name"), assistant_id).first()
        context = row.config.get("configurable")
        facts = {
            "Id": code(row.pk),
            "Graph": row.graph_id,
            "Assistant": assistant and self.link(Assistant, assistant.pk, assistant.name),
            "Copy of": row.copied_from and self.link(Thread, row.copied_from),
            **usage_facts(usage_of_thread(row), sees_costs(request)),
            "Created": when(row.created_at),
            "Updated": when(row.updated_at),
            "Expires": row.expiry and when(row.expiry),
        }
        return {
            "notice": notice or deploy_warning(row),
            "turns": turns[start:end],
            "older": start,
            "newer": end + _TURNS_A_PAGE if end < len(turns) else None,
            "state": tree(rest) if rest not in (None, {}) else None,
            "questions": questions_of(row),
            "copy_of": facts["Copy of"],
            "error": shown_error(row.error) if row.status == ThreadStatus.ERROR else None,
            "facts": facts,
            "sections": {"Metadata": tree(row.metadata), "Context": context and tree(context)},
            **self._waits(request, row),
        } | (self._runs(request, row) if self.sees(request, Run) else {})

    def _waits(self, request: HttpRequest, thread: Thread) -> dict[str, Any]:
        waits_url = self.sees(request, Wait) and self.list_url(Wait)
        own = waits.shown_waits().filter(thread=thread)
        # An open wait is never left out for a newer one that has closed.
        newest = own.order_by(F("closed_at").desc(nulls_first=True), "-pk")[:_WAITS_SHOWN]
        rows = [
            {
                "subject": waits.subject_of(wait),
                "url": waits_url and wait.kind != WaitKind.QUESTION and self.url(wait),
                "status": waits.status_of(wait),
                "time": when(wait.closed_at or wait.due_at),
            }
            for wait in (newest if thread.has_waits is not None else ())
        ]
        kept = thread.kept_events.order_by("pk")
        events = [(x.name, when(x.created_at), one_line(x.data)) for x in kept[:_EVENTS_SHOWN]]
        return {
            "pauses": waits.pauses_of(thread),
            "waits": rows,
            "waits_url": waits_url,
            "kept_events": events,
            "more_events": len(events) == _EVENTS_SHOWN and kept.count() - _EVENTS_SHOWN,
        }

    def _runs(self, request: HttpRequest, thread: Thread) -> dict[str, Any]:
        is_busy = thread.status == ThreadStatus.BUSY
        # While the thread is paused, a run that is held is not its head.
        queue = thread.runs.light().active().order_by("-is_head", "run_at")
        latest = queue.first() if is_busy else None
        latest = latest or last_started(thread.pk)
        context: dict[str, Any] = {
            "runs": run_rows(self, thread.runs.all(), _RUNS_SHOWN),
            "runs_url": self.list_url(Run, thread=thread.pk),
        }
        if latest is None:
            return context
        name = "cancel" if latest.is_active else "retry" if may_retry(latest) else None
        page: Any = self.admin_site.get_model_admin(Run)
        is_offered = name and page.may(request, name, latest)
        return context | {
            "latest": self.link(Run, latest.pk),
            "latest_url": self.url(latest),
            "failing_node": latest.failure and latest.failure.node,
            "retry_warning": name == "retry" and retry_warning(latest),
            "waiting": why_waiting(self, latest),
            "run_action": {name: self.address(Run, "do", latest.pk, name)} if is_offered else {},
        }

    def timeline_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        if (thread := self.visible(request, object_id)) is None:
            return self.gone(request, object_id)
        version = self.version(thread)
        return self.render(request, "row", self._timeline(request, thread) | {"version": version})

    def _timeline(self, request: HttpRequest, thread: Thread) -> dict[str, Any]:
        before = column_text(request.GET.get("before", ""))
        steps, has_older = read_steps(str(thread.pk), before)
        context = {
            "body": "agentseek/timeline.html",
            "tab": "Timeline",
            "steps": steps,
            "older": steps[-1].id if has_older else None,
            "is_paged": bool(before),
        }
        return self.frame(request, thread) | context


def _newest_values(thread: Thread) -> tuple[Any, str]:
    """The state, and a notice if it is stale. The row's copy dates from the last run's end."""
    if thread.status != ThreadStatus.BUSY:
        return thread.values, ""
    try:
        return jsonable(async_to_sync(read_state)(SERVER, thread).values), ""
    except Exception as error:
        # A factory is the project's code, and may well insist on a signed-in user.
        logger.info("The state of thread %s cannot be read: %r", thread.pk, error)
        cause = f"The graph could not be opened ({type(error).__name__})"
        return thread.values, f"{cause}, so this is the state as the last run left it."

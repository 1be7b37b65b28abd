"""Runs across all threads: the list, a run's page, and cancelling or retrying a run."""

import json
import time
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from asgiref.sync import async_to_sync
from django.contrib import admin
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, QueryDict
from django.urls import URLPattern
from django.utils import timezone
from django.utils.html import format_html
from django.utils.text import capfirst

from agentseek.console.runs import listing, reruns, search
from agentseek.console.runs.calls import call_view
from agentseek.console.runs.family import family, total_facts
from agentseek.console.runs.feedback import run_feedback
from agentseek.console.runs.waterfall import step_view, waterfall
from agentseek.console.shared import lists
from agentseek.console.shared.actions import Action, Caution, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.markup import (
    NOTHING,
    badge,
    clip,
    clock,
    code,
    duration,
    one_line,
    short,
    short_id,
    tree,
    when,
)
from agentseek.console.shared.money import sees_costs, shown_error, usage_facts, without_amounts
from agentseek.console.shared.pages import Page
from agentseek.console.shared.redaction import redacted_settings
from agentseek.core.errors import Conflict, RequestError
from assistants.models import Assistant
from runs import service
from runs.crons.models import Cron
from runs.datasets.selection import FILTERS
from runs.limits.models import Tenant
from runs.models import Run, RunQuerySet, RunStatus, Worker
from runs.streaming import log
from runs.streaming.frames import END, Frame
from runs.submission import RETRY_OF
from runs.webhooks.models import Delivery
from threads.models import Thread

_EVENTS_A_PAGE = 50
_RETRY_RISKS = (
    "What it had already done may happen twice. Any credentials that the client sent were erased "
    "when the run ended, so the retry goes without them."
)
_BEFORE_RETRYING = Caution(f"Each unfinished node runs again from its start. {_RETRY_RISKS}")


def took(run: Run) -> timedelta | None:
    return (run.ended_at or timezone.now()) - run.started_at if run.started_at else None


def failure_line(error: dict[str, str] | None) -> str:
    shown = shown_error(error)
    return f"{shown['error']}: {shown['message'][:300]}" if shown else ""


def run_rows(page: Page, runs: RunQuerySet, limit: int) -> list[dict[str, Any]]:
    """The newest of the runs, for a small table."""
    return [
        {
            "link": page.link(Run, run.pk),
            "status": badge(run.status),
            "graph": run.graph_id,
            "failure": failure_line(run.error),
            "took": duration(took(run)),
            "created": when(run.created_at),
        }
        for run in runs.light().order_by("-created_at")[:limit]
    ]


def why_waiting(page: Page, run: Run) -> str:
    if run.is_active and run.cancel_requested_at:
        return "It has been cancelled, and ends once its progress is saved."
    borrower = run.lent_to if run.status == RunStatus.RUNNING else None
    if borrower and Run.objects.active().filter(pk=borrower).exists():
        return format_html("It waits for run {}, and lends it its slot.", page.link(Run, borrower))
    if run.status != RunStatus.PENDING:
        return ""
    if run.run_at > timezone.now():
        return format_html("It is put off until {} ({}).", clock(run.run_at), when(run.run_at))
    others = Run.objects.filter(thread_id=run.thread_id, is_head=True).exclude(pk=run.pk)
    if ahead := others.values_list("pk", flat=True).first():
        return format_html("It is behind run {} of the same thread.", page.link(Run, ahead))
    if run.is_held:
        return "It is held while its thread is paused, since it would erase what is awaited."
    tenant = Tenant.objects.named([run.tenant])[run.tenant]
    if tenant.is_suspended:
        return format_html("Its tenant, {}, is suspended.", code(tenant))
    running = Run.objects.in_slots("tenant")
    if (cap := tenant.limits.concurrent_runs) and running.filter(tenant=run.tenant).count() >= cap:
        text = "Its tenant, {}, has as many runs going as {} allows: {}."
        return format_html(text, code(tenant), code("concurrent_runs"), cap)
    if not (workers := list(Worker.objects.live())):
        return format_html("There is no live worker. Start one with {}.", code("runworker"))
    able = [x for x in workers if run.graph_id in x.graphs]
    if not able:
        return format_html("No live worker has the graph {}. Deploy one.", code(run.graph_id))
    if run.group_size:
        return (
            "Its worker has died more than once, so it waits for a process apart from other runs."
        )
    slots = sum(x.slots for x in able)
    if Run.objects.in_slots("worker").filter(worker__in=[x.name for x in able]).count() >= slots:
        return f"Every worker is full ({slots} at once, in all). Add one, or raise N_WORKERS."
    return "It is next in line, and a worker has room."


def cancel(run: Run, form: QueryDict) -> Done:
    [outcome] = cancel_together([run])
    if isinstance(outcome, RequestError):
        raise outcome
    return outcome


def cancel_together(runs: Sequence[Run]) -> list[Done | RequestError]:
    """Cancels in one transaction, since each run that ends makes room for another to start."""
    chosen = Run.objects.filter(pk__in=[run.pk for run in runs])
    stopped = set(async_to_sync(service.stop)(chosen, "interrupt"))
    refusal = Conflict("Only a pending or running run can be cancelled.")
    return [Done("Cancelled the run.") if run in stopped else refusal for run in runs]


def retry(run: Run, form: QueryDict) -> Done:
    made = reruns.retry(run)
    return Done(f"Retried as run {short(made.pk)}.", show=made)


def retry_warning(run: Run) -> str:
    node = run.failure and run.failure.node
    if run.spec.temporary:
        return f"A retry runs the whole graph again. {_RETRY_RISKS}"
    what = code(node) if node else "any unfinished node"
    return format_html("A retry runs {} again from its start. {}", what, _RETRY_RISKS)


class RunAdmin(ConsoleAdmin):
    change_list_template = "agentseek/run_list.html"
    list_display = (
        *("run", "state", "graph", "at_version"),
        *("in_thread", "problem", "duration", "created"),
    )
    run = column("Run", "pk", short_id)
    state = column("Status", "status", badge)
    graph = column("Graph", "graph_id")
    at_version = column("Version", "assistant_version", lambda x: NOTHING if x is None else x)
    created = column("Created", "created_at", when, is_sortable=True)
    list_filter = (
        *(listing.ScoreLinks, lists.period_filter("created_at", "creation")),
        *("status", lists.GraphFilter, listing.OrderLinks),
    )
    lookups = tuple(FILTERS)
    search_help_text = "A run's or a thread's id or its start, or key=value from the metadata."
    large_columns = ("kwargs", "metadata", "answers", "earlier_attempts", "left_by")
    when_empty = "A run appears here when a client or a cron starts a graph."
    body = "run"
    offers = {
        "cancel": Action("Cancel", "cancel_run", cancel, True, perform_together=cancel_together),
        "retry": Action("Retry", "retry_run", retry, True, bulk_caution=_BEFORE_RETRYING),
    }

    def problem(self, run: Run) -> str:
        return clip("Held until its thread is free" if run.is_held else failure_line(run.error))

    @admin.display(description="Thread")
    def in_thread(self, run: Any) -> str:
        return NOTHING if run.discard_at else self.link(Thread, run.thread_id)

    def duration(self, run: Run) -> str:
        return duration(took(run))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Run]:
        # Not EXISTS, for which Postgres would hash every thread.
        discard_at = Subquery(Thread.objects.filter(pk=OuterRef("thread_id")).values("discard_at"))
        return super().get_queryset(request).defer("secrets").annotate(discard_at=discard_at)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[lists.QuickList]:
        return listing.RunList

    def matching(self, term: str) -> Q:
        return search.matching(term)

    def buttons(self, row: Run) -> list[str]:
        return ["cancel"] if row.is_active else ["retry"] if reruns.may_retry(row) else []

    def routes(self) -> list[URLPattern]:
        step = self.route("<object_id>/step/", partial(step_view, self), "step")
        export = self.route("export/", partial(listing.export_view, self), "export")
        call = self.route("<object_id>/call/<span_id>/", partial(call_view, self), "call")
        return [step, export, call, *super().routes()]

    def version(self, row: Run) -> str:
        progress = f"{row.status} {row.attempt} {row.is_head} {bool(row.cancel_requested_at)}"
        # The waterfall's open bars grow with the time.
        progress += f" {time.time() // 2:.0f}" if row.status == RunStatus.RUNNING else ""
        progress += f" {reruns.retry_of(row)} {row.children.active().count()}"
        progress += f" {row.feedback.version()}"
        return f"{progress} {min(log.count_logged(row), _EVENTS_A_PAGE + 1)}"

    def describe(self, request: HttpRequest, row: Run) -> dict[str, Any]:
        settings = redacted_settings(row.kwargs)
        given = {name: settings.pop(name) for name in ("input", "command", "context")}
        name = Assistant.objects.filter(pk=row.assistant_id).values_list("name", flat=True).first()
        origin = lists.with_id(Run.objects.all(), row.metadata.get(RETRY_OF))
        origin_id = origin.values_list("pk", flat=True).first()
        is_stateless = settings["temporary"]
        facts = {
            "Id": code(row.pk),
            "Thread": "None: it is stateless" if is_stateless else self.link(Thread, row.thread_id),
            "Graph": row.graph_id,
            "Graph version": row.graph_version and code(row.graph_version),
            "Assistant": self.link(Assistant, row.assistant_id, name) if name else "Deleted",
            "Assistant version": row.assistant_version and str(row.assistant_version),
            "Rejected approvals": row.rejections and str(row.rejections),
            "Retry of": origin_id and self.link(Run, origin_id),
            **self._links(row),
            "Created": clock(row.created_at),
            "Queued for": row.started_at and duration(row.started_at - row.run_at),
            "Ran for": row.started_at and duration(took(row)),
            "Ended": row.ended_at and clock(row.ended_at),
            "Cancelled": row.cancel_reason,
            **usage_facts(row.spent, sees_costs(request)),
            **total_facts(row, sees_costs(request)),
        }
        return {
            "status": badge(row.status),
            "waiting": why_waiting(self, row),
            "failure": shown_error(row.failure),
            "retry_warning": reruns.may_retry(row) and retry_warning(row),
            "given": {k.title(): tree(v, 4) for k, v in given.items() if v not in (None, {})},
            "family": family(self, row),
            "feedback": run_feedback(self, request, row),
            "attempts": _attempts(row),
            "waterfall": waterfall(self, request, row),
            "facts": facts,
            "sections": {"Metadata": tree(row.metadata), "Settings": tree(settings, 1)},
            **_events(row, lists.number_in(request, "event", 0)),
        }

    def _links(self, run: Run) -> dict[str, Any]:
        retry_id, cron_id = reruns.retry_of(run), run.spec.configurable.get("cron_id")
        has_cron = cron_id and Cron.objects.filter(pk=cron_id).exists()
        delivery = Delivery.objects.webhooks().light().filter(run_id=run.pk).first()
        return {
            "Retried as": retry_id and self._link_if_kept(retry_id),
            "Cron": has_cron and self.link(Cron, cron_id),
            "Webhook": delivery and self.link(Delivery, delivery.pk, capfirst(delivery.status)),
        }

    def _link_if_kept(self, run_id: UUID) -> str:
        if Run.objects.filter(pk=run_id).exists():
            return self.link(Run, run_id)
        return format_html("{}, which is no longer kept", short_id(run_id))


def _attempts(run: Run) -> list[dict[str, Any]]:
    attempts = []
    for past in run.earlier_attempts or ():
        outcome = badge("timeout", past.outcome.capitalize())
        lasted = duration(past.ended_at - past.started_at)
        attempts.append(past.stored() | {"outcome": outcome, "took": lasted})
    if run.attempt > len(attempts):
        last = {"attempt": run.attempt, "worker": run.worker, "outcome": badge(run.status)}
        attempts.append(last | {"took": NOTHING if attempts else duration(took(run))})
    return attempts


def _data_of(frame: Frame) -> Any:
    data = json.loads(frame.data)
    return without_amounts(data) if frame.name == "error" else data


def _events(run: Run, first: int) -> dict[str, Any]:
    frames: list[Any] = []
    while len(frames) <= _EVENTS_A_PAGE and (batches := log.read_run(run, first + len(frames))):
        start = first + len(frames)
        if not (more := [x for batch in batches for x in batch.frames() if x.id >= start]):
            break
        frames += more
    frames = [frame for frame in frames if frame.name != END]
    shown = [(frame, _data_of(frame)) for frame in frames[:_EVENTS_A_PAGE]]
    return {
        "events": [(x.id, x.name, one_line(data), tree(data, entries=150)) for x, data in shown],
        "earlier_events": str(max(first - _EVENTS_A_PAGE, 0)) if first else None,
        "later_events": first + _EVENTS_A_PAGE if len(frames) > _EVENTS_A_PAGE else None,
    }

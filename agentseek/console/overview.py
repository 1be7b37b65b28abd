"""How the whole deployment is doing. Each figure links to those of its rows that are kept."""

from collections import Counter
from datetime import datetime, timedelta
from math import ceil
from typing import Any, NamedTuple

from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.db import connections
from django.db.models import Count, Min, Model, Sum
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.text import capfirst

from agentseek.console.approvals.page import Approvals, waiting_threads
from agentseek.console.runs.page import run_rows
from agentseek.console.shared.lists import capped_count, count_text
from agentseek.console.shared.markup import NOTHING, anchor, clock, duration, short, when
from agentseek.console.shared.pages import SinglePage, menu_entry
from agentseek.core.config.options import options
from agentseek.core.db.dialects import bytes_on_disk
from checkpoints.models import Checkpoint
from runs.limits.models import Tenant
from runs.models import FAILED, Run, RunStatus, Worker
from runs.tracing import history
from threads.models import Thread

Overview = menu_entry("Overview")
_HOUR = timedelta(hours=1)
# From the foot of a bar to its top.
_STACK = ("success", "interrupted", "timeout", "error", "running", "pending")
_TIMED_RUNS = 2000


class Figure(NamedTuple):
    name: str
    value: str
    note: str
    url: str
    # The status whose colour calls attention to the figure.
    tone: str = ""


class OverviewAdmin(SinglePage):
    about = Run

    def show(self, request: HttpRequest) -> HttpResponse:
        now = timezone.now()
        since = now - history.PERIOD
        counts, deleted = history.counts_by_hour(since)
        totals: Counter[str] = Counter()
        for (_, status), count in counts.items():
            totals[status] += count
        figures = [
            self._volume(totals),
            self._speed(since),
            self._queue(now),
            self._workers(request),
            *([self._approvals()] if self.sees(request, Thread) else []),
            Figure("Storage", *_storage(), self._url_if_seen(request, Checkpoint)),
        ]
        seen = [status for status in _STACK if totals[status]]
        context = {
            "title": "Overview",
            "figures": figures,
            "legend": [(x, f"{totals[x]:,}", self._runs_of_day(status__exact=x)) for x in seen],
            **self._chart(since, counts),
            "deleted": deleted and f"{deleted:,}",
            "failures": run_rows(self, Run.objects.filter(status__in=FAILED), 6),
            "failures_url": self.list_url(Run, status__in=",".join(FAILED)),
            "actions": self._recent_actions(request),
        }
        return self.render(request, "overview", context)

    def _url_if_seen(self, request: HttpRequest, model: type[Model]) -> str:
        return self.list_url(model) if self.sees(request, model) else ""

    def _runs_of_day(self, **query: str) -> str:
        return self.list_url(Run, within="day", **query)

    def _volume(self, totals: Counter[str]) -> Figure:
        total, failed = totals.total(), sum(totals[status] for status in FAILED)
        note = f"{failed:,} failed ({failed / total:.1%})" if failed else "none failed"
        return Figure("Runs, last day", f"{total:,}", note, self._runs_of_day())

    def _speed(self, since: datetime) -> Figure:
        ranked = sorted(history.durations(since, _TIMED_RUNS))
        url = self._runs_of_day(status__exact=RunStatus.SUCCESS)
        if not ranked:
            return Figure("Median duration", NOTHING, "no run has succeeded", url)
        median, slow = (ranked[ceil(len(ranked) * share) - 1] for share in (0.5, 0.95))
        return Figure("Median duration", duration(median), f"p95 {duration(slow)}", url)

    def _queue(self, now: datetime) -> Figure:
        due = Run.objects.filter(status=RunStatus.PENDING, run_at__lte=now)
        depth, oldest = due.aggregate(depth=Count("*"), oldest=Min("run_at")).values()
        note = f"oldest waited {duration(now - oldest)}" if oldest else "nothing is waiting"
        url = self.list_url(Run, status__exact=RunStatus.PENDING, run_at__lte=now.isoformat())
        return Figure("Queue", f"{depth:,}", note, url)

    def _workers(self, request: HttpRequest) -> Figure:
        live, slots = Worker.objects.live().aggregate(live=Count("*"), room=Sum("slots")).values()
        running = Run.objects.in_slots("worker").count()
        note = f"{running:,} of {slots:,} slots in use" if live else "no run can start"
        url = self._url_if_seen(request, Worker)
        return Figure("Live workers", str(live), note, url, "" if live else "error")

    def _approvals(self) -> Figure:
        count = capped_count(waiting_threads())
        oldest = waiting_threads().values_list("state_updated_at", flat=True).first()
        note = f"oldest waited {duration(timezone.now() - oldest)}" if oldest else "none is waiting"
        tone = "interrupted" if count else ""
        return Figure("Approvals", count_text(count), note, self.list_url(Approvals), tone)

    def _chart(self, since: datetime, counts: Counter[tuple[datetime, str]]) -> dict[str, Any]:
        # The first bar and the last are parts of an hour.
        first = since.replace(minute=0, second=0, microsecond=0)
        hours = [first + number * _HOUR for number in range(25)]
        tallest = max(sum(counts[hour, status] for status in _STACK) for hour in hours)
        # The top is even and round, so that the line halfway up has a whole number too.
        step = 2 * 10 ** max(len(str(tallest)) - 2, 0)
        top = max(ceil(tallest / step), 1) * step

        def part(hour: datetime, status: str) -> dict[str, Any]:
            start, end = max(hour, since).isoformat(), (hour + _HOUR).isoformat()
            url = self.list_url(
                Run, created_at__gte=start, created_at__lt=end, status__exact=status
            )
            count = counts[hour, status]
            height = f"{100 * count / top:.2f}"
            return {"status": status, "count": count, "height": height, "url": url}

        bars = []
        for hour in hours:
            parts = [part(hour, status) for status in _STACK if counts[hour, status]]
            bars.append({"label": clock(hour, "%H:%M"), "parts": parts})
        return {"bars": bars, "scale": [f"{top:,}", f"{top // 2:,}", "0"]}

    def _recent_actions(self, request: HttpRequest) -> list[tuple[LogEntry, str, str]]:
        names = [model._meta.model_name for model in _our_models() if self.sees(request, model)]
        entries = LogEntry.objects.filter(
            content_type__app_label__startswith="agentseek_", content_type__model__in=names
        )
        newest = entries.select_related("user", "content_type").order_by("-pk")[:6]
        return [(entry, self._row_of(entry), when(entry.action_time)) for entry in newest]

    def _row_of(self, entry: LogEntry) -> str:
        model: Any = entry.content_type and entry.content_type.model_class()
        if model is Tenant:
            target = self.list_url(Tenant, name=entry.object_id)
            return anchor(target, f"Tenant {entry.object_repr}")
        name = f"{capfirst(model._meta.verbose_name)} {short(entry.object_id)}"
        return name if entry.is_deletion() else self.link(model, entry.object_id, name)


def _our_models() -> list[Any]:
    return [model for model in apps.get_models() if model._meta.app_label.startswith("agentseek_")]


def _storage() -> tuple[str, str]:
    """The size in the database's own bookkeeping, since adding up the rows would read them all."""
    alias = options().database
    size = filesizeformat(bytes_on_disk(alias, [model._meta.db_table for model in _our_models()]))
    is_sqlite = connections[alias].vendor == "sqlite"
    return size, "the whole SQLite file" if is_sqlite else "tables and indexes"

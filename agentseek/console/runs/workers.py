"""The processes that execute runs."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Now
from django.http import HttpRequest

from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.markup import anchor, badge, when
from runs.models import Run, RunStatus, Worker


class WorkerAdmin(ConsoleAdmin):
    list_display = ("name", "state", "running", "started")
    started = column("Started", "started_at", when)
    ordering = ("-started_at",)
    search_fields = ()
    when_empty = "No process is executing runs. Start one with runworker."

    @admin.display(description="Status")
    def state(self, worker: Any) -> str:
        return badge("success", "Live") if worker.is_live else badge("error", "Gone")

    def running(self, worker: Any) -> str:
        target = self.list_url(Run, status__exact=RunStatus.RUNNING, worker=worker.name)
        return anchor(target, f"{worker.load or 0} of {worker.slots}")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Worker]:
        held = Run.objects.in_slots("worker").filter(worker=OuterRef("name"))
        load = Subquery(held.values("worker").annotate(count=Count("*")).values("count"))
        return super().get_queryset(request).annotate(load=load, is_live=Q(expires_at__gt=Now()))

    def heading(self, row: Worker) -> str:
        return f"Worker {row.name}"

    def describe(self, request: HttpRequest, row: Worker) -> dict[str, Any]:
        facts = {"Running": self.running(row), "Started": self.started(row)}
        return {"status": self.state(row), "facts": facts | {"Lease ends": when(row.expires_at)}}

"""Calls of webhooks and signals. Of a URL only the host is shown: the rest may hold a key."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, QueryDict

from agentseek.console.shared.actions import Action, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.lists import id_search, period_filter
from agentseek.console.shared.markup import anchor, badge, clip, code, when
from agentseek.console.shared.redaction import redacted
from agentseek.core.errors import Conflict
from runs.models import Run
from runs.webhooks.models import Delivery, DeliveryStatus, SignalName
from threads.models import Thread


def retry(delivery: Delivery, form: QueryDict) -> Done:
    if not Delivery.objects.filter(pk=delivery.pk).retry():
        raise Conflict("It has been delivered already.")
    return Done("Queued the delivery for another attempt.")


class KindFilter(admin.SimpleListFilter):
    title = parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("webhook", "webhook"), ("project", "project's webhook"), *SignalName.choices]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        if self.value() == "webhook":
            return queryset.webhooks()
        if self.value() == "project":
            return queryset.project_webhooks()
        return queryset.filter(signal=self.value()) if self.value() in SignalName.values else None


class DeliveryAdmin(ConsoleAdmin):
    list_display = ("receiver", "kind", "state", "run", "attempts", "problem", "created")
    state = column("Status", "status", badge)
    created = column("Created", "created_at", when, is_sortable=True)
    list_filter = ("status", KindFilter, period_filter("created_at", "creation"))
    lookups = ("status__exact", "kind")
    sortable_by = ("created",)
    search_help_text = "A run's id or its start, or the start of a host or of a receiver's name."
    when_empty = "One appears here when a run ends, for each webhook and each signal receiver."
    offers = {"retry": Action("Retry", "retry_delivery", retry, in_bulk=True)}

    def kind(self, delivery: Delivery) -> str:
        if delivery.ending:
            return f"project's webhook: {delivery.ending}"
        return delivery.signal or "webhook"

    def run(self, delivery: Delivery) -> str:
        return self.link(Run, delivery.run_id)

    @admin.display(description="Last error")
    def problem(self, delivery: Delivery) -> str:
        return anchor(self.url(delivery), clip(delivery.last_error))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Delivery]:
        return Delivery.objects.light()

    def matching(self, term: str) -> Q:
        return id_search(term, "run_id") or Q(receiver__startswith=term)

    def heading(self, row: Delivery) -> str:
        return f"Delivery to {row.receiver}"

    def buttons(self, row: Delivery) -> list[str]:
        return [] if row.status == DeliveryStatus.DELIVERED else ["retry"]

    def version(self, row: Delivery) -> str:
        return f"{row.status} {row.attempts} {row.next_attempt_at}"

    def describe(self, request: HttpRequest, row: Delivery) -> dict[str, Any]:
        facts = {
            "Id": code(row.pk),
            "Kind": self.kind(row),
            "Run": self.run(row),
            "Thread": None if row.is_stateless else self.link(Thread, row.thread_id),
            "Attempts": str(row.attempts),
            "Created": when(row.created_at),
            "Next attempt": row.next_attempt_at and when(row.next_attempt_at),
            "Finished": row.finished_at and when(row.finished_at),
        }
        return {"status": self.state(row), "problem": redacted(row.last_error), "facts": facts}

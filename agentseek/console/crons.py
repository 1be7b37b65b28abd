"""Crons: what fires when, pausing one, and firing one at once."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, QueryDict

from agentseek.console.actions import Action, Done
from agentseek.console.base import ConsoleAdmin
from agentseek.console.lists import id_search, metadata_search
from agentseek.console.markup import badge, clock, code, short, tree, when
from agentseek.console.redaction import redacted_settings
from agentseek.core.errors import Conflict
from assistants.models import Assistant
from runs.crons.models import Cron, missing_cron
from runs.models import Run
from threads.models import Thread


def pause(cron: Cron, form: QueryDict) -> Done:
    if not Cron.objects.filter(pk=cron.pk).set_enabled(False):
        raise Conflict("The cron is paused already.")
    return Done("Paused the cron.")


def resume(cron: Cron, form: QueryDict) -> Done:
    if not Cron.objects.filter(pk=cron.pk).set_enabled(True):
        raise Conflict("The cron is not paused.")
    return Done("Resumed the cron.")


def fire(cron: Cron, form: QueryDict) -> Done:
    if not Cron.objects.filter(pk=cron.pk).fire_now():
        raise missing_cron(cron.pk)
    return Done("Fired the cron. Its run starts in a moment.")


class CronAdmin(ConsoleAdmin):
    list_display = ("cron", "state", "fires", "runs", "next_run", "last_run")
    list_filter = ("enabled",)
    lookups = ("enabled__exact",)
    ordering = ("-created_at",)
    search_fields = ("cron_id",)
    search_help_text = "An id or its start, or key=value from the metadata."
    large_columns = ("payload", "metadata", "assistant__config", "assistant__context")
    when_empty = "A client makes one with crons.create, to start runs on a schedule."
    offers = {
        "fire": Action("Run now", "fire_cron", fire, in_bulk=True),
        "pause": Action("Pause", "pause_cron", pause, in_bulk=True),
        "resume": Action("Resume", "pause_cron", resume, in_bulk=True),
    }

    def cron(self, cron: Cron) -> str:
        return code(short(cron.pk))

    @admin.display(description="Status")
    def state(self, cron: Cron) -> str:
        if not cron.enabled:
            return badge("interrupted", "Paused")
        if cron.last_error:
            return badge("error", "Failing")
        return badge("success", "Active") if cron.next_run_date else badge("idle", "Ended")

    @admin.display(description="Schedule")
    def fires(self, cron: Cron) -> str:
        return code(f"{cron.schedule} {cron.timezone or 'UTC'}")

    @admin.display(description="Assistant")
    def runs(self, cron: Cron) -> str:
        return self.link(Assistant, cron.assistant_id, cron.assistant.name)

    def next_run(self, cron: Cron) -> str:
        return when(cron.next_run_date)

    def last_run(self, cron: Cron) -> str:
        fired = when(cron.last_fired_at)
        return self.link(Run, cron.last_run_id, fired) if cron.last_run_id else fired

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cron]:
        return super().get_queryset(request).select_related("assistant").defer("secrets")

    def matching(self, term: str) -> Q:
        return id_search(term, "pk") or metadata_search(term)

    def buttons(self, row: Cron) -> list[str]:
        return ["fire", "pause" if row.enabled else "resume"]

    def version(self, row: Cron) -> str:
        return f"{row.last_fired_at} {row.next_run_date} {row.updated_at}"

    def describe(self, request: HttpRequest, row: Cron) -> dict[str, Any]:
        facts = {
            "Id": code(row.pk),
            "Schedule": self.fires(row),
            "Assistant": self.runs(row),
            "Thread": self.link(Thread, row.thread_id) if row.thread_id else "A new one each time",
            "Owner": row.user_id,
            "Next run": self.next_run(row),
            "Last run": self.last_run(row),
            "Ends": row.end_time and clock(row.end_time),
        }
        return {
            "status": self.state(row),
            "problem": row.last_error,
            "facts": facts,
            "main": {"Each run": tree(redacted_settings(row.payload), 4)},
            "sections": {"Metadata": tree(row.metadata) if row.metadata else None},
        }

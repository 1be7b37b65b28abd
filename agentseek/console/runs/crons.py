"""Crons: what fires when, pausing one, and firing one at once."""

from typing import Any

from asgiref.sync import async_to_sync
from django.contrib import admin
from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest, QueryDict

from agentseek.console.shared.actions import Action, Done
from agentseek.console.shared.base import ConsoleAdmin, column
from agentseek.console.shared.lists import id_search, metadata_search
from agentseek.console.shared.markup import (
    anchor,
    badge,
    clip,
    clock,
    code,
    short,
    short_id,
    tree,
    when,
)
from agentseek.console.shared.money import shown_error
from agentseek.console.shared.redaction import redacted_settings
from agentseek.core.errors import Conflict
from assistants.models import Assistant
from runs.crons.firing import fire_now
from runs.crons.models import Cron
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
    run = async_to_sync(fire_now)(cron)
    return Done(f"Fired the cron, as run {short(run.pk)}.")


class CronAdmin(ConsoleAdmin):
    list_display = ("cron", "state", "fires", "runs", "next_run", "last_run", "trouble")
    cron = column("Cron", "pk", short_id)
    next_run = column("Next run", "next_run_date", when)
    list_filter = ("enabled",)
    lookups = ("enabled__exact",)
    search_help_text = "An id or its start, or key=value from the metadata."
    large_columns = ("payload", "metadata", "assistant__config", "assistant__context")
    when_empty = "A client makes one with crons.create, to start runs on a schedule."
    offers = {
        "fire": Action("Run now", "fire_cron", fire, in_bulk=True),
        "pause": Action("Pause", "pause_cron", pause, in_bulk=True),
        "resume": Action("Resume", "pause_cron", resume, in_bulk=True),
    }

    @admin.display(description="Status")
    def state(self, cron: Cron) -> str:
        if not cron.enabled:
            return badge("interrupted", "Paused")
        if cron.last_error or cron.last_failure:
            return badge("error", "Failing" if cron.last_failure else "Skipped")
        return badge("success", "Active") if cron.next_run_date else badge("idle", "Ended")

    @admin.display(description="Schedule")
    def fires(self, cron: Cron) -> str:
        return code(f"{cron.schedule} {cron.timezone or 'UTC'}")

    @admin.display(description="Assistant")
    def runs(self, cron: Cron) -> str:
        return self.link(Assistant, cron.assistant_id, cron.assistant.name)

    @admin.display(description="Why it skipped")
    def trouble(self, cron: Cron) -> str:
        return clip(shown_error(cron.last_error))

    def last_run(self, cron: Any) -> str:
        fired = when(cron.last_fired_at)
        return self.link(Run, cron.last_run_id, fired) if cron.last_status else fired

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cron]:
        # Null once the run is gone, as a stateless one soon is.
        status = Subquery(Run.objects.filter(pk=OuterRef("last_run_id")).values("status"))
        crons = super().get_queryset(request).select_related("assistant").defer("secrets")
        return crons.annotate(last_status=status)

    def matching(self, term: str) -> Q:
        return id_search(term, "pk") or metadata_search(term)

    def buttons(self, row: Cron) -> list[str]:
        return ["fire", "pause" if row.enabled else "resume"]

    def version(self, row: Any) -> str:
        return f"{row.last_fired_at} {row.next_run_date} {row.updated_at} {row.last_status}"

    def describe(self, request: HttpRequest, row: Cron) -> dict[str, Any]:
        runs = self.list_url(Run, assistant=row.assistant_id, q=f"cron_id={row.pk}")
        facts = {
            "Id": code(row.pk),
            "Schedule": self.fires(row),
            "Assistant": self.runs(row),
            "Thread": self.link(Thread, row.thread_id) if row.thread_id else "A new one each time",
            "Owner": row.user_id,
            "Next run": self.next_run(row),
            "Last run": self.last_run(row),
            "Runs": anchor(runs, "See all"),
            "Ends": row.end_time and clock(row.end_time),
        }
        return {
            "status": self.state(row),
            "problem": row.last_error and f"It skipped a firing. {shown_error(row.last_error)}",
            # A traceback is for operators who may see runs.
            "failure": self.sees(request, Run) and shown_error(row.last_failure),
            "failure_of": "Its last run failed: ",
            "facts": facts,
            "main": {"Each run": tree(redacted_settings(row.payload), 4)},
            "sections": {"Metadata": tree(row.metadata) if row.metadata else None},
        }

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self
from uuid import UUID

from django.db import models
from django.utils.timezone import now

from agentseek.core.db.bridge import atomic
from agentseek.core.db.fields import ExactJSONField, SearchableJSONField
from agentseek.core.errors import NotFound
from assistants.models import Assistant
from runs.crons.schedule import next_firing
from threads.models import Thread


class CronQuerySet(models.QuerySet["Cron"]):
    def find(self, cron_id: UUID) -> "Cron":
        try:
            return self.get(pk=cron_id)
        except Cron.DoesNotExist:
            raise missing_cron(cron_id) from None

    def due(self) -> Self:
        return self.filter(next_run_date__lte=now()).order_by("next_run_date")

    def set_enabled(self, enabled: bool) -> int:
        """Pause or resume them, and say how many changed. What a pause missed is not made up."""
        with atomic():
            chosen = Cron.objects.filter(pk__in=self.values("pk")).exclude(enabled=enabled)
            crons = list(chosen.select_for_update().order_by("pk"))
            for cron in crons:
                cron.enabled, cron.updated_at = enabled, now()
                cron.next_run_date = cron.firing_after(cron.updated_at)
                cron.save(update_fields=["enabled", "next_run_date", "updated_at"])
        return len(crons)

    def fire_now(self) -> int:
        """Make each due, paused or not, and say how many. The next sweep starts their runs."""
        with atomic():
            return self.update(next_run_date=now())


class Cron(models.Model):
    cron_id = models.UUIDField(primary_key=True)
    assistant = models.ForeignKey(Assistant, models.CASCADE, "crons")
    # Without one, each firing makes a thread of its own.
    thread = models.ForeignKey(Thread, models.CASCADE, "crons", null=True, blank=True)
    user_id = models.TextField(null=True, blank=True)  # noqa: DJ001 (the API shows null)

    schedule = models.CharField(max_length=255)
    timezone = models.CharField(max_length=255, null=True, blank=True)  # noqa: DJ001 (as above)
    end_time = models.DateTimeField(null=True, blank=True)
    enabled = models.BooleanField(default=True)
    # Null while it is paused, and once its end time leaves no firing.
    next_run_date = models.DateTimeField(null=True, blank=True)

    # The request for each run, without its credentials.
    payload = ExactJSONField(default=dict)
    metadata = SearchableJSONField(default=dict, blank=True)
    on_run_completed = models.CharField(max_length=16, blank=True)
    # Its creator, and the credentials of its config and context. Only its runs' graphs see them.
    secrets = ExactJSONField(null=True)

    last_fired_at = models.DateTimeField(null=True, blank=True)
    last_run_id = models.UUIDField(null=True, blank=True)
    # Why the last firing started no run.
    last_error = models.TextField(blank=True)

    created_at = models.DateTimeField(default=now)
    updated_at = models.DateTimeField(default=now)

    objects = CronQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["next_run_date"], name="agentseek_cron_due"),
            models.Index(fields=["created_at"], name="agentseek_cron_created"),
        ]
        permissions = [
            ("pause_cron", "Can pause and resume a cron"),
            ("fire_cron", "Can fire a cron at once"),
        ]

    def __str__(self) -> str:
        return str(self.pk)

    def firing_after(self, moment: datetime) -> datetime | None:
        upcoming = next_firing(self.schedule, self.timezone, moment) if self.enabled else None
        return None if upcoming and self.end_time and upcoming > self.end_time else upcoming

    def as_json(self, select: Iterable[str] | None = None) -> dict[str, Any]:
        special = {"now": now(), "on_run_completed": self.on_run_completed or None}
        names = select or _DEFAULT_FIELDS
        return {name: special[name] if name in special else getattr(self, name) for name in names}


_DEFAULT_FIELDS = (
    *("cron_id", "assistant_id", "thread_id", "user_id", "schedule", "timezone", "end_time"),
    *("enabled", "next_run_date", "payload", "metadata", "on_run_completed"),
    *("created_at", "updated_at"),
)


def missing_cron(cron_id: UUID) -> NotFound:
    return NotFound(f"There is no cron {cron_id}.")

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Self
from uuid import UUID

from django.db import models
from django.db.models.functions import Now
from django.utils.timezone import now

from agentseek.core import clock
from agentseek.core.auth.access import Caller
from agentseek.core.auth.makers import Made
from agentseek.core.db.bridge import atomic
from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.metadata_field import MetadataField
from agentseek.core.db.sealed_fields import SealedTextField
from agentseek.core.errors import NotFound
from agentseek.core.secrets import masked_options, split_credentials, unmasked_settings
from assistants.models import Assistant, mirrored
from runs.crons.schedule import next_firing
from runs.crons.schemas import CronOut
from runs.values import Failure
from threads.models import Thread


class CronQuerySet(models.QuerySet["Cron"]):
    def find(self, cron_id: UUID) -> "Cron":
        try:
            return self.get(pk=cron_id)
        except Cron.DoesNotExist:
            raise missing_cron(cron_id) from None

    def due(self, moment: datetime | Now | None = None) -> Self:
        return self.filter(next_run_date__lte=moment or clock.now()).order_by("next_run_date")

    def set_enabled(self, enabled: bool) -> int:
        """Pause or resume the crons, and count the changes. What a pause missed is not made up."""
        with atomic():
            chosen = Cron.objects.filter(pk__in=self.values("pk")).exclude(enabled=enabled)
            crons = list(chosen.select_for_update().order_by("pk"))
            for cron in crons:
                cron.enabled, cron.updated_at = enabled, clock.now()
                cron.next_run_date = cron.firing_after(cron.updated_at)
                cron.save(update_fields=["enabled", "next_run_date", "updated_at"])
        return len(crons)


class Cron(Made):
    cron_id = models.UUIDField(primary_key=True)
    assistant = models.ForeignKey(Assistant, models.CASCADE, "crons")
    # Without a thread, each firing makes one of its own.
    thread = models.ForeignKey(Thread, models.CASCADE, "crons", null=True, blank=True)
    user_id = models.TextField(null=True, blank=True)  # noqa: DJ001 (the API shows null)

    schedule = models.CharField(max_length=255)
    timezone = models.CharField(max_length=255, null=True, blank=True)  # noqa: DJ001 (as above)
    end_time = models.DateTimeField(null=True, blank=True)
    enabled = models.BooleanField(default=True)
    # Null while the cron is paused, and once its end time leaves no firing.
    next_run_date = models.DateTimeField(null=True, blank=True)

    # The options of each run, without their credentials.
    payload = ExactJSONField(default=dict)
    metadata = MetadataField(default=dict, blank=True)
    on_run_completed = models.CharField(max_length=16, blank=True)
    # The creator, and the credentials of the config and context. Only the runs' graphs see them.
    secrets = ExactJSONField(null=True)

    last_fired_at = models.DateTimeField(null=True, blank=True)
    last_run_id = models.UUIDField(null=True, blank=True)
    # Why the last firing started no run.
    last_error = SealedTextField(blank=True)
    # The `failure` of the cron's last run that ended. A stateless run itself is soon deleted.
    last_failure = ExactJSONField(null=True, kind=Failure)

    created_at = models.DateTimeField(default=now)
    updated_at = models.DateTimeField(default=now)

    objects = CronQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["next_run_date"], name="agentseek_cron_due"),
            models.Index(fields=["made_by"], name="agentseek_cron_maker"),
            models.Index(fields=["created_at"], name="agentseek_cron_created"),
        ]
        permissions = [
            ("pause_cron", "Can pause and resume a cron"),
            ("fire_cron", "Can fire a cron at once"),
        ]

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def creator(self) -> Caller:
        return Caller.restore((self.secrets or {}).get("caller", {}))

    @property
    def run_options(self) -> dict[str, Any]:
        """The payload with its credentials put back."""
        options, secrets = dict(self.payload), self.secrets or {}
        if hidden := secrets.get("context"):
            options["context"] = options["context"] | hidden
        if hidden := secrets.get("configurable"):
            config = options["config"]
            options["config"] = config | {"configurable": config["configurable"] | hidden}
        return options

    @run_options.setter
    def run_options(self, options: dict[str, Any]) -> None:
        self.payload = dict(options)
        self.secrets = {"caller": self.creator.stored()}
        if context := options.get("context"):
            self.payload["context"], self.secrets["context"] = split_credentials(context)
        if configurable := options.get("config", {}).get("configurable"):
            shown, self.secrets["configurable"] = split_credentials(configurable)
            self.payload["config"] = options["config"] | {"configurable": shown}

    def change(
        self, fields: dict[str, Any], options: dict[str, Any], metadata: dict[str, Any]
    ) -> None:
        """Without saving. Metadata is merged, and any other field or option replaced."""
        kept = self.run_options
        options = _unmasked(options, kept)
        # `context` and `config.configurable` are two names for one thing.
        if "configurable" in options.get("config", {}):
            kept.pop("context", None)
        if "context" in options and "config" in kept:
            kept["config"] = mirrored(kept["config"], {})
        self.run_options = kept | options
        self.metadata |= metadata
        changed = {name for name, value in fields.items() if getattr(self, name) != value}
        for name in changed - ({"on_run_completed"} if self.thread_id else set()):
            setattr(self, name, fields[name])
        # Only then, or editing a cron that is due would cost it that firing.
        if changed - {"on_run_completed"}:
            self.next_run_date = self.firing_after(clock.now())

    def firing_after(self, moment: datetime) -> datetime | None:
        upcoming = next_firing(self.schedule, self.timezone, moment) if self.enabled else None
        return None if upcoming and self.end_time and upcoming > self.end_time else upcoming

    def as_json(self, select: Iterable[str] | None = None) -> dict[str, Any]:
        echoed = {name: getattr(self, name) for name in ("assistant_id", "schedule", "metadata")}
        special = {
            "payload": masked_options(self.payload) | echoed,
            "on_run_completed": self.on_run_completed or None,
            "now": clock.now(),
        }
        names = select or CronOut.model_fields
        return {name: special[name] if name in special else getattr(self, name) for name in names}


def missing_cron(cron_id: UUID) -> NotFound:
    return NotFound(f"There is no cron {cron_id}.")


def _unmasked(options: dict[str, Any], kept: dict[str, Any]) -> dict[str, Any]:
    """A client may change a cron by sending back the payload that it was shown."""
    known = kept.get("config", {}).get("configurable", {}) | (kept.get("context") or {})
    options = dict(options)
    if context := options.get("context"):
        options["context"] = unmasked_settings(context, known)
    if settings := options.get("config", {}).get("configurable"):
        options["config"] = options["config"] | {"configurable": unmasked_settings(settings, known)}
    return options

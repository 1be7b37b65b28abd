import logging
from datetime import datetime, timedelta
from typing import Any, Self
from uuid import uuid4

from django.db import models
from django.db.models.functions import Now
from django.utils import timezone

from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from agentseek.core.db.fields import ExactJSONField
from agentseek.core.db.sealed_fields import SealedBinaryField

logger = logging.getLogger("agentseek.webhooks")

_PAUSE_SECONDS = (1, 3, 10, 30, 60, 300, 900, 1800, 3600, 3600, 3600)


class DeliveryStatus(models.TextChoices):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class SignalName(models.TextChoices):
    RUN_PAUSED = "run_paused", "run_paused"
    RUN_ENDED = "run_ended", "run_ended"


_IS_SIGNAL = ~models.Q(signal="")
_IS_FOR_PROJECT, _IS_NOT_FOR_PROJECT = models.Q(ending__isnull=False), models.Q(ending__isnull=True)


class DeliveryQuerySet(models.QuerySet["Delivery"]):
    def webhooks(self) -> Self:
        """The calls of the runs' own webhooks."""
        return self.filter(_IS_NOT_FOR_PROJECT, signal="")

    def project_webhooks(self) -> Self:
        return self.filter(_IS_FOR_PROJECT)

    def undelivered_signals(self) -> Self:
        """Pending, or failed and open to a retry. Their receivers still need the run's row."""
        return self.filter(_IS_SIGNAL).exclude(status=DeliveryStatus.DELIVERED)

    def pending_signals(self) -> Self:
        # Asked for pending rows, Postgres would expect few, and read a whole backlog by status.
        return self.undelivered_signals().exclude(status=DeliveryStatus.FAILED)

    def next_signals(self) -> Self:
        """Pending, with no earlier signal of the same thread still on its way to the receiver."""
        earlier = Delivery.objects.pending_signals().filter(
            thread_id=models.OuterRef("thread_id"),
            receiver=models.OuterRef("receiver"),
            created_at__lt=models.OuterRef("created_at"),
        )
        # Postgres makes a join of NOT EXISTS, and may then read a whole backlog for each row.
        ahead = models.Subquery(earlier.values("pk")[:1])
        return self.alias(ahead=ahead).filter(_IS_SIGNAL, _IS_NOT_FOR_PROJECT, ahead__isnull=True)

    def due(self, now: datetime | Now | None = None) -> Self:
        return self.filter(next_attempt_at__lte=now or clock.now()).order_by("next_attempt_at")

    def light(self) -> Self:
        return self.defer("payload", "secrets")

    def claim(self, length: timedelta) -> list["Delivery"]:
        """Begin an attempt at each delivery that is still due. After `length` it counts as lost."""
        with atomic():
            won: list[Any] = list(self.due().select_for_update(skip_locked=True))
            Delivery.objects.filter(pk__in=[delivery.pk for delivery in won]).update(
                attempts=models.F("attempts") + 1, next_attempt_at=clock.now() + length
            )
        for delivery in won:
            delivery.attempts += 1
        return won

    def retry(self) -> int:
        """Make the undelivered deliveries due at once, and say how many they are."""
        with atomic():
            return self.exclude(status=DeliveryStatus.DELIVERED).update(
                status=DeliveryStatus.PENDING, next_attempt_at=clock.now(), finished_at=None
            )


class Delivery(models.Model):
    """One call of a webhook, or of one receiver of a signal, with its attempts so far."""

    delivery_id = models.UUIDField(primary_key=True, default=uuid4)
    # No foreign keys: a stateless run goes, with its thread, long before the last attempt.
    run_id = models.UUIDField(db_index=True)
    thread_id = models.UUIDField()
    is_stateless = models.BooleanField(default=False)
    # Who started the run, so that `erase_user` finds the payload after the run has gone.
    user_id = models.TextField(blank=True, db_default="")

    # Empty for a webhook. A signal has no `secrets` or `payload`: its receiver gets the run's row.
    signal = models.CharField(
        max_length=16, choices=SignalName, blank=True, default="", db_default=""
    )
    # Null unless this is a call of the project's webhook, and then the kind of ending.
    ending = models.CharField(max_length=16, null=True, blank=True)  # noqa: DJ001
    # The URL's host and port. Its other parts often hold a token, so only this is ever shown.
    # For a signal, the receiver's dotted name. For the project's webhook, its key in the config.
    receiver = models.TextField()
    # The URL, and for a relative one the run's caller. Like the payload, erased once delivered.
    secrets = ExactJSONField(null=True)
    payload = SealedBinaryField(null=True)

    status = models.CharField(max_length=16, choices=DeliveryStatus, default=DeliveryStatus.PENDING)
    # Also the fencing token: each claim raises it.
    attempts = models.PositiveIntegerField(default=0)
    last_error = models.TextField(blank=True)
    # Null unless pending. During an attempt: when that attempt is taken to be lost.
    next_attempt_at = models.DateTimeField(null=True, blank=True, default=timezone.now)

    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = DeliveryQuerySet.as_manager()

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            # Two queues, so that a backlog of the project's calls is in nobody else's way.
            models.Index(
                fields=["next_attempt_at"],
                condition=models.Q(next_attempt_at__isnull=False) & _IS_NOT_FOR_PROJECT,
                name="agentseek_delivery_next",
            ),
            models.Index(
                fields=["next_attempt_at"],
                condition=models.Q(next_attempt_at__isnull=False) & _IS_FOR_PROJECT,
                name="agentseek_delivery_project",
            ),
            models.Index(fields=["status", "finished_at"], name="agentseek_delivery_finished"),
            models.Index(fields=["created_at"], name="agentseek_delivery_created"),
            models.Index(
                fields=["thread_id", "created_at"],
                condition=_IS_SIGNAL & ~models.Q(status="delivered"),
                name="agentseek_delivery_signals",
            ),
            models.Index(fields=["thread_id"], name="agentseek_delivery_thread"),
        ]
        permissions = [("retry_delivery", "Can retry a delivery")]

    def __str__(self) -> str:
        return f"Run {self.run_id} to {self.receiver}"

    @property
    def is_last_attempt(self) -> bool:
        return self.attempts > len(_PAUSE_SECONDS)

    def renew(self, length: timedelta) -> None:
        """Let the claim run out after `length` from now."""
        with atomic():
            pending = self._claimed().filter(status=DeliveryStatus.PENDING)
            pending.update(next_attempt_at=clock.now() + length)

    def succeed(self) -> None:
        self.finish(DeliveryStatus.DELIVERED, "", payload=None, secrets=None)

    def fail(self, problem: str, may_pass: bool = True) -> None:
        if may_pass and not self.is_last_attempt:
            pause = timedelta(seconds=_PAUSE_SECONDS[self.attempts - 1])
            with atomic():
                self._claimed().update(last_error=problem, next_attempt_at=clock.now() + pause)
            outlook = f"Trying again in {pause.seconds} s."
        else:
            self.finish(DeliveryStatus.FAILED, problem)
            outlook = "Giving up."
        logger.warning("%s, attempt %d: %s %s", self, self.attempts, problem, outlook)

    def finish(self, status: str, problem: str, **erased: None) -> None:
        ending = {"status": status, "next_attempt_at": None, "finished_at": clock.now()}
        with atomic():
            self._claimed().update(last_error=problem, **ending, **erased)

    def _claimed(self) -> DeliveryQuerySet:
        """Empty if the claim ran out and another attempt has begun."""
        return Delivery.objects.filter(pk=self.pk, attempts=self.attempts)

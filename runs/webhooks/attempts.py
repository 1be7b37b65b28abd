"""An attempt at a delivery, of a webhook or a signal: claiming it, and recording how it went.

All of this is synchronous.
"""

import logging
from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from agentseek.core.db.bridge import atomic
from runs.webhooks.models import Delivery, DeliveryQuerySet, DeliveryStatus

logger = logging.getLogger("agentseek.webhooks")

_PAUSE_SECONDS = (1, 3, 10, 30, 60, 300, 900, 1800, 3600, 3600, 3600)


def begin(chosen: DeliveryQuerySet, length: timedelta) -> list[Delivery]:
    """Claim those that are still due. After `length` the attempt is taken to be lost."""
    with atomic():
        won = list(chosen.due().select_for_update(skip_locked=True))
        Delivery.objects.filter(pk__in=[delivery.pk for delivery in won]).update(
            attempts=F("attempts") + 1, next_attempt_at=timezone.now() + length
        )
    for delivery in won:
        delivery.attempts += 1
    return won


def renew(delivery: Delivery, length: timedelta) -> None:
    """Let the claim run out after `length` from now."""
    with atomic():
        pending = _claimed(delivery).filter(status=DeliveryStatus.PENDING)
        pending.update(next_attempt_at=timezone.now() + length)


def is_last(delivery: Delivery) -> bool:
    return delivery.attempts > len(_PAUSE_SECONDS)


def succeed(delivery: Delivery) -> None:
    finish(delivery, DeliveryStatus.DELIVERED, "", payload=None, secrets=None)


def fail(delivery: Delivery, problem: str, may_pass: bool = True) -> None:
    if may_pass and not is_last(delivery):
        pause = timedelta(seconds=_PAUSE_SECONDS[delivery.attempts - 1])
        with atomic():
            _claimed(delivery).update(last_error=problem, next_attempt_at=timezone.now() + pause)
        outlook = f"Trying again in {pause.seconds} s."
    else:
        finish(delivery, DeliveryStatus.FAILED, problem)
        outlook = "Giving up."
    logger.warning("%s, attempt %d: %s %s", delivery, delivery.attempts, problem, outlook)


def finish(delivery: Delivery, status: str, problem: str, **erased: None) -> None:
    ending = {"status": status, "next_attempt_at": None, "finished_at": timezone.now()}
    with atomic():
        _claimed(delivery).update(last_error=problem, **ending, **erased)


def _claimed(delivery: Delivery) -> DeliveryQuerySet:
    """Empty if the claim ran out and another attempt has begun."""
    return Delivery.objects.filter(pk=delivery.pk, attempts=delivery.attempts)

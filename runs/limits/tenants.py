"""Changing a tenant's limits, and counting its refusals. All of this is synchronous."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

from django.db.models import F

from agentseek.core import clock
from agentseek.core.config.file import Limits
from agentseek.core.config.project import project
from agentseek.core.db.bridge import atomic
from agentseek.core.db.sweeps import delete_some
from agentseek.core.db.writer import Operation
from agentseek.core.errors import Invalid
from agentseek.core.http.schemas import validated
from runs.limits.models import RecentCreate, RefusalCount, Tenant

_REFUSALS_KEPT = timedelta(days=31)


def set_limits(name: str, given: Mapping[str, Any]) -> None:
    """None gives a limit back to the project. Limits that are not named stay as they are."""
    limits = validated(Limits, dict(given))
    if limits.has_budget and not project().agentseek.tracing:
        raise Invalid("A budget needs the counts of tokens, and agentseek.tracing is off.")
    _change(name, {key: getattr(limits, key) for key in given})


def set_suspended(name: str, is_suspended: bool) -> None:
    _change(name, {"is_suspended": is_suspended})


def forget(name: str) -> None:
    with atomic():
        Tenant.objects.filter(pk=name).delete()
        RecentCreate.objects.filter(tenant=name).delete()
        RefusalCount.objects.filter(tenant=name).delete()


def purge(limit: int) -> int:
    """Delete up to this many of the counts that no longer matter, and say how many."""
    now = clock.now()
    creates = RecentCreate.objects.filter(at__lt=now - timedelta(minutes=2))
    refusals = RefusalCount.objects.filter(day__lt=now - _REFUSALS_KEPT)
    deleted = delete_some(creates, limit)
    return deleted + delete_some(refusals, limit - deleted)


class CountRefusal(Operation[None]):
    """The writer counts a refusal, since the refused request's transaction is rolled back."""

    linger = 0.25

    def __init__(self, tenant: str, reason: str) -> None:
        self.key = clock.now().date(), tenant, reason

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        for (day, tenant, reason), count in sorted(Counter(x.key for x in batch).items()):
            key = {"day": day, "tenant": tenant, "reason": reason}
            RefusalCount.objects.bulk_create([RefusalCount(**key)], ignore_conflicts=True)
            RefusalCount.objects.filter(**key).update(count=F("count") + count)


def _change(name: str, fields: Mapping[str, Any]) -> None:
    with atomic():
        tenant, _ = Tenant.objects.update_or_create(pk=name, defaults=fields)
        if not (tenant.is_suspended or tenant.own_limits):
            tenant.delete()

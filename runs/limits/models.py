"""A tenant's own limits, and what is counted to enforce them."""

from collections.abc import Collection

from django.db import models

from agentseek.core.config.file import Limits
from agentseek.core.config.project import project

LIMIT_NAMES = tuple(Limits.model_fields)


class TenantQuerySet(models.QuerySet["Tenant"]):
    def named(self, names: Collection[str]) -> dict[str, "Tenant"]:
        """A tenant for each name. A tenant with no row is unsaved, and has the project's limits."""
        found = self.in_bulk(list(names))
        return {name: found.get(name) or Tenant(name) for name in names}


class Tenant(models.Model):
    """A tenant has a row only if an operator or the host project has changed something for it."""

    name = models.TextField(primary_key=True, blank=True)
    is_suspended = models.BooleanField(default=False)
    # Null means the project's limit.
    concurrent_runs = models.PositiveIntegerField(null=True, blank=True)
    queued_runs = models.PositiveIntegerField(null=True, blank=True)
    runs_per_minute = models.PositiveIntegerField(null=True, blank=True)
    tokens_per_run = models.PositiveBigIntegerField(null=True, blank=True)
    tokens_per_day = models.PositiveBigIntegerField(null=True, blank=True)
    usd_per_month = models.FloatField(null=True, blank=True)

    objects = TenantQuerySet.as_manager()

    class Meta:
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return self.name or "(no user)"

    @property
    def own_limits(self) -> dict[str, float]:
        return {name: x for name in LIMIT_NAMES if (x := getattr(self, name)) is not None}

    @property
    def limits(self) -> Limits:
        usual, own = project().agentseek.limits, self.own_limits
        return usual.model_copy(update=own) if own else usual


class RecentCreate(models.Model):
    """A run that counts towards `runs_per_minute`. The run's own row may be deleted sooner."""

    tenant = models.TextField()
    at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["tenant", "at"], name="agentseek_recent_create")]


class RefusalCount(models.Model):
    """How often one limit has refused a tenant on one day. Days are UTC."""

    day = models.DateField()
    tenant = models.TextField()
    reason = models.CharField(max_length=32)
    count = models.PositiveBigIntegerField(default=0)

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["day", "tenant", "reason"], name="agentseek_refusal")
        ]

"""A trace's pages, the usage ledger, and the counters behind `/metrics`.

A run only appends to `ModelCall` and `RunOutcome`. `runs.tracing.ledger` adds those to the totals
a little later, so that workers never wait for one another's lock on a total.
"""

from django.db import models

from agentseek.core.compat.cascades import announce_and_cascade
from agentseek.core.db.sealed_fields import SealedBinaryField
from runs.models import Run


class TracePage(models.Model):
    """Some spans of one attempt. It is written again whenever one of them changes."""

    pk = models.CompositePrimaryKey("run_id", "attempt", "number")
    # No constraint: checking it would slow every commit, and the fence does its job.
    # The announcement tells `runs.lifecycle.leftovers` of a run that is deleted without its thread.
    run = models.ForeignKey(
        Run, announce_and_cascade, "trace_pages", db_constraint=False, db_index=False
    )
    attempt = models.PositiveIntegerField()
    number = models.PositiveIntegerField()
    count = models.PositiveIntegerField()
    # Spans that came after these, and for which the run had no room.
    left_out = models.PositiveBigIntegerField()
    # Packed JSON. See `runs.tracing.spans`.
    data = SealedBinaryField()
    sealed_for = "run"

    class Meta:
        default_permissions = ()


class Counts(models.Model):
    """The fields of `runs.usage.Usage`."""

    calls = models.BigIntegerField(default=0)
    unknown_calls = models.BigIntegerField(default=0)
    unpriced_calls = models.BigIntegerField(default=0)
    estimated_calls = models.BigIntegerField(default=0, db_default=0)
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cached_tokens = models.BigIntegerField(default=0)
    reasoning_tokens = models.BigIntegerField(default=0)
    cost_nano_usd = models.BigIntegerField(default=0)

    class Meta:
        abstract = True


class Spending(Counts):
    """Counts, with whose they are and what they were for. Days are UTC."""

    id = models.UUIDField(primary_key=True)
    day = models.DateField()
    tenant = models.TextField()
    user = models.TextField()
    graph_id = models.TextField()
    assistant_id = models.UUIDField()
    model = models.TextField()

    class Meta:
        abstract = True


class ModelCall(Spending):
    """A recent call. It stays for a while once it is added up, so that a repeat is not counted."""

    run_id = models.UUIDField()
    # Null for a stateless run.
    thread_id = models.UUIDField(null=True)
    first_token_seconds = models.FloatField(null=True)
    added_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["added_at"], name="agentseek_call_added")]

    def __str__(self) -> str:
        return f"A call of {self.model}"


class DailyUsage(Spending):
    """The ledger. It outlives threads and runs."""

    class Meta:
        verbose_name = verbose_name_plural = "usage"
        default_permissions = ("view",)
        indexes = [
            models.Index(fields=["day"], name="agentseek_usage_day"),
            models.Index(fields=["tenant", "day"], name="agentseek_usage_tenant"),
            models.Index(fields=["user", "day"], name="agentseek_usage_user"),
        ]

    def __str__(self) -> str:
        return f"{self.model} on {self.day}"


class MonthlyUsage(Counts):
    """A month's total for one tenant, model, graph, thread or day, however long the ledger is."""

    id = models.UUIDField(primary_key=True)
    month = models.DateField()
    # The name of a field of `ModelCall`, and its value as text.
    dimension = models.CharField(max_length=16)
    key = models.TextField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["dimension", "month", "cost_nano_usd", "input_tokens"],
                name="agentseek_usage_dearest",
            )
        ]


class ErasedRun(models.Model):
    """A run that was going when its user was erased. Its last calls must not restore the name."""

    run_id = models.UUIDField(primary_key=True)
    erased_at = models.DateTimeField()

    class Meta:
        default_permissions = ()


class RunOutcome(models.Model):
    """A run that has ended, until it has been added to the counters."""

    graph_id = models.TextField()
    status = models.CharField(max_length=16)
    # Both times are null for a run that never started.
    wait_seconds = models.FloatField(null=True)
    run_seconds = models.FloatField(null=True)

    class Meta:
        default_permissions = ()


class DeletedRun(models.Model):
    """What the overview's figures need of a recent run whose row is gone. It names nobody."""

    created_at = models.DateTimeField()
    status = models.CharField(max_length=16)
    # Null for a run that never started, or never ended.
    duration = models.DurationField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["created_at"], name="agentseek_deleted_run_created")]


class MetricCounter(models.Model):
    """A figure of the whole deployment that only rises: a count, or a histogram's bucket or sum."""

    id = models.UUIDField(primary_key=True)
    name = models.CharField(max_length=64)
    graph_id = models.TextField()
    part = models.CharField(max_length=32)
    value = models.FloatField(default=0)

    class Meta:
        default_permissions = ()

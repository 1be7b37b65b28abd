"""The last day's runs, whether or not their rows are still there. All of this is synchronous."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import Count, F, QuerySet, Value
from django.db.models.functions import TruncHour

from agentseek.core import clock
from agentseek.core.db.sweeps import delete_some
from runs.models import ACTIVE, Run, RunQuerySet, RunStatus
from runs.tracing.models import DeletedRun

PERIOD = timedelta(days=1)
_DURATION = F("ended_at") - F("started_at")


def remember(runs: RunQuerySet) -> None:
    """Note the runs in the transaction that deletes them. An unended run counts as cancelled."""
    recent = runs.filter(created_at__gte=clock.now() - PERIOD)
    DeletedRun.objects.bulk_create(
        DeletedRun(
            created_at=created_at,
            status=RunStatus.INTERRUPTED if status in ACTIVE else status,
            duration=duration,
        )
        for created_at, status, duration in recent.values_list("created_at", "status", _DURATION)
    )


def counts_by_hour(since: datetime) -> tuple[Counter[tuple[datetime, str]], int]:
    """The runs by their hour of creation and their status, and how many are deleted in all."""

    def counted(rows: QuerySet[Any], is_deleted: bool) -> QuerySet[Any]:
        hourly = rows.filter(created_at__gte=since).annotate(
            hour=TruncHour("created_at", tzinfo=UTC), is_deleted=Value(is_deleted)
        )
        return hourly.values_list("hour", "status", "is_deleted").annotate(count=Count("*"))

    counts: Counter[tuple[datetime, str]] = Counter()
    deleted = 0
    # One statement, or a run that is being deleted might be seen twice.
    kept, gone = counted(Run.objects.all(), False), counted(DeletedRun.objects.all(), True)
    for hour, status, is_deleted, count in kept.union(gone, all=True):
        counts[hour, status] += count
        deleted += count if is_deleted else 0
    return counts, deleted


def durations(since: datetime, limit: int) -> list[timedelta]:
    """The durations of the newest runs that succeeded."""
    found: list[tuple[datetime, timedelta | None]] = []
    for rows in (Run.objects.annotate(duration=_DURATION), DeletedRun.objects.all()):
        succeeded = rows.filter(status=RunStatus.SUCCESS, created_at__gte=since)
        found += succeeded.order_by("-created_at").values_list("created_at", "duration")[:limit]
    timed = sorted((created_at, took) for created_at, took in found if took is not None)
    return [took for _, took in timed[-limit:]]


def purge(limit: int) -> int:
    """Forget up to this many deleted runs that no figure counts any more, and say how many."""
    old = DeletedRun.objects.filter(created_at__lt=clock.now() - PERIOD)
    return delete_some(old, limit)

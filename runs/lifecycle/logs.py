"""How long the log of a run that has ended is kept. All of this is synchronous."""

from collections.abc import Collection
from uuid import UUID

from django.utils import timezone

from agentseek.core.db.bridge import atomic
from runs.models import BRIEF_LOG, Run
from runs.streaming import copies, log


def expire_logs(limit: int) -> int:
    """Delete up to this many logs whose time is up, and say how many."""
    due = Run.objects.filter(log_expires_at__lte=timezone.now()).order_by("log_expires_at")
    if not due.exists():
        return 0
    with atomic():
        runs = list(due.select_for_update(skip_locked=True).values_list("thread_id", "pk")[:limit])
        log.delete(runs)
        Run.objects.filter(pk__in=[run for _, run in runs]).update(log_expires_at=None)
        copies.trim({thread_id for thread_id, _ in runs})
    return len(runs)


def extend_logs(run_ids: Collection[UUID]) -> None:
    """A slow client is still reading the logs of these runs."""
    soon, later = timezone.now() + BRIEF_LOG / 2, timezone.now() + BRIEF_LOG
    Run.objects.filter(pk__in=run_ids, log_expires_at__lt=soon).update(log_expires_at=later)

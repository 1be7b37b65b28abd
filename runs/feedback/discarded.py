"""Keeping a stateless run's feedback and tokens for a while after the run. Synchronous."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

from django.db.models import Exists, F, OuterRef

from agentseek.core import clock
from agentseek.core.auth.makers import OWNER
from agentseek.core.db.sealed_fields import own_customer, unless_unreadable
from agentseek.core.db.sweeps import delete_some
from agentseek.core.labels import label
from runs.comparison.groups import Group, stop_waiting_for
from runs.feedback.models import DiscardedRun, Feedback, FeedbackToken
from runs.models import Run

KEPT_FOR = timedelta(days=30)


def outlive(thread_ids: Sequence[UUID]) -> None:
    """With these threads locked, just before the server discards them."""
    given, allowed = (x.objects.filter(run=OuterRef("pk")) for x in (Feedback, FeedbackToken))
    rated = Run.objects.filter(Exists(given) | Exists(allowed), thread_id__in=thread_ids)
    if runs := list(rated.defer("secrets")):
        DiscardedRun.objects.bulk_create(map(_stand_in, runs), ignore_conflicts=True)
        stop_waiting_for(runs)
        for model in (Feedback, FeedbackToken):
            model.objects.filter(run__in=runs).update(discarded_run=F("run"), run=None)


def purge(limit: int) -> int:
    """Delete the feedback of up to this many runs that were discarded long ago. Says how many."""
    return delete_some(DiscardedRun.objects.filter(discarded_at__lt=clock.now() - KEPT_FOR), limit)


def _stand_in(run: Run) -> DiscardedRun:
    return DiscardedRun(
        run_id=run.pk,
        group=Group.of(run),
        customer=own_customer(run),
        made_by=label(_user_of(run)),
        tenant=run.tenant,
        discarded_at=clock.now(),
    )


def _user_of(run: Run) -> str:
    with unless_unreadable():
        return run.started_by or str(run.metadata.get(OWNER, ""))
    return ""

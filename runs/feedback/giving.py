"""Giving, replacing and withdrawing feedback. All of this is synchronous, and checks no access."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple
from uuid import UUID

from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from agentseek.core.db.sealed_fields import own_customer, set_customer
from agentseek.core.errors import Conflict, NotFound
from runs.comparison.groups import Group, count_score
from runs.feedback.models import DiscardedRun, Feedback, FeedbackQuerySet, Giver
from runs.feedback.schemas import THUMBS, Place, Rating
from runs.models import Run
from threads.models import Thread

# Of one giver on one run.
MOST_ROWS = 200


class Rated(NamedTuple):
    """A run that has been locked, or what stands in for it."""

    # The column that ties a row to it, and its value.
    link: dict[str, Any]
    counted_as: Run | Group
    customer: bytes | None

    def feedback_by(self, giver: Giver) -> FeedbackQuerySet:
        return Feedback.objects.filter(**self.link).given_by(giver)


def lock(run_id: UUID) -> Rated:
    """In a transaction. Others who rate, end, delete or discard the run wait until it is over."""
    runs = Run.objects.filter(pk=run_id)
    Thread.objects.filter(pk__in=runs.values("thread_id")).lock()
    # This comes first, since a run stays beside its stand-in if a host's row protects its thread.
    if discarded := DiscardedRun.objects.select_for_update().filter(pk=run_id).first():
        customer = bytes(discarded.customer) if discarded.customer else None
        return Rated({"discarded_run_id": run_id}, Group(*discarded.group), customer)
    run = runs.undeleted().defer("secrets").find(run_id)
    return Rated({"run_id": run_id}, run, own_customer(run))


def give(run_id: UUID, giver: Giver, key: str, rating: Rating) -> Feedback:
    """Replaces the giver's feedback with that key and message. Without a score, the old stays."""
    with _changing(run_id, giver, key) as rated:
        own, place = rated.feedback_by(giver), {"key": key, "message_id": rating.message_id}
        # Without the earlier words, so that they can be replaced even if they no longer open.
        earlier = own.filter(**place).select_for_update().values_list("pk", "score").first()
        if earlier is None and own.count() >= MOST_ROWS:
            raise Conflict(f"You have given this run {MOST_ROWS} pieces of feedback, the most.")
        row = Feedback(**rated.link, **asdict(giver), **place, created_at=clock.now())
        row.pk, old_score = earlier or (row.pk, None)
        row.score = old_score if rating.score is None else rating.score
        row.comment, row.details = rating.comment, rating.details
        set_customer(row, rated.customer)
        row.save(force_insert=earlier is None, force_update=earlier is not None)
    return row


def withdraw(run_id: UUID, giver: Giver, place: Place) -> None:
    with _changing(run_id, giver, place.key) as rated:
        found = rated.feedback_by(giver).filter(key=place.key, message_id=place.message_id)
        if not found.delete()[0]:
            raise NotFound("You have given this run no feedback with that key and message.")


@contextmanager
def _changing(run_id: UUID, giver: Giver, key: str) -> Iterator[Rated]:
    """A transaction, which ends by counting what has changed."""
    with atomic():
        rated = lock(run_id)
        own = rated.feedback_by(giver).filter(key=key)
        before = _counted(own, key)
        yield rated
        count_score(rated.counted_as, key, before, _counted(own, key))


def _counted(own: FeedbackQuerySet, key: str) -> float | None:
    """So that no user outweighs the rest, each counts once for a run, and a thumb as one thumb."""
    scores = own.select_for_update().values_list("score", flat=True)
    lowest = min((score for score in scores if score is not None), default=None)
    return min(max(lowest, 0), 1) if key == THUMBS and lowest is not None else lowest

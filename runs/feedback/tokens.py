"""The URLs of the `feedback` event, with which a browser rates a run without credentials.

A token is a UUID, because LangSmith's client takes no other. That leaves room for a signature and
for nothing else, so a row says what the token allows, and deleting the row revokes it.
"""

from datetime import timedelta
from hashlib import sha256
from uuid import UUID

from django.utils.crypto import salted_hmac

from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from agentseek.core.db.sweeps import delete_some
from agentseek.core.errors import NotFound
from runs.feedback import giving
from runs.feedback.models import Feedback, FeedbackToken, Giver
from runs.feedback.schemas import Rating
from runs.models import Run

LIFETIME = timedelta(days=7)
# Below the API's address. LangSmith's client posts to this path, whatever URL it is given.
PATH = "/feedback/tokens/"


def issue(run: Run) -> dict[str, UUID]:
    """Synchronous. A token for each of the run's `feedback_keys`, the same at every attempt."""
    tokens = {key: _signature(run, key) for key in run.spec.feedback_keys or ()}
    giver, expires_at = Giver.of(run.caller), clock.now() + LIFETIME
    shared = {"made_by": giver.made_by, "tenant": giver.tenant, "expires_at": expires_at}
    with atomic():
        shared |= giving.lock(run.pk).link
        rows = [FeedbackToken(digest=_digest(x), key=key, **shared) for key, x in tokens.items()]
        FeedbackToken.objects.bulk_create(rows, ignore_conflicts=True)
    return tokens


def give(token: UUID, rating: Rating) -> Feedback:
    """Synchronous. The feedback counts as that of the run's user."""
    valid = FeedbackToken.objects.filter(pk=_digest(token), expires_at__gt=clock.now())
    if found := valid.first():
        with atomic():
            giving.lock(found.rated_run_id)
            # An erasure deletes a user's tokens before their feedback, and so waits for this.
            if valid.select_for_update().first():
                return giving.give(found.rated_run_id, found.giver, found.key, rating)
    raise NotFound("This feedback URL is unknown or has expired, or its run has been deleted.")


def purge(limit: int) -> int:
    """Delete up to this many tokens that have expired, and say how many."""
    return delete_some(FeedbackToken.objects.filter(expires_at__lte=clock.now()), limit)


def _signature(run: Run, key: str) -> UUID:
    signed = salted_hmac("agentseek feedback", f"{run.pk} {key}", algorithm="sha256")
    return UUID(bytes=signed.digest()[:16], version=4)


def _digest(token: UUID) -> str:
    return sha256(token.bytes).hexdigest()

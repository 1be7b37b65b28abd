"""Someone's feedback: what they gave on anybody's runs, and what judges said of their own."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Q
from langchain_core.utils.iter import batch_iterate

from agentseek.core.db.sweeps import delete_some
from agentseek.core.labels import label
from agentseek.privacy.belongings import BATCH, Belongings
from runs.feedback.models import DiscardedRun, Feedback, FeedbackToken, Source


def erase(found: Belongings) -> None:
    """What others said of their runs goes with those runs. The totals name nobody, and stay."""
    # Tokens first, or one might bring new feedback in afterwards.
    for model in (FeedbackToken, Feedback, DiscardedRun):
        for theirs in _theirs(found):
            while delete_some(model.objects.filter(theirs), BATCH):
                pass


def exported(found: Belongings) -> Iterator[dict[str, Any]]:
    """Without what other users said of their runs, which is those users' own."""
    runs = [Q(run__thread__in=some) for some in batch_iterate(BATCH, found.threads)]
    runs += [Q(discarded_run__in=DiscardedRun.objects.filter(x)) for x in _theirs(found)]
    seen = set()
    for chosen in [*_theirs(found), *(some & Q(source=Source.JUDGE) for some in runs)]:
        for row in Feedback.objects.filter(chosen).oldest_first().iterator(BATCH):
            if row.pk not in seen:
                seen.add(row.pk)
                yield row.as_json_with_user()


def _theirs(found: Belongings) -> list[Q]:
    users = [Q(made_by__in=some) for some in batch_iterate(BATCH, map(label, found.users))]
    return [*users, Q(tenant__in=found.tenants)]

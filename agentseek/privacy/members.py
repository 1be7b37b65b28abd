"""Which users are in which tenants. Only a run tells the server, so this goes by what runs left.

A user and a tenant may have one name and nothing else in common, as with numbered ids.
"""

from collections.abc import Iterable
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from langchain_core.utils.iter import batch_iterate

from agentseek.core.labels import UNKNOWN_MAKER
from agentseek.store.models import items
from assistants.models import Assistant
from runs.crons.models import Cron
from runs.models import Run
from runs.tracing import ledger
from runs.tracing.models import DailyUsage
from threads.models import Thread

# Until a run says otherwise, a row has its maker's name in place of a tenant.
NO_TENANT_YET = Q(tenant=F("made_by"))
HAS_RUN = Q(Exists(Run.objects.filter(thread=OuterRef("pk"))))


def members_of(tenant: str) -> list[str]:
    """The users who have run in this tenant and in no other."""
    pairs = _pairs("tenant", [tenant])
    users = {user for user, _ in pairs} - {""} if pairs else {tenant}
    return sorted(users - {user for user, other in _pairs("user", users) if other != tenant})


def is_own_tenant(user: str) -> bool:
    """Whether the tenant that has the user's name is theirs alone."""
    if pairs := _pairs("tenant", [user]):
        return {one for one, _ in pairs} - {""} == {user}
    return not _pairs("user", [user])


def _pairs(column: str, names: Iterable[str]) -> set[tuple[str, str]]:
    """Each user with a tenant that they have run in. The user is empty for a run with none."""
    sources: list[QuerySet[Any]] = [
        Thread.objects.filter(~NO_TENANT_YET | HAS_RUN),
        *(rows.exclude(NO_TENANT_YET) for rows in (Assistant.objects, Cron.objects, items())),
    ]
    sources = [*(rows.annotate(user=F("made_by")) for rows in sources), DailyUsage.objects.all()]
    found: set[tuple[str, str]] = set()
    for some in batch_iterate(500, names):
        for rows in sources:
            chosen = rows.filter(**{f"{column}__in": some}).order_by()
            found.update(chosen.values_list("user", "tenant").distinct())
    nobody = (None, UNKNOWN_MAKER, ledger.ERASED)
    return {x for x in found if x[0] not in nobody and x[1] not in (*nobody, "")}

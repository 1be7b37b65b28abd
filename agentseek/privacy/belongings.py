"""What is a user's, and what is a tenant's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.db.models import Q, QuerySet
from langchain_core.utils.iter import batch_iterate

from agentseek.core.auth.makers import OWNER
from agentseek.core.encoding import searchable
from agentseek.core.errors import Invalid
from agentseek.core.labels import label
from agentseek.privacy.members import HAS_RUN, NO_TENANT_YET, is_own_tenant, members_of
from agentseek.store.models import ItemQuerySet, items
from agentseek.store.namespaces import home_of
from assistants.models import Assistant, default_assistant_id
from runs import makers
from runs.crons.models import Cron
from runs.tracing import ledger
from threads.models import Thread

# Rows in one statement, and threads in one transaction.
BATCH = 100


@dataclass(frozen=True)
class Belongings:
    """The ids of each kind of row, oldest first."""

    # The owners' names, which stand in the ledger, in the limits and on webhooks.
    users: list[str]
    tenants: list[str]
    threads: list[UUID]
    assistants: list[UUID]
    crons: list[UUID]
    store_items: list[UUID]
    # With its namespace, each other item that the owners put or whose namespace names them.
    # Other users may rely on these items.
    shared_items: dict[UUID, str]

    @classmethod
    def of_user(cls, identity: str) -> Self:
        _prepare(identity, "user")
        name = label(identity)
        own = Q(made_by=name) | Q(metadata__holds={OWNER: searchable(identity)})
        found = _items_of(identity)
        return cls(
            users=[identity],
            tenants=[name] if is_own_tenant(name) else [],
            threads=_oldest_first(Thread.objects.all(), [own]),
            assistants=_oldest_first(_made_assistants(), [own]),
            # A cron that the user took over holds their input and their credentials.
            crons=_oldest_first(Cron.objects.all(), [own | Q(user_id=name)]),
            store_items=sorted(found),
            shared_items=_shared([items().filter(made_by=name), items().naming(identity)], found),
        )

    @classmethod
    def of_tenant(cls, tenant: str) -> Self:
        """The tenant's rows, with all that is its members' own."""
        _prepare(tenant, "tenant")
        name = label(tenant)
        members = members_of(name)
        theirs = [Q(tenant=name) & ~NO_TENANT_YET]
        theirs += [Q(made_by__in=some) & NO_TENANT_YET for some in batch_iterate(BATCH, members)]
        put = [items().filter(one) for one in theirs]
        found: set[UUID] = set()
        for rows in put:
            found.update(_ids(rows.naming(tenant)))
        for user in put[0].order_by().values_list("made_by", flat=True).distinct():
            found.update(_ids(put[0].owned_by(user or "")))
        for user in members:
            found.update(_items_of(user))
        return cls(
            users=members,
            tenants=[name],
            threads=_oldest_first(Thread.objects.all(), [*theirs, Q(tenant=name) & HAS_RUN]),
            assistants=_oldest_first(_made_assistants(), theirs),
            crons=_oldest_first(Cron.objects.all(), theirs),
            store_items=sorted(found),
            shared_items=_shared([*put, items().naming(tenant)], found),
        )

    @property
    def counts(self) -> dict[str, int]:
        return {x: len(getattr(self, x)) for x in ("threads", "assistants", "crons", "store_items")}


def in_batches(ids: Iterable[UUID]) -> Iterator[Q]:
    return (Q(pk__in=some) for some in batch_iterate(BATCH, ids))


def _prepare(name: str, kind: str) -> None:
    if not name:
        # An empty name would stand for all that the server itself has made.
        raise Invalid(f"The {kind}'s name is empty.")
    makers.settle_all()
    ledger.add_up()


def _oldest_first(rows: QuerySet[Any], filters: list[Q]) -> list[UUID]:
    found = {pair for one in filters for pair in rows.filter(one).values_list("created_at", "pk")}
    return [key for _, key in sorted(found)]


def _made_assistants() -> QuerySet[Assistant]:
    # A handler may have marked a graph's default assistant with whoever edited it.
    graphs = Assistant.objects.order_by().values_list("graph_id", flat=True).distinct()
    return Assistant.objects.exclude(pk__in=[default_assistant_id(x) for x in graphs])


def _shared(candidates: list[ItemQuerySet], own: set[UUID]) -> dict[UUID, str]:
    pairs = (pair for rows in candidates for pair in rows.values_list("pk", "namespace"))
    return {key: namespace for key, namespace in pairs if key not in own}


def _items_of(identity: str) -> set[UUID]:
    """The user's own items, and what the server or another user's run put in the user's home."""
    return {*_ids(items().owned_by(identity)), *_ids(items().under(home_of(identity)))}


def _ids(rows: QuerySet[Any]) -> list[UUID]:
    return list(rows.values_list("pk", flat=True))

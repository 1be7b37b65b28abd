"""What is a user's, and what is a tenant's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self
from uuid import UUID

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from langchain_core.utils.iter import batch_iterate

from agentseek.core.encoding import searchable
from agentseek.core.errors import Invalid
from agentseek.core.labels import UNKNOWN_MAKER, label
from agentseek.core.makers import OWNER
from agentseek.store.models import ItemQuerySet, items
from agentseek.store.namespaces import home_of
from assistants.models import Assistant, default_assistant_id
from runs import makers
from runs.crons.models import Cron
from runs.models import Run
from threads.models import Thread

# Rows in one statement, and threads in one transaction.
BATCH = 100


@dataclass(frozen=True)
class Belongings:
    """The ids of each kind of row, oldest first."""

    # The users and the tenant whose names stand in the ledger and on webhooks.
    names: list[str]
    threads: list[UUID]
    assistants: list[UUID]
    crons: list[UUID]
    store_items: list[UUID]
    # The other items that they put. Their namespaces do not name them, so others may rely on these.
    shared_items: dict[UUID, str]

    @classmethod
    def of_user(cls, identity: str) -> Self:
        _prepare(identity, "user")
        name = label(identity)
        own = Q(made_by=name) | Q(metadata__holds={OWNER: searchable(identity)})
        # A cron that they took over holds their input and their credentials.
        crons = own | Q(user_id=name)
        return cls._of([identity], own, crons, _items_of(identity), items().filter(made_by=name))

    @classmethod
    def of_tenant(cls, tenant: str) -> Self:
        """With all that is its members' own: only a run can tell the server a user's tenant."""
        _prepare(tenant, "tenant")
        name, members = label(tenant), _members(label(tenant))
        theirs = Q(tenant=name) | Q(made_by__in=members, tenant=F("made_by"))
        put = items().filter(theirs)
        found = set(_ids(put.naming(tenant)))
        for user in put.order_by().values_list("made_by", flat=True).distinct():
            found.update(_ids(put.owned_by(user or "")))
        everyone = list(members.order_by("made_by").values_list("made_by", flat=True).distinct())
        for user in everyone:
            found.update(_items_of(user))
        return cls._of(list(dict.fromkeys([tenant, *everyone])), theirs, theirs, found, put)

    @classmethod
    def _of(cls, names: list[str], own: Q, crons: Q, found: set[UUID], put: ItemQuerySet) -> Self:
        threads = Thread.objects.filter(own)
        assistants = Assistant.objects.filter(own).order_by("created_at")
        return cls(
            names=names,
            threads=_ids(threads.order_by("created_at")),
            # A handler may have marked a graph's default assistant with whoever edited it.
            assistants=[
                key
                for key, graph_id in assistants.values_list("pk", "graph_id")
                if key != default_assistant_id(graph_id)
            ],
            crons=_ids(Cron.objects.filter(crons).order_by("created_at")),
            store_items=sorted(found),
            shared_items={x: at for x, at in put.values_list("pk", "namespace") if x not in found},
        )

    @property
    def counts(self) -> dict[str, int]:
        return {x: len(getattr(self, x)) for x in ("threads", "assistants", "crons", "store_items")}


def in_batches(ids: Iterable[UUID]) -> Iterator[Q]:
    return (Q(pk__in=some) for some in batch_iterate(BATCH, ids))


def _prepare(name: str, kind: str) -> None:
    if not name:
        # It would stand for all that the server itself has made.
        raise Invalid(f"The {kind}'s name is empty.")
    makers.settle_all()


def _members(tenant: str) -> QuerySet[Any, Any]:
    """The users who have threads in this tenant, and have run in no other."""
    threads = Thread.objects.filter(tenant=tenant).exclude(made_by__in=("", UNKNOWN_MAKER))
    their_others = Thread.objects.filter(made_by__in=threads.values("made_by"))
    has_run = Exists(Run.objects.filter(thread=OuterRef("pk")))
    elsewhere = their_others.exclude(tenant=tenant).filter(has_run)
    return threads.exclude(made_by__in=elsewhere.values("made_by")).values("made_by")


def _items_of(identity: str) -> set[UUID]:
    """Their own, and what the server or another user's run put in their home."""
    return {*_ids(items().owned_by(identity)), *_ids(items().under(home_of(identity)))}


def _ids(rows: QuerySet[Any]) -> list[UUID]:
    return list(rows.values_list("pk", flat=True))

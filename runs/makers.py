"""Giving the rows of earlier releases their makers.

A migration cannot do it: a run's settings may be encrypted, and there may be millions of threads.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import UUID

from django.db.models import F, Model, OuterRef, QuerySet, Subquery, Window
from django.db.models.functions import RowNumber
from langchain_core.utils.iter import batch_iterate

from agentseek.core.auth.makers import OWNER, maker_needed
from agentseek.core.background import start_loop
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db import sql
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.sealed_fields import unless_unreadable
from agentseek.core.labels import UNKNOWN_MAKER, label
from assistants.models import Assistant, default_assistant_id
from runs.crons.models import Cron
from runs.models import Run
from threads.models import Thread

_BATCH = 200
# How long a start waits for the makers. For most databases that is enough.
_PATIENCE_SECONDS = 3


@asynccontextmanager
async def settling() -> AsyncIterator[None]:
    """In the background. Meanwhile, a thread that is asked for gets its maker at once."""
    is_done = asyncio.Event()

    async def settle() -> None:
        await db(_settle_crons_and_assistants)
        while await db(_settle_threads, Thread.objects.order_by("-created_at")) == _BATCH:
            pass
        maker_needed.disconnect(_settle_thread)
        is_done.set()
        await asyncio.Future()

    maker_needed.connect(_settle_thread)
    task = start_loop("Finding earlier rows' makers", settle)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(is_done.wait(), _PATIENCE_SECONDS)
        yield
    finally:
        task.cancel()
        maker_needed.disconnect(_settle_thread)


def settle_all() -> None:
    _settle_crons_and_assistants()
    while _settle_threads(Thread.objects.all()) == _BATCH:
        pass


def _settle_thread(thread_id: UUID, **_: Any) -> None:
    _settle_threads(Thread.objects.filter(pk=thread_id))


def _settle_threads(threads: QuerySet[Thread]) -> int:
    """Settle a batch of the threads that have no maker yet, and say how many."""
    # A copy that has not run holds nothing but its original's conversation.
    found = threads.filter(made_by=None).values_list("pk", _first_run(), "copied_from")
    firsts = {key: own or _first_run_above(original) for key, own, original in found[:_BATCH]}
    _save(Thread, _makers(firsts))
    return len(firsts)


def _first_run() -> Subquery:
    runs = Run.objects.filter(thread_id=OuterRef("pk")).order_by("created_at")
    return Subquery(runs.values("pk")[:1])


def _first_run_above(original: UUID | None) -> UUID | None:
    """The first run of a copy's original, which may be a copy too. A reused id can make a loop."""
    run_id, seen = None, set()
    while original and not run_id and original not in seen:
        seen.add(original)
        found = Thread.objects.filter(pk=original).values_list(_first_run(), "copied_from")
        run_id, original = found.first() or (None, None)
    return run_id


def _settle_crons_and_assistants() -> None:
    crons = Cron.objects.filter(made_by=None).values_list("pk", "user_id")
    for batch in batch_iterate(_BATCH, crons):
        _save(Cron, {key: _made_by(identity) for key, identity in batch})
    graphs = dict(Assistant.objects.filter(made_by=None).values_list("pk", "graph_id"))
    defaults = [key for key, graph_id in graphs.items() if key == default_assistant_id(graph_id)]
    _save(Assistant, {key: {"made_by": "", "tenant": ""} for key in defaults})
    if others := graphs.keys() - set(defaults):
        for some in batch_iterate(_BATCH, _first_runs_of_assistants(others)):
            _save(Assistant, _unless_anothers(_makers(dict(some))))


def _unless_anothers(makers: dict[UUID, dict[str, str]]) -> dict[UUID, dict[str, str]]:
    """Anyone may have been the first to run a shared assistant, and its `owner` says otherwise."""
    for assistant in Assistant.objects.filter(pk__in=makers).only("metadata"):
        with unless_unreadable():
            owner = assistant.metadata.get(OWNER)
            if isinstance(owner, str) and label(owner) != makers[assistant.pk]["made_by"]:
                makers[assistant.pk] = _made_by(None)
    return makers


def _first_runs_of_assistants(ids: Collection[UUID]) -> list[tuple[UUID, UUID | None]]:
    """In one pass over the runs, which have no index by assistant."""
    place = Window(RowNumber(), partition_by=F("assistant_id"), order_by="created_at")
    runs = Run.objects.filter(assistant__made_by=None).annotate(place=place).filter(place=1)
    firsts = dict(runs.values_list("assistant_id", "pk"))
    return [(key, firsts.get(key)) for key in ids]


def _makers(first_runs: Mapping[UUID, UUID | None]) -> dict[UUID, dict[str, str]]:
    ids = list(filter(None, first_runs.values()))
    runs = Run.objects.filter(pk__in=ids).only("kwargs", "tenant").iterator(20)
    found: dict[UUID | None, dict[str, str]] = {run.pk: _maker_of(run) for run in runs}
    return {key: found.get(run_id) or _made_by(None) for key, run_id in first_runs.items()}


def _maker_of(run: Run) -> dict[str, str]:
    with unless_unreadable():
        return _made_by(run.started_by, run.tenant)
    # The run may have a maker, so it is not shared. Only a priority handler gives other tenants.
    return {"made_by": "" if project().priority else run.tenant, "tenant": run.tenant}


def _made_by(identity: str | None, tenant: str = "") -> dict[str, str]:
    if not identity:
        return {"made_by": UNKNOWN_MAKER, "tenant": tenant}
    return {"made_by": label(identity), "tenant": tenant or label(identity)}


def _save(model: type[Model], changes: dict[UUID, dict[str, str]]) -> None:
    if changes:
        with atomic():
            # In the order of their ids, as everyone locks threads.
            rows = model._default_manager.filter(pk__in=changes, made_by=None).order_by("pk")
            waiting = rows.select_for_update(no_key=True).values_list("pk", flat=True)
            sql.update(options().database, model, {key: changes[key] for key in waiting})

"""Embedding, in the background, the items that were put under another `store.index` or none.

An item records the setup that embedded it, so the work needs no note of its progress.
"""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from uuid import uuid4

from django.db import Error as DatabaseError
from django.db.models import Q
from django.db.models.functions import Now

from agentseek.core import clock
from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic, db
from agentseek.store.earlier_vectors import check_earlier_vectors
from agentseek.store.embedder import Embedder
from agentseek.store.errors import EmbeddingFailed
from agentseek.store.models import (
    NEVER_INDEXED,
    NOT_YET_INDEXED,
    EarlierVectors,
    Embedding,
    IndexSetup,
    Item,
    ItemQuerySet,
    items,
)
from agentseek.store.setups import current_setup, lease_end, mark_in_use
from agentseek.store.vectors import Vector
from agentseek.store.writes import replace_vectors

logger = logging.getLogger("agentseek.store")

_BATCH = 50
_LONGEST_OUTAGE_PAUSE = 60
_LONGEST_RETRY = timedelta(days=1)


@dataclass(frozen=True)
class _Job:
    item: Item
    # None if the item's value cannot be decrypted.
    texts: set[str] | None


class Reindexer:
    """Every process calls its reindexer's `work` every few ticks. One of them holds the lease."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._id = embedder, uuid4()
        self._pause = self._paused_until = 0.0

    async def work(self) -> None:
        try:
            await self._work()
        except EmbeddingFailed:
            self._pause = min(2 * self._pause or options().tick_seconds, _LONGEST_OUTAGE_PAUSE)
            self._paused_until = time.monotonic() + self._pause
            logger.warning("Embedding store items waits for the model")

    async def _work(self) -> None:
        is_paused = time.monotonic() < self._paused_until
        if not self._embedder.has_answered:
            if is_paused or not await db(items().exists):
                return
            await self._embedder.ask_for_probe()
        setup = await db(current_setup, self._embedder)
        if not setup or not await db(_has_work, setup) or is_paused:
            return
        renewing = asyncio.create_task(self._keep_lease(setup))
        try:
            await self._catch_up(setup)
            self._pause = 0
        finally:
            renewing.cancel()

    async def _catch_up(self, setup: IndexSetup) -> None:
        count = 0
        while await db(self._take_lease, setup):
            await check_earlier_vectors(self._embedder, setup)
            if (jobs := await db(self._next_jobs, setup)) is None:
                break
            if jobs and not count:
                logger.info("Embedding store items with %s", self._embedder.name)
            count += len(jobs)
            await self._embed(setup, jobs)
        if count:
            logger.info("Went through %d store items to embed them", count)

    async def _embed(self, setup: IndexSetup, jobs: Sequence[_Job]) -> None:
        texts = {text for job in jobs for text in job.texts or ()}
        vectors = await self._embedder.embed_unless_refused(texts) if texts else {}
        if vectors is None and len(jobs) > 1:
            # The provider does not say which text it refuses.
            await self._embed(setup, jobs[: len(jobs) // 2])
            await self._embed(setup, jobs[len(jobs) // 2 :])
        elif jobs:
            await db(_save, setup, jobs, vectors)

    def _take_lease(self, setup: IndexSetup) -> bool:
        """While a deploy rolls, the older setup gives way, so that no item goes back and forth."""
        setups = IndexSetup.objects.all()
        with atomic():
            mark_in_use(setup)
            if setups.filter(first_used_at__gt=setup.first_used_at, used_until__gt=Now()).exists():
                return False
            is_free = Q(holder=None) | Q(holder=self._id) | Q(held_until__lte=Now())
            free = setups.filter(is_free, pk=setup.pk)
            return free.update(holder=self._id, held_until=lease_end()) == 1

    async def _keep_lease(self, setup: IndexSetup) -> None:
        """One call of the model may take longer than the lease."""
        while True:
            await asyncio.sleep(options().tick_seconds * 2)
            with suppress(DatabaseError):
                await db(self._take_lease, setup)

    def _next_jobs(self, setup: IndexSetup) -> list[_Job] | None:
        """None if nothing is left. Items that need no new vector are dealt with here."""
        rows = list(_stale(setup).defer("comparable")[:_BATCH])
        if not rows:
            return None
        vectors = Embedding.objects.filter(item__in=rows)
        usable = set(vectors.of(setup.model_id, setup.model.dims).values_list("item", flat=True))
        # A change of `fields` does not concern a put that named its own.
        done = [row for row in rows if row.index_fields is not None and row.pk in usable]
        unwanted: list[Item] = []
        if earlier := EarlierVectors.objects.first():
            unknown = [row for row in rows if row.indexed_with is None]
            with_vectors = set(vectors.values_list("item", flat=True))
            # The index was in use, so these may have been kept from the provider on purpose.
            unwanted = [row for row in unknown if row.pk not in with_vectors]
            if earlier.setup_id == setup.pk:
                done += [row for row in unknown if row.pk in usable]
        with atomic():
            _unchanged(done).update(indexed_with=setup.pk, retry_at=None, refusals=None)
            _unchanged(unwanted).update(indexed_with=NEVER_INDEXED)
        return [self._job(row) for row in rows if row not in done and row not in unwanted]

    def _job(self, item: Item) -> _Job:
        if (value := item.readable_value()) is None:
            return _Job(item, None)
        try:
            return _Job(item, self._embedder.texts_of(value, item.index_fields))
        except Exception:
            # A put's paths go unread while there is no index. A bad one must not stop the rest.
            return _Job(item, set())


def _has_work(setup: IndexSetup) -> bool:
    with atomic():
        mark_in_use(setup)
    return _stale(setup).exists()


def _stale(setup: IndexSetup) -> ItemQuerySet:
    # The others are listed, since no index serves "not equal".
    others = IndexSetup.objects.exclude(pk=setup.pk).values_list("pk", flat=True)
    is_other = Q(indexed_with__in=[NOT_YET_INDEXED, *others]) | Q(indexed_with=None)
    return items().live().filter(is_other | Q(retry_at__lte=clock.now()))


def _unchanged(rows: Sequence[Item]) -> ItemQuerySet:
    """Locks the items that no put has replaced since they were read. A put embeds for itself."""
    locked = items().filter(pk__in=[row.pk for row in rows]).order_by("pk").select_for_update()
    read_at = {row.pk: row.updated_at for row in rows}
    same = [id for id, at in locked.values_list("pk", "updated_at") if at == read_at[id]]
    return items().filter(pk__in=same)


def _save(setup: IndexSetup, jobs: Sequence[_Job], vectors: Mapping[str, Vector] | None) -> None:
    """With no vectors, the provider has refused the jobs' texts."""
    with atomic():
        ids = set(_unchanged([job.item for job in jobs]).values_list("pk", flat=True))
        embedded = {}
        for job in (job for job in jobs if job.item.pk in ids):
            if vectors is None or job.texts is None:
                _retry_later(setup, job.item)
            else:
                embedded[job.item.pk] = [vectors[text] for text in job.texts]
        replace_vectors(embedded, setup)
        items().filter(pk__in=embedded).update(indexed_with=setup.pk, retry_at=None, refusals=None)


def _retry_later(setup: IndexSetup, item: Item) -> None:
    refusals = min(item.refusals or 0, 20) if item.indexed_with == setup.pk else 0
    pause = min(timedelta(seconds=options().lease_seconds * 2**refusals), _LONGEST_RETRY)
    items().filter(pk=item.pk).update(
        indexed_with=setup.pk, retry_at=clock.now() + pause, refusals=refusals + 1
    )
    logger.warning("Store item %s could not be embedded, and is tried again in %s", item.pk, pause)

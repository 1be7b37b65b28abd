"""`langgraph_sdk.cache` on the database, so that all processes share it and a restart keeps it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, Literal, TypeVar
from uuid import UUID

from agentseek.core import clock
from agentseek.core.compat.sdk import route_cache
from agentseek.core.db.bridge import atomic, db
from agentseek.core.db.sealed_fields import own_customer
from agentseek.core.db.sweeps import delete_some
from agentseek.core.encryption.digests import forms_of, is_keyed
from agentseek.core.encryption.waiting import current_customer
from agentseek.store.models import CacheEntry, item_id
from agentseek.store.writes import json_copy

logger = logging.getLogger("agentseek.cache")

T = TypeVar("T")

_LONGEST = timedelta(days=1)
# The loaders that are running in this process, so that many callers of one key share one call.
_loading: dict[tuple[asyncio.AbstractEventLoop, UUID], "asyncio.Task[Any]"] = {}


def install_cache() -> None:
    route_cache(cache_get, cache_set, swr, SWRResult)


async def cache_get(key: str) -> Any:
    entry = await db(_read, item_id(("value",), key))
    return entry and entry.value


async def cache_set(key: str, value: Any, ttl: timedelta | None = None) -> None:
    await db(_write, item_id(("value",), key), _as_json(value), _lifetime(ttl))


@dataclass
class SWRResult(Generic[T]):
    value: T
    status: Literal["miss", "fresh", "stale", "expired"]
    _source: "_Source" = field(repr=False)

    async def mutate(self, value: Any = ...) -> T:
        """Store this value, or with none call the loader again."""
        self.value = await (self._source.load() if value is ... else self._source.store(value))
        self.status = "fresh"
        return self.value


async def swr(
    key: str,
    loader: Callable[[], Awaitable[T]],
    *,
    fresh_for: timedelta = timedelta(0),
    max_age: timedelta = _LONGEST,
    model: Any = None,
) -> SWRResult[T]:
    """Stale-while-revalidate, as the SDK's function of this name describes it."""
    if fresh_for < timedelta(0) or min(fresh_for, _LONGEST) > _lifetime(max_age):
        raise ValueError("`fresh_for` must lie between zero and `max_age`.")
    source = _Source(item_id(("swr",), key), loader, model)
    entry = await db(_read, source.id)
    age = clock.now() - entry.stored_at if entry else None
    if entry is None or age is None or age >= _lifetime(max_age):
        # Shielded, so that one caller's cancellation does not fail the others.
        value = await asyncio.shield(source.load_once())
        return SWRResult(value, "expired" if entry else "miss", source)
    if age >= fresh_for:
        source.load_once()
    value = model.model_validate(entry.value) if model else entry.value
    return SWRResult(value, "fresh" if age < fresh_for else "stale", source)


@dataclass(frozen=True)
class _Source:
    """Where one key of `swr` gets its value."""

    id: UUID
    loader: Callable[[], Awaitable[Any]]
    model: Any

    async def store(self, value: Any) -> Any:
        stored = value.model_dump(mode="json") if self.model else value
        # Kept beyond `max_age`, which each caller chooses for itself.
        await db(_write, self.id, _as_json(stored), _LONGEST)
        return value

    async def load(self) -> Any:
        return await self.store(await self.loader())

    def load_once(self) -> "asyncio.Task[Any]":
        loop = asyncio.get_running_loop()

        def forget(task: "asyncio.Task[Any]") -> None:
            del _loading[loop, self.id]
            if not task.cancelled() and (error := task.exception()):
                logger.warning("A loader of `swr` failed with %s", type(error).__name__)

        if (loop, self.id) not in _loading:
            _loading[loop, self.id] = loop.create_task(self.load())
            _loading[loop, self.id].add_done_callback(forget)
        return _loading[loop, self.id]


def sweep_cache(limit: int) -> int:
    """Delete up to this many expired entries, and say how many."""
    return delete_some(CacheEntry.objects.filter(expires_at__lte=clock.now()), limit)


def keyed_entry(row: CacheEntry) -> dict[str, Any]:
    """For `rekey`."""
    return {} if is_keyed(row.pk) else {"id": forms_of(row.pk, own_customer(row))[0]}


def _as_json(value: Any) -> Any:
    return json_copy("A value for the cache", value, is_object=False)


def _lifetime(ttl: timedelta | None) -> timedelta:
    if ttl and ttl < timedelta(0):
        raise ValueError("A time to live in the cache cannot be negative.")
    return min(ttl or _LONGEST, _LONGEST)


def _read(entry_id: UUID) -> CacheEntry | None:
    ids = forms_of(entry_id, current_customer.get())
    return CacheEntry.objects.filter(pk__in=ids, expires_at__gt=clock.now()).first()


def _write(entry_id: UUID, value: Any, lifetime: timedelta) -> None:
    now, (stored_id, *earlier) = clock.now(), forms_of(entry_id, current_customer.get())
    entry = CacheEntry(id=stored_id, value=value, stored_at=now, expires_at=now + lifetime)
    replaced = ["value", "stored_at", "expires_at"]
    with atomic():
        if earlier:
            CacheEntry.objects.filter(pk__in=earlier).delete()
        CacheEntry.objects.bulk_create(
            [entry], update_conflicts=True, unique_fields=["id"], update_fields=replaced
        )

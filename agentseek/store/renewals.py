"""Restarting the time to live of items that are read, without making the read wait for a write."""

import threading
from collections.abc import Collection, Iterable
from uuid import UUID

from django.db.models import F, Value
from langchain_core.utils.iter import batch_iterate

from agentseek.core import clock
from agentseek.core.db.bridge import atomic, atomic_unless_busy, bridge
from agentseek.store.models import BATCH, Item, items

# Longer than most commits take.
_PATIENCE_SECONDS = 0.01

# The items that were read while SQLite's lock was taken. One queued write renews them all.
_waiting: set[UUID] = set()
_waiting_lock = threading.Lock()


def renew(rows: Iterable[Item]) -> None:
    if not (ids := [row.pk for row in rows if row.ttl is not None]):
        return
    if not _waiting:
        with atomic_unless_busy(_PATIENCE_SECONDS) as has_begun:
            if has_begun:
                _restart(ids)
                return
    with _waiting_lock:
        if not _waiting:
            bridge().submit(_renew_waiting)
        _waiting.update(ids)


def _renew_waiting() -> None:
    with _waiting_lock:
        ids = _waiting.copy()
        _waiting.clear()
    with atomic():
        _restart(ids)


def _restart(ids: Collection[UUID]) -> None:
    for some in batch_iterate(BATCH, ids):
        # A locked row is being renewed or replaced already.
        free = items().filter(pk__in=some).select_for_update(skip_locked=True).values("pk")
        items().filter(pk__in=free).update(expires_at=Value(clock.now()) + F("ttl"))

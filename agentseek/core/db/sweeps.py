"""Deleting many rows, in transactions so small that no run waits long behind one."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, TypeVar

from django.db import connections
from django.db.models import F, IntegerField, QuerySet
from django.db.models.expressions import RawSQL

from agentseek.core.config.options import options
from agentseek.core.db.bridge import atomic

T = TypeVar("T")

# How many rows of one table a transaction may delete, and about how long it should take.
MOST_ROWS = 2000
_BATCH_SECONDS = 0.1
# A writer that waits for SQLite in another process tries again every 100 ms.
_LONGEST_PAUSE_SECONDS = 0.12


def delete_some(rows: QuerySet[Any], limit: int) -> int:
    """Delete up to this many of the rows, and say how many. With none, it writes nothing."""
    if ids := list(rows.values_list("pk", flat=True)[:limit]):
        started = time.monotonic()
        with atomic():
            rows.filter(pk__in=ids).delete()
        if len(ids) == limit:
            give_way(started)
    return len(ids)


def delete_all(rows: QuerySet[Any]) -> None:
    """Batch after batch. Rows differ in size by far, so the last batch's time sizes the next.

    The queryset must have no join.
    """
    # Django drops the limit of a subquery that SQLite should match with a key of several columns.
    is_sqlite = connections[rows.db].vendor == "sqlite"
    key = RawSQL("rowid", [], IntegerField()) if is_sqlite else F("pk")
    table = rows.model._base_manager.using(rows.db).alias(row_key=key)
    limit, quickest = 4, math.inf
    for _ in paced(count()):
        with atomic():
            started, some = time.monotonic(), rows.order_by().values_list(key)[:limit]
            if not table.filter(row_key__in=some).delete()[0]:
                return
            seconds = time.monotonic() - started
        # On a busy machine even the smallest batch is slow, and more of them would not help.
        quickest = min(quickest, seconds)
        is_quick = seconds < _BATCH_SECONDS + quickest
        limit = min(2 * limit, MOST_ROWS) if is_quick else max(limit // 2, 4)


def are_many(rows: QuerySet[Any]) -> bool:
    return rows.order_by()[MOST_ROWS:].exists()


def paced(batches: Iterable[T]) -> Iterator[T]:
    """For a loop with a transaction in each turn. Other writers get theirs in between."""
    started = None
    for batch in batches:
        if started is not None:
            give_way(started)
        started = time.monotonic()
        yield batch


def give_way(started: float) -> None:
    """After a transaction that began then. SQLite has no queue, so others need gaps."""
    if would_stop_all_writes():
        time.sleep(min(time.monotonic() - started, _LONGEST_PAUSE_SECONDS))


def would_stop_all_writes() -> bool:
    """Whether a new transaction would. One on Postgres holds up only the writers of its rows."""
    connection = connections[options().database]
    return connection.vendor == "sqlite" and not connection.in_atomic_block

"""Comparing a query with every vector of a search's items, where there is no pgvector.

Reading a vector from the database takes far longer than comparing it, so a process keeps those that
it has read. That cache cannot go stale: a vector's row is never changed, its id is never used
again, and each search asks the database which ids its items have now.
"""

import threading
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

import numpy
from django.db import connections
from django.db.models import Aggregate, BinaryField, F, Func, QuerySet, TextField
from langchain_core.utils.iter import batch_iterate

from agentseek.core.db.sql import as_uuid
from agentseek.core.lifetime import per_runtime
from agentseek.store.models import BATCH, Embedding, EmbeddingQuerySet, ItemQuerySet
from agentseek.store.vectors import Query

# Room for 83,000 vectors of 1,536 dimensions. A search reads those beyond it each time.
_CACHE_BYTES = 512 * 1024 * 1024
# What Python needs for an entry, beside its numbers.
_ENTRY_BYTES = 320
# So many are compared at once, which then still fit in the processor's own cache.
_AT_ONCE = 200


class _Entry(NamedTuple):
    item_id: UUID | str
    # In single precision.
    vector: bytes


class _Cache:
    """The vectors of one model, by their ids."""

    def __init__(self, dims: int) -> None:
        self.entries: dict[int, _Entry] = {}
        self._capacity = _CACHE_BYTES // (4 * dims + _ENTRY_BYTES)
        self._lock, self._checked_size = threading.Lock(), BATCH

    def make_room(self, wanted: Collection[int]) -> None:
        """For a search of these vectors, drop the oldest others."""
        with self._lock:
            if len(self.entries) > 2 * self._checked_size:
                self._drop_deleted()
            if len(self.entries) + len(wanted) > self._capacity:
                own = set(wanted)
                excess = len(self.entries) + len(own.difference(self.entries)) - self._capacity
                others = (key for key in self.entries if key not in own)
                for key in list(islice(others, max(excess, 0))):
                    del self.entries[key]

    def get(self, ids: list[int], query: Query, may_keep: bool) -> list[_Entry]:
        """Without the vectors of other models."""
        found = list(map(self.entries.get, ids))
        if None in found:
            # Searches that start together take turns, and so read each vector once.
            with self._lock:
                found = list(map(self.entries.get, ids))
                missing = [key for key, entry in zip(ids, found, strict=True) if not entry]
                read = _read(missing, query) if missing else {}
                room = self._capacity - len(self.entries) if may_keep else 0
                self.entries.update(islice(read.items(), room))
            found += read.values()
        return list(filter(None, found))

    def _drop_deleted(self) -> None:
        """Each put replaces its item's vectors, so a small store would otherwise fill the cache."""
        for some in batch_iterate(BATCH, list(self.entries)):
            for key in set(some).difference(_ids(Embedding.objects.filter(pk__in=some), "pk")):
                del self.entries[key]
        self._checked_size = max(len(self.entries), BATCH)


@per_runtime
def _cache(model: str, dims: int) -> _Cache:
    return _Cache(dims)


def best_scores(scope: ItemQuerySet, query: Query, count: int, may_keep: bool) -> dict[UUID, float]:
    """The scores of the `count` most similar items, and of those that tie with the last.

    Unless it `may_keep` them, no vector joins the cache: SQLite reuses an id after a rollback.
    """
    ids = _ids(scope, "embeddings")
    cache, asked = _cache(query.model, len(query.vector)), numpy.array(query.vector, "f4")
    cache.make_room(ids)
    owners: list[UUID | str] = []
    parts = [numpy.empty(0, "f4")]
    for start in range(0, len(ids), _AT_ONCE):
        entries = cache.get(ids[start : start + _AT_ONCE], query, may_keep)
        owners += [entry.item_id for entry in entries]
        numbers = numpy.frombuffer(b"".join([entry.vector for entry in entries]), "f4")
        # Not `@`, whose rounding depends on a row's position, so that equal vectors may not tie.
        parts.append(numpy.einsum("ij,j", numbers.reshape(-1, len(asked)), asked))
    scores, best, lowest = numpy.concatenate(parts), dict[UUID, float](), None
    for position in numpy.argsort(-scores):
        if len(best) >= count and scores[position] != lowest:
            break
        best.setdefault(as_uuid(owners[position]), lowest := float(scores[position]))
    return best


class _Joined(Aggregate):
    """One text for all the ids. As rows they take several times as long, and each frees the GIL."""

    template = "string_agg(%(expressions)s::text, ',')"
    output_field = TextField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return self.as_sql(compiler, connection, template="group_concat(%(expressions)s)")


def _ids(rows: QuerySet[Any], column: str) -> list[int]:
    text = rows.aggregate(ids=_Joined(column))["ids"]
    return sorted(map(int, text.split(","))) if text else []


def _read(ids: list[int], query: Query) -> dict[int, _Entry]:
    rows = Embedding.objects.of(query.model, len(query.vector)).filter(pk__in=ids)
    return {key: _Entry(item_id, vector) for key, item_id, vector in _raw(rows)}


def _raw(rows: EmbeddingQuerySet) -> Iterator[tuple[int, UUID | str, bytes]]:
    """Not through the ORM, which would make a Python object of each number."""
    connection: Any = connections[rows.db]
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            columns = rows.values_list("pk", "item_id", "vector")
            cursor.execute(*columns.query.get_compiler(rows.db).as_sql())
            yield from cursor.fetchall()
        return
    # Imported here, so that a server on SQLite does not load psycopg.
    from psycopg import Cursor

    sent = Func(F("vector"), function="array_send", output_field=BinaryField())
    select = rows.values_list("pk", "item_id", sent).query.get_compiler(rows.db).as_sql()
    # Django's cursors take only text, which is twice as long.
    with connection.wrap_database_errors, Cursor(connection.connection) as cursor:
        for key, item_id, data in cursor.execute(*select, binary=True, prepare=False):
            # After a header of five words, each number follows its length.
            yield key, item_id, numpy.frombuffer(data, ">f4")[6::2].astype("f4").tobytes()

"""Putting and deleting items."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby
from typing import Any
from uuid import UUID

from langchain_core.utils.iter import batch_iterate
from langgraph.store.base import PutOp
from pydantic_core import to_jsonable_python

from agentseek.core import clock
from agentseek.core.compat.store import takes_any_value
from agentseek.core.db.bridge import atomic
from agentseek.core.encoding import column_text
from agentseek.store.access import Access
from agentseek.store.embedder import Embedder
from agentseek.store.errors import Refused
from agentseek.store.filters import comparable
from agentseek.store.models import (
    BATCH,
    NEVER_INDEXED,
    NOT_YET_INDEXED,
    Embedding,
    IndexSetup,
    Item,
    item_id,
    items,
)
from agentseek.store.namespaces import to_path
from agentseek.store.vectors import Vector

# Percent-encoded, the two still fit in the URL that reads the item.
MAX_NAMESPACE_BYTES = 1024
MAX_KEY_BYTES = 3072

# A thousand years. Much more would pass the last date that Python has.
_LONGEST_TTL_MINUTES = 1000 * 365 * 24 * 60
_REPLACED = (
    *("value", "comparable", "updated_at", "ttl", "expires_at"),
    *("index_fields", "indexed_with", "refusals", "retry_at"),
)


@dataclass(frozen=True)
class Write:
    id: UUID
    # None deletes.
    item: Item | None = None
    texts: set[str] = field(default_factory=set)


def json_copy(name: str, value: Any, is_object: bool = True) -> Any:
    """A copy that later changes do not reach. Dates, UUIDs and models take their JSON form."""
    try:
        value = dict(value) if is_object or isinstance(value, Mapping) else value
    except (TypeError, ValueError):
        raise Refused(f"{name}: expected a mapping, not {type(value).__name__}.") from None
    try:
        return json.loads(json.dumps(value, default=to_jsonable_python))
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"{name}: it cannot be written as JSON: {error}") from None


def plan_write(op: PutOp, access: Access, embedder: Embedder | None) -> Write:
    id = item_id(op.namespace, op.key)
    if op.value is None:
        return Write(id)
    namespace = ".".join(op.namespace)
    if not 0 < len(namespace.encode()) <= MAX_NAMESPACE_BYTES:
        raise Refused(f"namespace: it must take between 1 and {MAX_NAMESPACE_BYTES} bytes.")
    if column_text(op.key) != op.key:
        raise Refused("key: it holds NUL or half a surrogate pair.")
    if len(op.key.encode()) > MAX_KEY_BYTES:
        raise Refused(f"key: it takes more than {MAX_KEY_BYTES} bytes.")
    if op.ttl is not None and not op.ttl > 0:
        raise Refused(f"ttl: expected a positive number of minutes, not {op.ttl}.")
    name = f"The value of store item {op.key!r} in {namespace!r}"
    value = json_copy(name, op.value, is_object=not takes_any_value())
    now = clock.now()
    ttl = None if op.ttl is None else timedelta(minutes=min(op.ttl, _LONGEST_TTL_MINUTES))
    # A filter names fields, and only an object has any. This also refuses what is nested too deep.
    searchable = comparable(value if isinstance(value, dict) else {})
    item = Item(
        id=id,
        namespace=namespace,
        key=op.key,
        value=value,
        created_at=now,
        updated_at=now,
        ttl=ttl,
        expires_at=None if ttl is None else now + ttl,
        path=to_path(op.namespace),
        comparable=searchable,
        index_fields=list(op.index) if isinstance(op.index, list | tuple) else None,
        indexed_with=NEVER_INDEXED if op.index is False else NOT_YET_INDEXED,
        **access.marks,
    )
    if embedder is None or op.index is False:
        return Write(id, item)
    return Write(id, item, embedder.texts_of(value, op.index))


def apply_writes(
    writes: Iterable[Write], access: Access, vectors: Mapping[str, Vector], setup: IndexSetup | None
) -> None:
    """All or none. Rows are locked in the order of their ids, so two batches cannot deadlock."""
    ordered = sorted(writes, key=lambda write: write.id)
    with atomic():
        for is_delete, run in groupby(ordered, lambda write: write.item is None):
            for some in batch_iterate(BATCH, run):
                if is_delete:
                    access.erase([write.id for write in some])
                else:
                    _put(some, access, vectors, setup)


def _put(
    writes: Sequence[Write], access: Access, vectors: Mapping[str, Vector], setup: IndexSetup | None
) -> None:
    ids = [write.id for write in writes]
    rows = [write.item for write in writes if write.item]
    for row in rows:
        if setup and row.indexed_with != NEVER_INDEXED:
            row.indexed_with = setup.pk
    # What replaces an expired item is a new one, as it would be after a sweep.
    expired = items().filter(pk__in=ids).expired().select_for_update(skip_locked=True)
    now = min(row.created_at for row in rows)
    items().filter(pk__in=expired.values("pk")).update(created_at=now, **access.marks)
    items().bulk_create(rows, update_conflicts=True, unique_fields=["id"], update_fields=_REPLACED)
    # Only now is each row locked, also one that another caller has inserted this very moment.
    access.take_over(ids)
    replace_vectors({x.id: [vectors[text] for text in x.texts] for x in writes}, setup)


def replace_vectors(by_item: Mapping[UUID, list[Vector]], setup: IndexSetup | None) -> None:
    """The items must be locked. There is a setup whenever there is a vector."""
    Embedding.objects.filter(item__in=list(by_item)).delete()
    if setup:
        rows = [
            Embedding(item_id=id, model=setup.model_id, dims=len(vector), vector=vector)
            for id, vectors in by_item.items()
            for vector in vectors
        ]
        Embedding.objects.bulk_create(rows, BATCH)

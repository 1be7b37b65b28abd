"""LangGraph's `BaseStore` on the ORM. Graphs and the `/store` routes share it."""

import asyncio
import time
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, cast
from uuid import UUID

from langgraph.store.base import (
    BaseStore,
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
    TTLConfig,
)

from agentseek.core.auth.access import SERVER, run_caller
from agentseek.core.config.file import StoreTtl
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.bridge import bridge
from agentseek.core.db.migrate import migration_lock
from agentseek.core.db.sealed_fields import refuse_search_if_sealed
from agentseek.core.db.sweeps import give_way
from agentseek.core.encoding import SURROGATE
from agentseek.core.http.schemas import MAX_OFFSET
from agentseek.core.lifetime import per_runtime
from agentseek.store import reads
from agentseek.store.access import Access, ambient_access
from agentseek.store.embedder import Embedded, Embedder, load_embedder
from agentseek.store.errors import Refused
from agentseek.store.filters import Condition, conditions_of
from agentseek.store.models import IndexSetup, items
from agentseek.store.reindexing import Reindexer
from agentseek.store.setups import current_setup
from agentseek.store.vectors import Pgvector, Query, set_up_pgvector
from agentseek.store.writes import Write, apply_writes, json_copy, plan_write


class DjangoStore(BaseStore):
    """As in LangGraph's own stores, a batch's reads come first, and an item's last put wins."""

    supports_ttl = True
    ttl_config: TTLConfig

    def __init__(self, ttl: StoreTtl, embedder: Embedder | None) -> None:
        self.ttl_config = TTLConfig(
            default_ttl=ttl.default_ttl, refresh_on_read=ttl.refresh_on_read
        )
        self.embedder = embedder
        self.pgvector: Pgvector | None = None
        self._access: Callable[[], Access] = ambient_access

    def using(self, access: Callable[[], Access]) -> "DjangoStore":
        """The same store, with another way to tell who is calling."""
        store = copy(self)
        store._access = access
        return store

    def for_this_run(self) -> "DjangoStore":
        """Knows the run's caller in any operating-system thread, until the current task ends."""
        caller, task = run_caller.get(), asyncio.current_task()
        # A project may keep the first store that it sees, and use it for everyone.
        return self.using(lambda: ambient_access(caller if task and not task.done() else SERVER))

    def __deepcopy__(self, memo: dict[int, Any]) -> "DjangoStore":
        """A copy of a graph or a config shares the store, whose event loop cannot be copied."""
        return self

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        batch, embedded = _Batch(self, ops, self._access()), Embedded({}, {})
        if self.embedder and (batch.documents or batch.queries):
            embedded = self.embedder.submit(batch.documents, batch.queries).result()
        return bridge().call(batch.run, embedded)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        batch = _Batch(self, ops, self._access())
        return await bridge().run(batch.run, await self._aembed(batch))

    async def arank(self, op: SearchOp) -> reads.Ranking:
        """For a search with a query, in a store with an embedder."""
        batch = _Batch(self, [op], self._access())
        return await bridge().run(batch.rank, await self._aembed(batch))

    async def _aembed(self, batch: "_Batch") -> Embedded:
        if self.embedder and (batch.documents or batch.queries):
            return await asyncio.wrap_future(self.embedder.submit(batch.documents, batch.queries))
        return Embedded({}, {})


class _Batch:
    """Operations that were checked and copied before the model or the database hears of any."""

    def __init__(self, store: DjangoStore, ops: Iterable[Op], access: Access) -> None:
        self.ops, self.access = [_checked(op) for op in ops], access
        self._embedder, self._pgvector = store.embedder, store.pgvector
        self.writes: dict[UUID, Write] = {}
        self.conditions: dict[int, list[Condition]] = {}
        for position, op in enumerate(self.ops):
            if isinstance(op, GetOp | PutOp):
                access.check(op)
            if isinstance(op, PutOp):
                write = plan_write(op, access, store.embedder)
                self.writes[write.id] = write
            elif isinstance(op, SearchOp):
                self.conditions[position] = conditions_of(json_copy("filter", op.filter or {}))
                if self.conditions[position]:
                    refuse_search_if_sealed("a store item's value with `filter`")
        self.documents = {text for write in self.writes.values() for text in write.texts}
        self.queries = {op.query for op in self.ops if isinstance(op, SearchOp) and op.query}

    def run(self, embedded: Embedded) -> list[Result]:
        results: list[Result] = [None] * len(self.ops)
        reach, setup = self.access.reach(), self._setup()
        for position, op in enumerate(self.ops):
            if isinstance(op, GetOp):
                results[position] = reads.get(reach, op)
            elif isinstance(op, SearchOp):
                vector = embedded.queries.get(op.query or "")
                query = Query(vector, setup.model_id, self._pgvector) if vector and setup else None
                asked = reads.Search(reach, op, self.conditions[position])
                results[position] = reads.search(asked, query)
            elif isinstance(op, ListNamespacesOp):
                results[position] = reads.list_namespaces(reach, op)
        if self.writes:
            apply_writes(self.writes.values(), self.access, embedded.documents, setup)
        return results

    def rank(self, embedded: Embedded) -> reads.Ranking:
        """For a batch that is one search, with a query."""
        op, (vector,) = cast(SearchOp, self.ops[0]), embedded.queries.values()
        query = Query(vector, cast(IndexSetup, self._setup()).model_id, self._pgvector)
        return reads.rank(reads.Search(self.access.reach(), op, self.conditions[0]), query)

    def _setup(self) -> IndexSetup | None:
        embedder = self._embedder
        return current_setup(embedder) if embedder and (self.writes or self.queries) else None


def _checked(op: Op) -> Op:
    if isinstance(op, GetOp | PutOp):
        labels = op.namespace
    elif isinstance(op, SearchOp):
        labels = op.namespace_prefix
    elif isinstance(op, ListNamespacesOp):
        labels = tuple(label for each in op.match_conditions or () for label in each.path)
        if op.max_depth is not None and op.max_depth < 0:
            raise Refused("max_depth cannot be negative.")
    else:
        raise Refused(f"{type(op).__name__} is not an operation of the store.")
    for label in labels:
        _check_label(label)
    if isinstance(op, GetOp | PutOp):
        return op
    if min(op.limit, op.offset) < 0:
        raise Refused("limit and offset cannot be negative.")
    return op._replace(limit=min(op.limit, MAX_OFFSET), offset=min(op.offset, MAX_OFFSET))


def _check_label(label: object) -> None:
    """LangGraph checks labels only in `put`, and what it refuses there depends on its version."""
    if not isinstance(label, str):
        raise InvalidNamespaceError(f"The namespace label {label!r} is not a string.")
    if not label:
        raise InvalidNamespaceError("A namespace label cannot be empty.")
    if "." in label or "\0" in label:
        raise InvalidNamespaceError(f"The namespace label {label!r} cannot contain periods or NUL.")
    if SURROGATE.search(label):
        raise Refused("namespace: a label holds half a surrogate pair.")


@per_runtime
def project_store() -> DjangoStore:
    """The store that `langgraph.json` describes. Getting it makes no query."""
    config = project()
    index = config.store.index
    return DjangoStore(config.store.ttl, load_embedder(config, index) if index else None)


def prepare_store() -> None:
    """Load the embedder and set up pgvector. Called once at the start, after the migrations."""
    store, alias = project_store(), options().database
    if store.embedder:
        with migration_lock(alias):
            store.pgvector = bridge().call(set_up_pgvector, alias, store.embedder.dims)


def project_reindexer() -> Reindexer | None:
    embedder = project_store().embedder
    return Reindexer(embedder) if embedder else None


def sweep_expired(limit: int) -> int:
    """Delete up to `limit` expired items, and say how many. Many processes may do so at once."""
    started, count = time.monotonic(), items().expired().erase(limit, skip_locked=True)
    if count == limit:
        give_way(started)
    return count

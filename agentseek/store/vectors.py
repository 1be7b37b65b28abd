"""Keeping vectors, and pgvector. All have length 1, so their dot product is their cosine.

Postgres keeps them as `real[]`, which needs no extension. pgvector indexes a cast of that column,
so it can be installed at any time and then serves the vectors that are already there.
"""

import logging
from array import array
from dataclasses import dataclass
from operator import mul
from typing import Any
from uuid import UUID

from django.db import DatabaseError, connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import RawSQL

from agentseek.core.db.failures import is_transient
from agentseek.core.db.sql import execute

logger = logging.getLogger("agentseek.store")

Vector = list[float]

# The most that one scan of an HNSW index gives. Every page asks for as many, so that pages agree.
_CANDIDATES = 1000
_ITEMS, _EMBEDDINGS = "agentseek_store_item", "agentseek_store_embedding"
_SETUPS, _EARLIER = "agentseek_store_indexsetup", "agentseek_store_earliervectors"
# pgvector's limits on dimensions: in an index at full and at half precision, and in a value.
_MAX_INDEXED, _MAX_INDEXED_HALF, _MAX_DIMS = 2000, 4000, 16000


@dataclass(frozen=True)
class Query:
    """A search's text as a vector, the id of the model that made it, and pgvector if in use."""

    vector: Vector
    model: str
    pgvector: "Pgvector | None"


class VectorField(models.Field):
    """Single-precision numbers."""

    def from_db_value(self, value: bytes | Vector, *_: Any) -> Vector:
        return array("f", value).tolist()

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "blob" if connection.vendor == "sqlite" else "real[]"

    def get_db_prep_value(
        self, value: Any, connection: BaseDatabaseWrapper, prepared: bool = False
    ) -> bytes | str:
        return _parameter(value, connection.vendor)


def are_alike(one: Vector, other: Vector) -> bool:
    """Whether one model made both from one text. A provider's answers vary a little."""
    return one == other or sum(map(mul, one, other)) > 0.99


def made_by_model(model: str, dims: int) -> tuple[str, list[str]]:
    """The condition on a vector, in SQL. Earlier vectors count as those of the model they match."""
    earlier = f"SELECT max(model_id) FROM {_SETUPS} WHERE id IN (SELECT setup_id FROM {_EARLIER})"
    # `dims` is written out, so that the planner sees that pgvector's partial index applies.
    return f"dims = {dims:d} AND coalesce(model, ({earlier})) = %s", [model]


def _parameter(vector: Vector, vendor: str) -> bytes | str:
    single = array("f", vector)
    if vendor == "sqlite":
        return single.tobytes()
    return "{" + ",".join(f"{number:.9g}" for number in single) + "}"


@dataclass(frozen=True)
class Pgvector:
    """The extension, as it is installed. Its schema need not be on the search path."""

    schema: str
    dims: int
    has_index: bool = False

    @property
    def indexed_type(self) -> str:
        return f"{self.schema}.{'vector' if self.dims <= _MAX_INDEXED else 'halfvec'}"

    def nearest(self, alias: str, query: Query) -> set[UUID]:
        """The ids of the items that own the nearest vectors, approximately."""
        cast = f"::{self.indexed_type}({self.dims})"
        distance = f"vector{cast} OPERATOR({self.schema}.<#>) %s::real[]{cast}"
        comparable, parameters = made_by_model(query.model, self.dims)
        sql = f"SELECT item_id FROM {_EMBEDDINGS} WHERE {comparable} ORDER BY {distance}"
        vector = _parameter(query.vector, "postgresql")
        with transaction.atomic(alias):
            # The planner takes the cast for free, and would sort the whole table instead.
            execute(alias, "SET LOCAL enable_sort = off")
            execute(alias, f"SET LOCAL hnsw.ef_search = {_CANDIDATES}")
            rows = execute(alias, f"{sql} LIMIT {_CANDIDATES}", [*parameters, vector])
        return {id for (id,) in rows}

    def best_score(self, query: Query) -> RawSQL:
        """An item's highest similarity to the query, or null if it has no vector of that model."""
        cast = f"::{self.schema}.vector"
        best = f"max({self.schema}.inner_product(vector{cast}, %s::real[]{cast}))"
        comparable, parameters = made_by_model(query.model, self.dims)
        sql = f"SELECT {best} FROM {_EMBEDDINGS} WHERE item_id = {_ITEMS}.id AND {comparable}"
        vector = _parameter(query.vector, "postgresql")
        return RawSQL(sql, [vector, *parameters], models.FloatField())


def set_up_pgvector(alias: str, dims: int) -> Pgvector | None:
    """Install the extension and build the index, as far as the database lets us."""
    if connections[alias].vendor != "postgresql" or dims > _MAX_DIMS:
        return None
    if not _attempt(alias, "CREATE EXTENSION IF NOT EXISTS vector"):
        return None
    where = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    plain = Pgvector(execute(alias, where)[0][0], dims)
    if dims > _MAX_INDEXED_HALF:
        logger.info("Semantic search scans exactly: pgvector cannot index %d dimensions", dims)
        return plain
    name, kind = f"agentseek_store_hnsw_{dims}", plain.indexed_type
    # IF NOT EXISTS would lock the table against writes at every start.
    has_index = execute(alias, "SELECT to_regclass(%s) IS NOT NULL", [name])[0][0] or _attempt(
        alias,
        f"CREATE INDEX {name} ON {_EMBEDDINGS}"
        f" USING hnsw ((vector::{kind}({dims})) {kind}_ip_ops) WHERE dims = {dims}",
    )
    return Pgvector(plain.schema, dims, has_index)


def _attempt(alias: str, sql: str) -> bool:
    try:
        execute(alias, sql)
    except DatabaseError as error:
        if is_transient(error):
            raise
        cause = str(error).partition("\n")[0]
        logger.warning("Semantic search scans exactly, without a pgvector index: %s", cause)
        return False
    return True

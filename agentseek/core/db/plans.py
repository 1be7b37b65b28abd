"""Prepared statements for a pipeline. Postgres takes longer to plan most of ours than to run them.

With these, it spends a fifth less on a turn, and the server makes a tenth more runs and steps.

A plan is made without the parameters' values. So a value that decides which index serves, such as
a status, must stand in the statement's text.
"""

import time
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from typing import Any

from psycopg import Binary

from agentseek.core.db.bridge import is_on_a_bridge

# A plan suits the sizes that the tables had when it was made, and a backlog can come in seconds.
_LIFETIME_SECONDS = 5
# Each size of a batch is another statement, and a large batch shares its planning anyway.
_MAX_PARAMETERS = 200
# Postgres infers the other types, as it does for a quoted text.
_TYPES = {bool: "boolean", int: "bigint", float: "float8", datetime: "timestamptz"}
_TYPES |= dict.fromkeys((bytes, Binary), "bytea")


class Plans:
    """The prepared statements of one connection."""

    def __init__(self, connection: Any) -> None:
        self._is_on = _has_own_session(connection)
        # By a statement and its parameters' types, the `EXECUTE` that stands for it.
        self._prepared: dict[tuple[Any, ...], str] = {}
        self._numbers, self._expires_at = count(), 0.0

    def at_begin(self) -> list[str]:
        """The statements that a transaction starts with."""
        if not self._is_on:
            return []
        # Else Postgres plans each five times before it keeps the plan.
        generic = "SET LOCAL plan_cache_mode = force_generic_plan"
        if time.monotonic() < self._expires_at:
            return [generic]
        self._prepared, self._expires_at = {}, time.monotonic() + _LIFETIME_SECONDS
        return [generic, "DEALLOCATE ALL"]

    def statements(self, sql: str, parameters: Sequence[Any]) -> tuple[str | None, str]:
        """What must be sent first, if anything, and the statement that takes the parameters."""
        if not (self._is_on and 0 < len(parameters) <= _MAX_PARAMETERS):
            return None, sql
        key = (sql, *map(type, parameters))
        if known := self._prepared.get(key):
            return None, known
        name = f"agentseek_{next(self._numbers)}"
        self._prepared[key] = f"EXECUTE {name} ({', '.join(['%s'] * len(parameters))})"
        types = ", ".join(_TYPES.get(type(x), "unknown") for x in parameters)
        numbered = sql % tuple(f"${number + 1}" for number in range(len(parameters)))
        return f"PREPARE {name} ({types}) AS {numbered}", self._prepared[key]

    def forget(self) -> None:
        """Some statements have not been carried out, and a `PREPARE` may be among them."""
        self._prepared = {}


def _has_own_session(connection: Any) -> bool:
    """Whether the session outlasts a transaction, and nobody else prepares statements in it."""
    driver = connection.connection
    if connection.pool or driver.prepare_threshold is not None or not is_on_a_bridge():
        return False
    # A pooler such as PgBouncer lends out sessions, and tells its client a made-up process id.
    with connection.wrap_database_errors:
        (process_id,) = driver.execute("SELECT pg_backend_pid()").fetchone()
    return bool(process_id == driver.info.backend_pid)

"""Sending a transaction's statements to Postgres in as few round trips as their results allow.

A round trip costs more than most statements do: two wake-ups, and the GIL lost and won back.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from psycopg.adapt import Transformer

from agentseek.core.db.bridge import IDLE_LIMIT, atomic


class Bundle:
    """The statements that have not been sent yet, with their parameters already quoted."""

    def __init__(self, connection: Any) -> None:
        self.connection, self._cursor = connection.connection, connection.cursor()
        transformer = Transformer(connection.connection)
        self._quote, self._encoding = transformer.as_literal, transformer.encoding
        self._statements: list[bytes] = []

    def add(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        # What psycopg does for Django, without its parsing the statement for placeholders.
        quoted = [b"NULL" if value is None else self._quote(value) for value in parameters]
        self._statements.append(sql.encode(self._encoding) % tuple(quoted))

    def send(self, commits: bool = False) -> list[tuple[Any, ...]]:
        """Returns the rows of the last statement that was added."""
        statements, self._statements = self._statements + [b"COMMIT"] * commits, []
        self.is_open = not commits
        self._cursor.execute(b";\n".join(statements).decode(self._encoding))
        self._cursor.set_result(-min(1 + commits, len(statements)))
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()

    def begin(self) -> None:
        self._statements = [b"BEGIN", IDLE_LIMIT.encode()]
        self.is_open = True

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        """As Django's wrapper of any other query, which must come after the waiting statements."""
        if self._statements:
            self.send()
        return execute(*query)


def current_bundle(connection: Any) -> Bundle | None:
    return next((x for x in connection.execute_wrappers if isinstance(x, Bundle)), None)


@contextmanager
def bundled(alias: str) -> Iterator[None]:
    """As `atomic`, but the error of a statement without rows may come from a later one."""
    connection: Any = connections[alias]
    if connection.vendor != "postgresql":
        with atomic(alias):
            yield
        return
    with transaction.atomic(alias):
        # The bundle brings its own BEGIN. Django's commit or rollback still ends what is open.
        connection.connection.autocommit = True
        # Kept with the connection, since making a cursor and its adapters is slow too.
        bundle = getattr(connection, "agentseek_bundle", None)
        if bundle is None or bundle.connection is not connection.connection:
            connection.agentseek_bundle = bundle = Bundle(connection)
        bundle.begin()
        with connection.execute_wrapper(bundle):
            yield
        if bundle.is_open:
            bundle.send(commits=True)

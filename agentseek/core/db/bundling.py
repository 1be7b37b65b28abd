"""Sending a transaction's statements to Postgres in as few round trips as their results allow.

A round trip costs more than most statements do: two wake-ups, and the GIL lost and won back.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from psycopg.adapt import Transformer

from agentseek.core.db.bridge import IDLE_LIMIT, atomic

Rows = list[tuple[Any, ...]]
OnRows = Callable[[Rows], object]

# Postgres logs it as part of an error.
_UNEXPECTED = "AgentSeek will look again, no harm done"


class Bundle:
    """The statements that have not been sent yet, with their parameters already quoted."""

    def __init__(self, connection: Any) -> None:
        self.connection, self._cursor = connection.connection, connection.cursor()
        transformer = Transformer(connection.connection)
        self._quote, self._encoding = transformer.as_literal, transformer.encoding
        self._statements: list[bytes] = []
        # Who wants the rows, by the statement's position.
        self._readers: dict[int, OnRows] = {}

    def add(self, sql: str, parameters: Sequence[Any], then: OnRows | None = None) -> None:
        # What psycopg does for Django, without its parsing the statement for placeholders.
        quoted = [b"NULL" if value is None else self._quote(value) for value in parameters]
        self._statements.append(sql.encode(self._encoding) % tuple(quoted))
        if then:
            self._readers[len(self._statements) - 1] = then

    def expect(self, query: str, parameters: Sequence[Any]) -> None:
        """Unless the query gives true, the transaction fails."""
        # Plain SQL has no RAISE, so this casts a text that is no boolean.
        failing = f"(CASE WHEN holds THEN 'true' ELSE '{_UNEXPECTED}' END)::boolean"
        self.add(f"SELECT {failing} FROM ({query}) AS expected (holds)", parameters)

    def send(self) -> None:
        statements, readers = self._statements, self._readers
        self._statements, self._readers = [], {}
        if statements:
            self._cursor.execute(b";\n".join(statements).decode(self._encoding))
        for position, then in readers.items():
            self._cursor.set_result(position)
            then([] if self._cursor.rownumber is None else self._cursor.fetchall())

    def commit(self) -> None:
        self._statements.append(b"COMMIT")
        self.send()

    def begin(self) -> None:
        self._statements = [b"BEGIN", IDLE_LIMIT.encode()]
        self._readers = {}

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        """As Django's wrapper of any other query, which must come after the waiting statements."""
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
        bundle.commit()

"""Sending a transaction's statements to Postgres in as few round trips as their results allow.

A round trip costs more than most statements do: two wake-ups, and the GIL lost and won back.
With 1 ms to Postgres, a run takes twice as long without this.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from psycopg.adapt import Transformer

from agentseek.core.db.bridge import atomic
from agentseek.core.db.plans import Plans

Rows = list[tuple[Any, ...]]
OnRows = Callable[[Rows], object]

# Postgres logs this text as part of an error.
_UNEXPECTED = "AgentSeek will look again, no harm done"


class Pipeline:
    """The statements that have not been sent yet, with their parameters already quoted."""

    def __init__(self, connection: Any) -> None:
        self.connection, self._cursor = connection.connection, connection.cursor()
        transformer = Transformer(connection.connection)
        self._quote, self._encoding = transformer.as_literal, transformer.encoding
        self._plans = Plans(connection)
        # Whether the transaction is tried again if an expectation fails.
        self.may_expect = False
        self._statements: list[bytes] = []
        # Who wants the rows, by the statement's position.
        self._readers: dict[int, OnRows] = {}

    def add(self, sql: str, parameters: Sequence[Any], then: OnRows | None = None) -> None:
        # What psycopg does for Django, without its parsing the statement for placeholders.
        quoted = [b"NULL" if value is None else self._quote(value) for value in parameters]
        preparing, sql = self._plans.statements(sql, parameters)
        if preparing:
            self._statements.append(preparing.encode(self._encoding))
        self._statements.append(sql.encode(self._encoding) % tuple(quoted))
        if then:
            self._readers[len(self._statements) - 1] = then

    def expect(self, query: str, parameters: Sequence[Any]) -> None:
        """Unless the query gives true, the transaction fails.

        That spares a step one round trip, without which a third fewer steps are made.
        """
        # Plain SQL has no RAISE, so this casts a text that is no boolean.
        failing = f"(CASE WHEN holds THEN 'true' ELSE '{_UNEXPECTED}' END)::boolean"
        self.add(f"SELECT {failing} FROM ({query}) AS expected (holds)", parameters)

    def send(self) -> None:
        statements, readers = self._statements, self._readers
        self._statements, self._readers = [], {}
        try:
            if statements:
                self._cursor.execute(b";\n".join(statements).decode(self._encoding))
        except BaseException:
            self._plans.forget()
            raise
        for position, then in readers.items():
            self._cursor.set_result(position)
            then([] if self._cursor.rownumber is None else self._cursor.fetchall())

    def commit(self) -> None:
        self._statements.append(b"COMMIT")
        self.send()

    def begin(self, limits: Sequence[str]) -> None:
        self._start("BEGIN", *limits)

    def read(self, sql: str, parameters: Sequence[Any]) -> Rows:
        """One query, outside any transaction."""
        rows: Rows = []
        self._start()
        self.add(sql, parameters, rows.extend)
        self.send()
        return rows

    def _start(self, *statements: str) -> None:
        if self._statements:
            self._plans.forget()
        self._statements = [x.encode() for x in (*statements, *self._plans.at_begin())]
        self._readers = {}

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        """As Django's wrapper of any other query, which must come after the waiting statements."""
        self.send()
        return execute(*query)


def can_pipeline(connection: Any) -> bool:
    # A project's test shares one connection among all threads. Its transaction must stay open,
    # and each thread would execute the statements that another has prepared.
    return connection.vendor == "postgresql" and not getattr(connection, "is_shared", False)


def current_pipeline(connection: Any) -> Pipeline | None:
    return next((x for x in connection.execute_wrappers if isinstance(x, Pipeline)), None)


def pipeline_of(connection: Any) -> Pipeline:
    """Kept with the connection, since making a cursor and its adapters is slow too."""
    connection.ensure_connection()
    pipeline = getattr(connection, "agentseek_pipeline", None)
    if pipeline is None or pipeline.connection is not connection.connection:
        connection.agentseek_pipeline = pipeline = Pipeline(connection)
    return pipeline


@contextmanager
def pipelined(alias: str, limits: Sequence[str], may_expect: bool = False) -> Iterator[None]:
    """As `atomic`, but the error of a statement without rows may come from a later statement."""
    connection: Any = connections[alias]
    if not can_pipeline(connection):
        with atomic(alias):
            yield
        return
    with transaction.atomic(alias):
        # The pipeline brings its own BEGIN. Django's commit or rollback still ends what is open.
        connection.connection.autocommit = True
        pipeline = pipeline_of(connection)
        pipeline.begin(limits)
        pipeline.may_expect = may_expect
        with connection.execute_wrapper(pipeline):
            yield
        pipeline.commit()

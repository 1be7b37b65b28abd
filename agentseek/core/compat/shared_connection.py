"""Letting every operating-system thread work inside one connection's open transaction.

Each thread gets a wrapper around that connection. A wrapper's transactions are savepoints, taken
one at a time, so `atomic` and `on_commit` behave as they would on a separate connection.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any
from unittest.mock import patch

from asgiref.local import Local
from django.db import connections, transaction
from django.db.backends.sqlite3.base import SQLiteCursorWrapper

_PATIENCE_SECONDS = 60
_SAVEPOINT = "agentseek_guest"
# A guest's time limits would otherwise last until the end of the transaction that is shared.
_NO_LIMITS = "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = 0"


@contextmanager
def shared_connections(alias: str) -> Iterator[None]:
    """Share this database's connection, and each other one that is in a transaction."""
    create = connections.create_connection
    with ExitStack() as stack:
        stack.enter_context(transaction.atomic(alias, savepoint=False))
        hosts = [x for x in connections.all(initialized_only=True) if x.in_atomic_block]
        guests = {host.alias: _guest_maker(host) for host in hosts}
        own: dict[str, Any] = {
            "_connections": Local(thread_critical=True),
            "create_connection": lambda name: guests.get(name, create)(name),
        }
        with patch.multiple(connections, **own):
            # Raised after the block, since an error here is no reason to roll the test back.
            try:
                yield
                return
            except BaseException as error:
                failure = error
    raise failure


def _guest_maker(host: Any) -> Callable[[str], Any]:
    kind = type("Guest", (_Guest, type(host)), {"host": host, "turn": threading.RLock()})
    return lambda alias: kind(dict(host.settings_dict), alias)


class _Guest:
    """Mixed into the backend's `DatabaseWrapper`."""

    host: Any
    turn: threading.RLock
    vendor: str
    execute_wrappers: list[Any]
    # We then send no BEGIN or COMMIT of our own, and prepare no statement.
    is_shared = True
    agentseek_connected_at = math.inf
    # To log a query, Django has SQLite quote it, out of turn, which wipes another's error code.
    queries_logged = False
    _has_begun = False

    def connect(self) -> None:
        self.connection, self.autocommit = self.host.connection, True
        self.execute_wrappers.insert(0, self._in_turn)

    def close(self) -> None:
        pass

    close_if_unusable_or_obsolete = close

    def create_cursor(self, name: str | None = None) -> Any:
        if self.vendor == "sqlite":
            return self.connection.cursor(factory=_EagerCursor)
        return self.host.create_cursor()

    def _set_autocommit(self, autocommit: bool) -> None:
        if not autocommit:
            self._start_transaction_under_autocommit()

    def _start_transaction_under_autocommit(self) -> None:
        if not self.turn.acquire(timeout=_PATIENCE_SECONDS):
            raise RuntimeError("In a test, transactions take turns, and another one does not end.")
        self._has_begun = True
        self._send(self.host.ops.savepoint_create_sql(_SAVEPOINT))

    def _commit(self) -> None:
        if not self._has_begun:
            return
        self._has_begun = False
        try:
            self._send(self.host.ops.savepoint_commit_sql(_SAVEPOINT))
            if self.vendor == "postgresql":
                self._send(_NO_LIMITS)
        finally:
            self.turn.release()

    def _rollback(self) -> None:
        if self._has_begun:
            self._send(self.host.ops.savepoint_rollback_sql(_SAVEPOINT))
            self._commit()

    def _in_turn(self, execute: Callable[..., Any], *query: Any) -> Any:
        """On Postgres, a lone statement that fails would otherwise spoil the whole test."""
        if self._has_begun:
            return execute(*query)
        self._start_transaction_under_autocommit()
        try:
            return execute(*query)
        except BaseException:
            self._rollback()
            raise
        finally:
            self._commit()

    def _send(self, statement: str) -> None:
        self.connection.cursor().execute(statement)


class _EagerCursor(SQLiteCursorWrapper):
    """SQLite works as its rows are fetched, which would be after the statement's turn."""

    def execute(self, query: str, params: Any = None) -> Any:
        super().execute(query, params)
        self._rows = deque(super().fetchall())
        return self

    def __next__(self) -> Any:
        if not self._rows:
            raise StopIteration
        return self._rows.popleft()

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int | None = 1) -> list[Any]:
        return list(islice(self, size))

    def fetchall(self) -> list[Any]:
        return list(self)

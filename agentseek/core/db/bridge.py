"""The one way from async code to the ORM: a few operating-system threads that own connections."""

import asyncio
import os
import select
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, ParamSpec, TypeVar

from django.db import DatabaseError, Error, InterfaceError, OperationalError, connections
from django.db import transaction as django_transaction

from agentseek.core.options import options

P = ParamSpec("P")
T = TypeVar("T")

# Set inside a run: its graph would rather wait for the database than fail. A request gets a 503.
waits_out_outages: ContextVar[bool] = ContextVar("waits_out_outages", default=False)
RETRY_SECONDS = 0.25
# A frozen process must not hold its row locks for longer than its lease.
IDLE_LIMIT = "SET LOCAL idle_in_transaction_session_timeout = '8s'"

# Connection lost, deadlock, disk or slots full, shut down, idle in a transaction, read-only.
_PASSING_STATES = ("08", "40", "53100", "53300", "57P", "25P03", "25006")
# Reentrant, because a commit hook runs under the lock and may write too.
_sqlite_locks: "defaultdict[str, threading.RLock]" = defaultdict(threading.RLock)


class Bridge:
    """Runs synchronous database work, never on the caller's connection or in its transaction."""

    def __init__(self, alias: str, width: int, name: str = "db") -> None:
        self.alias = alias
        self._width = width
        self._executor = ThreadPoolExecutor(width, thread_name_prefix=f"agentseek-{name}")
        self._local = threading.local()
        self._pid: int | None = None

    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        while True:
            try:
                return await asyncio.wrap_future(self.submit(work, *args, **kwargs))
            except Error as error:
                if not (waits_out_outages.get() and is_passing(error)):
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    def call(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if getattr(self._local, "busy", False):
            return work(*args, **kwargs)
        while True:
            try:
                return self.submit(work, *args, **kwargs).result()
            except Error as error:
                if not (waits_out_outages.get() and is_passing(error)):
                    raise
            time.sleep(RETRY_SECONDS)

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        pid = os.getpid()
        self._pid = self._pid or pid
        if pid != self._pid:
            # Its operating-system threads did not come along, so the work would wait for ever.
            raise RuntimeError("This process was forked after AgentSeek had opened its database.")
        return self._executor.submit(self._guarded, lambda: work(*args, **kwargs))

    def close(self) -> None:
        """Finish the queued work, then close each operating-system thread's connection."""
        everyone = threading.Barrier(self._width)

        def disconnect() -> None:
            everyone.wait()
            connections[self.alias].close()

        for _ in range(self._width):
            self._executor.submit(disconnect)
        self._executor.shutdown()

    def _guarded(self, work: Callable[[], T]) -> T:
        local, connection = self._local, connections[self.alias]
        if connection.vendor == "postgresql" and _was_dropped(connection.connection):
            drop_connection(self.alias)
        local.busy = True
        try:
            return work()
        except Error as error:
            if is_passing(error):
                drop_connection(self.alias)
            raise
        finally:
            local.busy = False
            connection.queries_log.clear()
            # A host project's pool is shared with its views, so we only borrow from it.
            if getattr(connection, "pool", None):
                connection.close()


def _was_dropped(connection: Any) -> bool:
    """An idle connection has something to read only if the server has said goodbye."""
    if connection is None or connection.closed:
        return connection is not None
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


def drop_connection(alias: str) -> None:
    """Make the next query reconnect. SQLite has nothing to lose but an in-memory database."""
    if connections[alias].vendor != "sqlite":
        with suppress(Error):
            connections[alias].close()


def is_passing(error: BaseException) -> bool:
    """Whether the database failed for a reason of its own, so that the same work may yet pass."""
    if not isinstance(error, DatabaseError | InterfaceError):
        return False
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error):
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL)
    if state := getattr(cause, "sqlstate", None):
        return bool(state.startswith(_PASSING_STATES))
    return isinstance(error, OperationalError | InterfaceError)


@contextmanager
def atomic(alias: str | None = None) -> Iterator[None]:
    """A transaction that writes. Inside another one, it is a savepoint."""
    alias = alias or options().database
    connection = connections[alias]
    if connection.in_atomic_block:
        with django_transaction.atomic(alias):
            yield
    elif connection.vendor == "sqlite":
        # SQLite's own waiting sleeps and retries, ten times slower than queueing on a lock.
        with _sqlite_locks[alias], django_transaction.atomic(alias):
            yield
    else:
        with django_transaction.atomic(alias):
            with connection.cursor() as cursor:
                cursor.execute(IDLE_LIMIT)
            yield


def on_commit(work: Callable[[], Any]) -> None:
    """Run it once the project database's current transaction has committed."""
    # Django names a hook that fails by its __qualname__, which a partial lacks.
    django_transaction.on_commit(lambda: work(), options().database, robust=True)


@cache
def bridge() -> Bridge:
    """The bridge to the project's database."""
    return Bridge(options().database, width=6)


async def db(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run synchronous work on the project's database."""
    return await bridge().run(work, *args, **kwargs)

"""The one way from async code to the ORM: a few operating-system threads that own connections."""

import asyncio
import math
import os
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, ParamSpec, TypeVar

from django.db import Error, OperationalError, connections
from django.db import transaction as django_transaction
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from agentseek.core.config.options import options
from agentseek.core.db.dialects import busy_timeout, time_limits
from agentseek.core.db.failures import is_blocked, is_busy, is_hang, is_lock_timeout, is_transient
from agentseek.core.db.lanes import WIDTHS, Lane, Lanes, Moved, before_writing, staying
from agentseek.core.db.wal import LogTrimmer
from agentseek.core.encryption.waiting import KeyNeeds, KeyNotLoaded, loaded, mark_shared_thread
from agentseek.core.lifetime import resource

P = ParamSpec("P")
T = TypeVar("T")

# Set inside a run: its graph would rather wait for the database than fail. A request gets a 503.
waits_out_outages: ContextVar[bool] = ContextVar("waits_out_outages", default=False)
RETRY_SECONDS = 0.25

# How long a transaction keeps one of the bridge's few threads waiting for a lock.
_LOCK_MILLISECONDS = 100
# How the statements start that may wait for a lock. Django itself sends SQLite's BEGIN.
_WRITES = ("INSERT", "UPDATE", "DELETE", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE")

# For each alias: when one of its connections last turned out to hang.
_hung_at: defaultdict[str, float] = defaultdict(lambda: -math.inf)
# `bridge` is set on a bridge's threads, and `lock_limit` while their work can be tried again.
_this_thread = threading.local()
# Reentrant, because a commit hook runs under the lock and may write too.
_sqlite_locks: "defaultdict[str, threading.RLock]" = defaultdict(threading.RLock)


class Bridge:
    """Runs synchronous database work, never on the caller's connection or in its transaction.

    A bridge that serves both reads and writes `has_lanes`: see `lanes`. One bridge of each database
    `trims_log`: see `wal`.
    """

    def __init__(
        self,
        alias: str,
        width: int,
        name: str = "db",
        *,
        has_lanes: bool = False,
        trims_log: bool = False,
    ) -> None:
        self.log_trimmer = LogTrimmer(_sqlite_locks[alias]) if trims_log else None
        self.alias, self._name = alias, name
        self._widths = {Lane.FIRST: width} | (WIDTHS if has_lanes else {})
        self._lanes = Lanes(width) if has_lanes else None
        self._executors = {lane: self._new_executor(lane) for lane in self._widths}
        self._pid: int | None = None

    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run_in(Lane.FIRST, partial(work, *args, **kwargs))

    async def _run_in(self, lane: Lane, call: Callable[[], T]) -> T:
        while True:
            needs = KeyNeeds()
            try:
                result = await asyncio.wrap_future(self._try(lane, partial(needs.run, call)))
                if needs.loads:
                    await loaded(needs.loads)
                return result
            except Moved as moved:
                if (lane := moved.lane) is Lane.DELETIONS:
                    # A deletion may queue for minutes, and goes on if its client stops waiting.
                    return await asyncio.shield(self._run_in(lane, call))
                continue
            except KeyNotLoaded as missing:
                await loaded([missing.loading])
                continue
            except Error as error:
                lane = _lane_to_retry_in(error, lane)
            await asyncio.sleep(RETRY_SECONDS)

    def call(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self in (getattr(_this_thread, "bridge", None), getattr(_this_thread, "inline", None)):
            return work(*args, **kwargs)
        lane = Lane.FIRST
        while True:
            needs, call = KeyNeeds(), partial(work, *args, **kwargs)
            try:
                return self._try(lane, partial(needs.run, call)).result()
            except Moved as moved:
                lane = moved.lane
                continue
            except KeyNotLoaded as missing:
                missing.loading.result()
                continue
            except Error as error:
                lane = _lane_to_retry_in(error, lane)
            time.sleep(RETRY_SECONDS)

    @contextmanager
    def inline(self) -> Iterator[None]:
        """Let the block's `call`s run on its own connection, and so in its transaction."""
        _this_thread.inline = self
        try:
            yield
        finally:
            _this_thread.inline = None

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Queue a write, which is tried only once."""
        return self._submit(Lane.WRITES, lambda: work(*args, **kwargs))

    def close(self) -> None:
        """Finish the queued work, then close the connections. Later work opens new ones."""
        if self._pid is None:
            return

        def disconnect(everyone: threading.Barrier) -> None:
            everyone.wait()
            connections[self.alias].close()

        for lane, width in self._widths.items():
            closing, self._executors[lane] = self._executors[lane], self._new_executor(lane)
            for everyone in [threading.Barrier(width)] * width:
                closing.submit(disconnect, everyone)
            closing.shutdown()
        if self.log_trimmer:
            self.log_trimmer.close()

    def _new_executor(self, lane: Lane) -> ThreadPoolExecutor:
        suffix = f"-{lane.name.lower()}" if lane else ""
        return ThreadPoolExecutor(self._widths[lane], f"agentseek-{self._name}{suffix}")

    def _submit(self, lane: Lane, work: Callable[[], T]) -> Future[T]:
        pid = os.getpid()
        self._pid = self._pid or pid
        if pid != self._pid:
            # The bridge's operating-system threads did not come along, so the work would hang.
            raise RuntimeError("This process was forked after AgentSeek had opened its database.")
        return self._executors[lane if self._lanes else Lane.FIRST].submit(self._guarded, work)

    def _try(self, lane: Lane, work: Callable[[], T]) -> Future[T]:
        submitted_at = time.monotonic()

        def unless_hanging() -> T:
            # Or the work that has queued up behind a hang would each wait as long again.
            if submitted_at < _hung_at[self.alias]:
                raise OperationalError("The database does not answer.")
            _this_thread.lock_limit = _LOCK_MILLISECONDS
            try:
                return self._lanes.run(lane, work) if self._lanes else work()
            finally:
                _this_thread.lock_limit = None

        future = self._submit(lane, unless_hanging)
        # SQLite's writes all want one lock. On Postgres, one may pass those that want another.
        if self._lanes and lane is Lane.WRITES and connections[self.alias].vendor == "sqlite":
            self._lanes.line_up(future)
        return future

    def _guarded(self, work: Callable[[], T]) -> T:
        connection = connections[self.alias]
        if getattr(_this_thread, "bridge", None) is None:
            _this_thread.bridge = self
            mark_shared_thread()
            _give_own_settings(connection)
        if connection.vendor == "postgresql" and _is_stale(connection):
            drop_connection(self.alias)
        try:
            return work()
        except Error as error:
            recover_from(error, self.alias)
            raise
        finally:
            connection.queries_log.clear()
            # A host project's pool is shared with its views, so we only borrow from it.
            if getattr(connection, "pool", None):
                connection.close()


def is_on_a_bridge() -> bool:
    """Whether this operating-system thread, and so its connection, belongs to a bridge."""
    return hasattr(_this_thread, "bridge")


def _lane_to_retry_in(error: Error, lane: Lane) -> Lane:
    """Raises the error unless the work is worth trying again."""
    if is_lock_timeout(error):
        return max(lane, Lane.WRITES)
    if waits_out_outages.get() and is_transient(error):
        return lane
    raise error


def _write_in_turn(execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
    """Has a write outside `atomic`, such as a lone `update()`, queue as one inside it does."""
    connection = rest[-1]["connection"]
    if connection.in_atomic_block or not str(sql).startswith(_WRITES):
        return execute(sql, *rest)
    before_writing()
    with _sqlite_locks[connection.alias] if connection.vendor == "sqlite" else nullcontext():
        return execute(sql, *rest)


def _give_own_settings(connection: Any) -> None:
    """A name by which `silence` finds the connection, and a timeout even if the host has none."""
    given = connection.settings_dict["OPTIONS"]
    if connection.vendor == "postgresql" and not given.get("pool"):
        name = f"{given.get('application_name', 'agentseek')[:50]} {secrets.token_hex(4)}"
        own = {"connect_timeout": 3, **given, "application_name": name}
        connection.settings_dict = connection.settings_dict | {"OPTIONS": own}


@receiver(connection_created)
def _watch_connection(connection: Any, **_: Any) -> None:
    """Watches only a bridge's connections. The project's and a migration's are left alone."""
    if not is_on_a_bridge():
        return
    if _write_in_turn not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _write_in_turn)
    if connection.vendor == "postgresql":
        # Imported here, so that a server on SQLite does not load psycopg.
        from agentseek.core.compat.psycopg import watch_for_silence
        from agentseek.core.db.silence import SilenceCheck

        connection.agentseek_connected_at = time.monotonic()
        check = SilenceCheck(connection.connection, connection.get_connection_params())
        # A pool may lend the same connection to one of the project's views next.
        watch_for_silence(connection.connection, lambda x: is_on_a_bridge() and check(x))
    elif (own := _this_thread.bridge).log_trimmer and connection.alias == own.alias:
        own.log_trimmer.watch(connection.connection)


def _is_stale(connection: Any) -> bool:
    if connection.connection is None or connection.connection.closed:
        return connection.connection is not None
    # What has silenced one connection, such as a proxy, has probably silenced them all.
    if connection.agentseek_connected_at < _hung_at[connection.alias]:
        return True
    from agentseek.core.db.silence import has_input

    # An idle connection has something to read only if the server has said goodbye.
    return has_input(connection.connection.fileno())


def recover_from(error: BaseException, alias: str) -> None:
    """On the thread that met the error: make sure that its next query gets a sound connection."""
    if is_hang(error):
        _hung_at[alias] = time.monotonic()
    if is_transient(error) and not is_blocked(error):
        drop_connection(alias)


def drop_connection(alias: str) -> None:
    """Make the next query reconnect. SQLite has nothing to lose but an in-memory database."""
    if connections[alias].vendor != "sqlite":
        with suppress(Error):
            connections[alias].close()


@contextmanager
def atomic(alias: str | None = None) -> Iterator[None]:
    """A transaction that writes. Inside another transaction, it is a savepoint."""
    alias = alias or options().database
    connection = connections[alias]
    is_outermost, is_sqlite = not connection.in_atomic_block, connection.vendor == "sqlite"
    before_writing()
    # SQLite's own waiting sleeps and retries, ten times slower than queueing on a lock.
    turn = _sqlite_locks[alias] if is_outermost and is_sqlite else nullcontext()
    with turn, django_transaction.atomic(alias):
        if is_outermost and not is_sqlite:
            with connection.cursor() as cursor:
                cursor.execute(";".join(time_limits(getattr(_this_thread, "lock_limit", None))))
        yield


@contextmanager
def atomic_unless_busy(seconds: float) -> Iterator[bool]:
    """For a write that a read makes in passing, and that skips locked rows.

    It gives False, and no transaction, if SQLite's lock stays taken for so long.
    """
    connection = connections[alias := options().database]
    with staying(), ExitStack() as stack:
        try:
            if connection.vendor == "sqlite" and not connection.in_atomic_block:
                if not _sqlite_locks[alias].acquire(timeout=seconds):
                    raise TimeoutError
                stack.callback(_sqlite_locks[alias].release)
                stack.enter_context(busy_timeout(connection, seconds))
            stack.enter_context(atomic(alias))
            has_begun = True
        except (TimeoutError, OperationalError) as error:
            if isinstance(error, OperationalError) and not is_busy(error):
                raise
            has_begun = False
        yield has_begun


def on_commit(work: Callable[[], Any]) -> None:
    """Run the work once the project database's current transaction has committed."""
    # Django names a hook that fails by its __qualname__, which a partial lacks.
    django_transaction.on_commit(lambda: work(), options().database, robust=True)


@resource
def bridge() -> Bridge:
    """The bridge to the project's database."""
    return Bridge(options().database, width=6, has_lanes=True, trims_log=True)


async def db(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run synchronous work on the project's database."""
    return await bridge().run(work, *args, **kwargs)

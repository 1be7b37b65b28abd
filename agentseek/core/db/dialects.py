"""The few statements that are particular to Postgres or to SQLite, and that the ORM cannot say."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django.db import OperationalError, connections


def time_limits(lock_milliseconds: int | None, upload_seconds: float = 0) -> list[str]:
    """For the start of a Postgres transaction.

    A frozen process must not hold its row locks for longer than its lease. Postgres also counts
    the time in which a statement is arriving as idle, so a large one needs more.
    """
    idle = f"SET LOCAL idle_in_transaction_session_timeout = '{8 + upload_seconds:.0f}s'"
    lock = [f"SET LOCAL lock_timeout = {lock_milliseconds:d}"] if lock_milliseconds else []
    return [idle, *lock]


def allow_idle_time(connection: Any, extra_seconds: float) -> None:
    """On Postgres, for the rest of the transaction: this much more than the usual limit."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(";".join(time_limits(None, extra_seconds)))


def try_advisory_lock(connection: Any, key: int) -> bool:
    """On Postgres, until the transaction ends."""
    return bool(_value(connection, "SELECT pg_try_advisory_xact_lock(%s)", key))


def erase_old_pages(alias: str) -> None:
    """After deleting, and outside a transaction: empty SQLite's log, which holds the old pages."""
    connection = connections[alias]
    if connection.vendor != "sqlite":
        return
    # Writers wait while this does, so a long read elsewhere must not hold it up.
    with busy_timeout(connection, 0.25), suppress(OperationalError):
        _value(connection, "PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def busy_timeout(connection: Any, seconds: float) -> Iterator[None]:
    """For the block: how long this SQLite connection waits for another's lock."""
    usual = _value(connection, "PRAGMA busy_timeout")
    _value(connection, f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
    try:
        yield
    finally:
        _value(connection, f"PRAGMA busy_timeout = {usual:d}")


@contextmanager
def snapshot(alias: str) -> Iterator[bool]:
    """The block's queries see the database as of one moment, and take no lock.

    It gives False inside a transaction, where they also see what may yet be rolled back.
    """
    connection = connections[alias]
    if connection.in_atomic_block or getattr(connection, "is_shared", False):
        yield False
        return
    # Django's `atomic` would take SQLite's write lock.
    mode = "DEFERRED" if connection.vendor == "sqlite" else "ISOLATION LEVEL REPEATABLE READ"
    with connection.cursor() as cursor:
        cursor.execute(f"BEGIN {mode}")
    try:
        yield True
    finally:
        connection.rollback()


def bytes_on_disk(alias: str, tables: Sequence[str]) -> int:
    """The size of these tables and their indexes. SQLite knows only that of its whole file."""
    connection = connections[alias]
    if connection.vendor == "sqlite":
        pages = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
        return _value(connection, pages)
    total = "SELECT sum(pg_total_relation_size(name)) FROM unnest(%s::text[]) AS name"
    return _value(connection, total, list(tables))


def _value(connection: Any, statement: str, *parameters: Any) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchone()[0]

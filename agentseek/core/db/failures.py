"""Telling the database's errors apart: those that pass, and those that the work itself causes."""

import sqlite3

from django.db import DatabaseError, InterfaceError, OperationalError

# This work has to wait, and other work need not: a lock is held, the statement was cancelled or
# timed out, or there was no memory for it.
_BLOCKED_STATES = ("55P03", "55006", "57014", "25P04", "53200")
# The connection is lost, a deadlock, resources have run out, a shutdown, idle in a transaction,
# read-only after a failover, an I/O error, a snapshot that is too old.
_TRANSIENT_STATES = (*_BLOCKED_STATES, "08", "40", "53", "57P", "25P03", "25006", "58030", "72000")
_TRANSIENT_CODES = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_PROTOCOL),
    *(sqlite3.SQLITE_SCHEMA, sqlite3.SQLITE_CANTOPEN),
)


def is_transient(error: BaseException) -> bool:
    """Whether the database failed for a reason of its own, so that the same work may yet pass."""
    if not isinstance(error, DatabaseError | InterfaceError):
        return False
    if isinstance(error.__cause__, sqlite3.Error):
        return _code(error) in _TRANSIENT_CODES
    if state := _state(error):
        return state.startswith(_TRANSIENT_STATES)
    return isinstance(error, OperationalError | InterfaceError)


def is_blocked(error: BaseException) -> bool:
    return _state(error) in _BLOCKED_STATES


def is_lock_timeout(error: BaseException) -> bool:
    return _state(error) == "55P03"


def is_busy(error: BaseException) -> bool:
    """Whether another connection has SQLite's lock."""
    return _code(error) == sqlite3.SQLITE_BUSY


def is_hang(error: BaseException) -> bool:
    """Whether the work took seconds to fail, because Postgres did not answer."""
    return type(error.__cause__).__name__ in ("ConnectionSilent", "ConnectionTimeout")


def _state(error: BaseException) -> str:
    return getattr(error.__cause__, "sqlstate", None) or ""


def _code(error: BaseException) -> int:
    return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF

"""Shrinking SQLite's write-ahead log, which grows for as long as any read lasts.

SQLite's own `journal_size_limit` acts only at a later write, and only on a connection that has it
set. An idle saver makes no such write, and a host project's connections have no such limit.
"""

import os
import sqlite3
import threading
import time
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import Any

# Four times the size at which SQLite starts the log over.
_LARGE_BYTES = 16 * 1024 * 1024
_LOOK_SECONDS = 1
# Writers wait while the log is being cut, so it must not wait long for readers.
_PATIENCE_SECONDS = 0.25

_watched: set[str] = set()
_watched_lock = threading.Lock()
# A fork has none of its parent's operating-system threads.
os.register_at_fork(after_in_child=_watched.clear)


def keep_log_small(connection: sqlite3.Connection, turn: AbstractContextManager[Any]) -> None:
    """Until the database's last connection closes. `turn` is what this process's writes hold."""
    (_, _, file), *_ = connection.execute("PRAGMA database_list").fetchall()
    if connection.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
        return
    with _watched_lock:
        if file not in _watched:
            _watched.add(file)
            threading.Thread(None, _watch, "agentseek-wal", (file, turn), daemon=True).start()


def _watch(file: str, turn: AbstractContextManager[Any]) -> None:
    address, earlier_pages = f"{Path(file).as_uri()}?mode=rw", -1
    while (size := _next_size(file)) is not None:
        if size <= _LARGE_BYTES:
            earlier_pages = -1
            continue
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(address, _PATIENCE_SECONDS, uri=True)) as own,
        ):
            # This copies pages to the database, as far as the oldest read allows, and stops no one.
            is_busy, pages, copied = own.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            # On a busy database some read is always going on, but none from the last look.
            if not is_busy and (copied == pages or 0 <= earlier_pages <= copied):
                with turn:
                    own.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            earlier_pages = pages


def _next_size(file: str) -> int | None:
    """The log's size in a moment. None ends the watch: SQLite has removed the log."""
    time.sleep(_LOOK_SECONDS)
    with _watched_lock:
        try:
            return Path(f"{file}-wal").stat().st_size
        except OSError:
            _watched.remove(file)
            return None

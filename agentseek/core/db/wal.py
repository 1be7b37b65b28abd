"""Shrinking SQLite's write-ahead log, which grows for as long as any read lasts.

SQLite's own `journal_size_limit` acts only at a later write, and only on a connection that has it
set. An idle saver makes no such write, and a host project's connections have no such limit.
"""

import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

# Four times the size at which SQLite starts the log over.
_LARGE_BYTES = 16 * 1024 * 1024
_LOOK_SECONDS = 1
# Writers wait while the log is being cut, so it must not wait long for readers.
_PATIENCE_SECONDS = 0.25


class LogTrimmer:
    """`turn` is the lock that this process's writes to the database hold."""

    def __init__(self, turn: "threading.RLock") -> None:
        self._turn, self._starting = turn, threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopped = threading.Event()

    def watch(self, connection: sqlite3.Connection) -> None:
        """Watch this connection's database, if it has such a log."""
        (_, _, file), *_ = connection.execute("PRAGMA database_list").fetchall()
        if connection.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            return
        with self._starting:
            if not (self._thread and self._thread.is_alive()):
                self._stopped.clear()
                self._thread = threading.Thread(
                    target=self._keep_looking, name="agentseek-wal", args=[file], daemon=True
                )
                self._thread.start()

    def close(self) -> None:
        with self._starting:
            self._stopped.set()
            if self._thread:
                self._thread.join()

    def _keep_looking(self, file: str) -> None:
        pages = None
        # SQLite removes the log with its last connection, also that of a saver that nobody closed.
        with suppress(FileNotFoundError):
            while not self._stopped.wait(_LOOK_SECONDS):
                is_large = Path(f"{file}-wal").stat().st_size > _LARGE_BYTES
                pages = self._cut(file, pages) if is_large else None

    def _cut(self, file: str, earlier_pages: int | None) -> int | None:
        """Unless a long read is going on. Returns how many pages the log had, for the next look."""
        address, pages = f"{Path(file).as_uri()}?mode=rw", None
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(address, _PATIENCE_SECONDS, uri=True)) as own,
        ):
            # This copies pages to the database, as far as the oldest read allows, and stops no one.
            is_busy, pages, copied = own.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if is_busy:
                return None
            # On a busy database some read is always going on, but none since the last look.
            if copied >= min(pages, earlier_pages or pages) and self._turn.acquire(timeout=1):
                try:
                    own.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    self._turn.release()
        return pages

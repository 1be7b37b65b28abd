"""Telling this process's readers, and other processes, what has just been committed.

A notice only makes things sooner. Whoever misses one finds the same news in the database.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple
from uuid import UUID

from agentseek.core.db.writer import group_by
from runs.streaming.frames import Batch

# A reader that falls further behind than this goes back to the log instead.
_BACKLOG_BYTES = 1024 * 1024
_NOTICE_BYTES = 300


class Notice(NamedTuple):
    """With no batch and no result, it means "look at the database"."""

    thread_id: UUID
    run_id: UUID | None = None
    batch: Batch | None = None
    has_ended: bool = False
    # The packed JSON that `wait` answers with.
    result: bytes | None = None

    @property
    def size(self) -> int:
        return _NOTICE_BYTES + len(self.batch.data if self.batch else b"") + len(self.result or b"")


class Watch:
    """One reader's queue of notices about a thread, or about one of its runs."""

    # What the reader has seen. The safety poll wakes it if the database is further on.
    seq: int | None = None
    next_id: int | None = None
    revision: int | None = None

    def __init__(self, thread_id: UUID, run_id: UUID | None = None) -> None:
        self.thread_id, self.run_id = thread_id, run_id
        self.loop = asyncio.get_running_loop()
        self._notices: deque[Notice] = deque()
        self._bytes = 0
        self._arrived = asyncio.Event()
        hub.add(self)

    def close(self) -> None:
        hub.discard(self)

    def deliver(self, notice: Notice) -> None:
        if self._bytes > _BACKLOG_BYTES:
            self._notices.clear()
            self._bytes, notice = 0, Notice(self.thread_id)
        self._notices.append(notice)
        self._bytes += notice.size
        self._arrived.set()

    def nudge(self) -> None:
        """Make the reader look at the database, unless it has news still to read."""
        if not self._notices:
            self.deliver(Notice(self.thread_id))

    async def next(self) -> Notice:
        while not self._notices:
            self._arrived.clear()
            await self._arrived.wait()
        self._bytes -= self._notices[0].size
        return self._notices.popleft()


class Hub:
    """Any operating-system thread may publish."""

    def __init__(self) -> None:
        self._watches: dict[UUID, tuple[Watch, ...]] = {}
        self._lock = threading.Lock()
        # Set by the relay, in a cluster.
        self.on_publish: Callable[[Sequence[Notice]], None] | None = None
        self.on_alert: Callable[[Sequence[UUID]], None] | None = None
        self.on_watch: Callable[[], None] | None = None
        # Set by the executor, if this process has one.
        self.check_runs: Callable[[Sequence[UUID]], None] | None = None

    def add(self, watch: Watch) -> None:
        with self._lock:
            self._watches[watch.thread_id] = (*self._watches.get(watch.thread_id, ()), watch)
        if self.on_watch:
            self.on_watch()

    def discard(self, watch: Watch) -> None:
        with self._lock:
            if rest := tuple(x for x in self._watches.get(watch.thread_id, ()) if x is not watch):
                self._watches[watch.thread_id] = rest
            else:
                self._watches.pop(watch.thread_id, None)

    def watches(self) -> list[Watch]:
        with self._lock:
            return [watch for some in self._watches.values() for watch in some]

    def publish(self, notices: Sequence[Notice]) -> None:
        self.deliver(notices)
        if self.on_publish and notices:
            self.on_publish(notices)

    def alert(self, run_ids: Sequence[UUID]) -> None:
        """Have the workers that hold these runs check them: they were cancelled or deleted."""
        for listener in (self.check_runs, self.on_alert):
            if listener and run_ids:
                listener(run_ids)

    def deliver(self, notices: Iterable[Notice]) -> None:
        """To this process's readers alone."""
        pairs = [
            (watch, notice)
            for notice in notices
            for watch in self._watches.get(notice.thread_id, ())
            if watch.run_id is None or notice.run_id in (None, watch.run_id)
        ]
        for loop, some in group_by(pairs, lambda pair: pair[0].loop).items():
            if not loop.is_closed():
                loop.call_soon_threadsafe(_deliver_each, some)


def _deliver_each(pairs: list[tuple[Watch, Notice]]) -> None:
    for watch, notice in pairs:
        watch.deliver(notice)


hub = Hub()

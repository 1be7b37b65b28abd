"""Notifications of what has just been committed, for the rest of this process.

A notification only makes things sooner. Whoever misses one finds the same news in the database.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple
from uuid import UUID

from agentseek.core.db.writer import group_by
from agentseek.core.lifetime import per_runtime
from runs.streaming.frames import Batch

# A reader that falls further behind than this goes back to the log instead.
_BACKLOG_BYTES = 1024 * 1024
_NOTIFICATION_BYTES = 300


class Topic(Enum):
    """What the parts of a process tell each other. The comment says what a subscriber is given."""

    # The notifications that this process has published.
    PUBLISHED = auto()
    # The ids of runs that can be claimed. A cluster uses Celery for this instead.
    RUNS_READY = auto()
    # The ids of runs that were cancelled or deleted. The worker that holds one must stop it.
    RUNS_STOPPED = auto()
    # Nothing.
    WEBHOOK_DUE = auto()
    PROJECT_WEBHOOK_DUE = auto()
    SIGNAL_DUE = auto()
    # The times at which waits are due.
    WAIT_ARMED = auto()
    # The id of the listener's thread.
    LISTENER_ADDED = auto()


Subscriber = Callable[[Sequence[Any]], object]


class Notification(NamedTuple):
    """With no batch and no result, it means "look at the database"."""

    thread_id: UUID
    run_id: UUID | None = None
    batch: Batch | None = None
    has_ended: bool = False
    # The packed JSON that `wait` answers with.
    result: bytes | None = None

    @property
    def size(self) -> int:
        events = self.batch.data if self.batch else b""
        return _NOTIFICATION_BYTES + len(events) + len(self.result or b"")


class Listener:
    """One reader's queue of notifications about a thread, or about one of its runs."""

    # What the reader has seen. The safety poll wakes it if the database is further on.
    seq: int | None = None
    next_id: int | None = None
    revision: int | None = None
    # Whether events have arrived since the last poll, which shows that they are getting through.
    has_heard = False

    def __init__(self, thread_id: UUID, run_id: UUID | None = None) -> None:
        self.thread_id, self.run_id = thread_id, run_id
        self.loop = asyncio.get_running_loop()
        self._notifications: deque[Notification] = deque()
        self._bytes = 0
        self._arrived = asyncio.Event()
        hub().add(self)

    def close(self) -> None:
        hub().discard(self)

    def deliver(self, notification: Notification) -> None:
        if self._bytes > _BACKLOG_BYTES:
            self._notifications.clear()
            self._bytes, notification = 0, Notification(self.thread_id)
        self.has_heard |= notification.batch is not None
        self._notifications.append(notification)
        self._bytes += notification.size
        self._arrived.set()

    def wake(self) -> None:
        """Make the reader look at the database, unless it has news still to read."""
        if not self._notifications:
            self.deliver(Notification(self.thread_id))

    async def next(self) -> Notification:
        while not self._notifications:
            self._arrived.clear()
            await self._arrived.wait()
        self._bytes -= self._notifications[0].size
        return self._notifications.popleft()


class Hub:
    """Any operating-system thread may publish."""

    def __init__(self) -> None:
        self._listeners: dict[UUID, tuple[Listener, ...]] = {}
        self._lock = threading.Lock()
        self._subscribers: dict[Topic, tuple[Subscriber, ...]] = dict.fromkeys(Topic, ())

    @contextmanager
    def subscribed(self, topic: Topic, subscriber: Subscriber) -> Iterator[None]:
        """The subscriber is called on the sender's operating-system thread, and must be quick."""
        self._subscribers[topic] += (subscriber,)
        try:
            yield
        finally:
            self._subscribers[topic] = tuple(x for x in self._subscribers[topic] if x != subscriber)

    def emit(self, topic: Topic, items: Sequence[Any] = (), skip: Subscriber | None = None) -> None:
        for subscriber in self._subscribers[topic]:
            if subscriber != skip:
                subscriber(items)

    def add(self, listener: Listener) -> None:
        with self._lock:
            others = self._listeners.get(listener.thread_id, ())
            self._listeners[listener.thread_id] = (*others, listener)
        self.emit(Topic.LISTENER_ADDED, [listener.thread_id])

    def discard(self, listener: Listener) -> None:
        with self._lock:
            known = self._listeners.get(listener.thread_id, ())
            if rest := tuple(x for x in known if x is not listener):
                self._listeners[listener.thread_id] = rest
            else:
                self._listeners.pop(listener.thread_id, None)

    def listeners(self) -> list[Listener]:
        with self._lock:
            return [listener for some in self._listeners.values() for listener in some]

    def publish(self, notifications: Sequence[Notification]) -> None:
        self.deliver(notifications)
        self.emit(Topic.PUBLISHED, notifications)

    def deliver(self, notifications: Iterable[Notification]) -> None:
        """To this process's readers alone."""
        pairs = [
            (listener, notification)
            for notification in notifications
            for listener in self._listeners.get(notification.thread_id, ())
            if listener.run_id is None or notification.run_id in (None, listener.run_id)
        ]
        for loop, some in group_by(pairs, lambda pair: pair[0].loop).items():
            if not loop.is_closed():
                loop.call_soon_threadsafe(_deliver_each, some)


def _deliver_each(pairs: list[tuple[Listener, Notification]]) -> None:
    for listener, notification in pairs:
        listener.deliver(notification)


@per_runtime
def hub() -> Hub:
    return Hub()

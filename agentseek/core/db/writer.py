"""The ordered writer: whatever has queued up, for every run, commits in one transaction.

On Postgres, an owner that would hold the others up is set aside. Its operations then go on, in
order, on another connection, until it has none left. That happens to an owner that waits for a lock
or writes something large.
"""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, ClassVar, Generic, Self, TypeVar

from django.db import DatabaseError, Error, connections

from agentseek.core.config.options import options
from agentseek.core.db.batching import BatchTimer
from agentseek.core.db.bridge import RETRY_SECONDS, Bridge, recover_from
from agentseek.core.db.dialects import time_limits
from agentseek.core.db.failures import is_blocked, is_hang, is_transient
from agentseek.core.db.pipeline import pipelined
from agentseek.core.lifetime import resource

logger = logging.getLogger("agentseek.writer")

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")

_LARGE_BYTES, _BATCH_BYTES = 512 * 1024, 2 * 1024 * 1024
# How long the shared batch waits for a lock, and how long an owner that was set aside.
_SHARED_LOCK_MILLISECONDS, _ASIDE_LOCK_MILLISECONDS = 50, 200
_SLOWEST_BYTES_A_SECOND = 100_000


class FenceLost(Exception):
    """The right to write has passed to someone else."""


class Fence:
    """The right to write, checked inside the transaction of each operation that carries it.

    Once one of a fence's operations has failed, so do all the later ones: they may depend on it.
    """

    waits_out_outages: ClassVar[bool] = False
    error: BaseException | None = None

    @classmethod
    def still_held(cls, fences: list[Self]) -> Collection[Self]:
        """The fences that hold, locked so that they go on holding until the commit."""
        raise NotImplementedError

    @classmethod
    def assert_held(cls, fences: list[Self]) -> bool:
        """Lock all the fences, or else make the transaction fail, without waiting to hear which.

        That spares a round trip. False means that it cannot be done, so `still_held` is asked.
        """
        return False

    def fail(self, error: BaseException) -> None:
        """Called once, on the writer's operating-system thread."""
        self.error = error


class Operation(Generic[R]):
    """Something to write, with a result of type R.

    The operations of one class in a batch are applied together. A batch is applied again if its
    connection is lost, perhaps after it did commit.
    """

    # How long the operation may wait for others to share its commit, if nobody waits for it.
    linger: float = 0.03
    # Whether the operation's sender may be back at once with more, as a graph is after a step.
    is_step: ClassVar[bool] = False
    # About how many bytes the operation sends to the database.
    size = 0
    fence: Fence | None = None
    result: R = None  # type: ignore[assignment]
    error: BaseException | None = None
    waiter: "asyncio.Future[Any] | Future[Any] | None" = None

    def behind(self, fence: Fence) -> Self:
        self.fence = fence
        return self

    @property
    def owner(self) -> Hashable:
        """The operations of one owner commit in the order in which they were queued."""
        return self.fence or self

    @property
    def waits_out_outages(self) -> bool:
        return self.fence is not None and self.fence.waits_out_outages

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        """Write the batch, in its order. The base class writes nothing, and so is a flush."""

    @classmethod
    def committed(cls, batch: list[Self]) -> None:
        """Called after the commit, on the writer's operating-system thread."""


class Writer:
    """Commits operations on one operating-system thread of the bridge that it is given."""

    # The order of the classes in a transaction, from `runs.storage.order`. Any other goes first.
    order: ClassVar[Sequence[type[Operation]]] = ()

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self._queue: list[Operation] = []
        self._changed = threading.Condition(threading.Lock())
        self._is_scheduled = False
        self._timer = BatchTimer()
        # SQLite has one writer at a time, so nothing can pass anything there.
        self._can_set_aside = connections[bridge.alias].vendor == "postgresql"
        self._aside: dict[Hashable, list[Operation]] = {}
        # One large upload at a time leaves room on the link for the small ones.
        self._large = Bridge(bridge.alias, width=1, name="writer-large")
        self._blocked = Bridge(bridge.alias, width=2, name="writer-blocked")

    def post(self, operation: Operation) -> None:
        """Queue the operation and return. Only its fence hears of a failure."""
        with self._changed:
            if self._aside and operation.owner in self._aside:
                self._aside[operation.owner].append(operation)
                return
            self._queue.append(operation)
            due = self._timer.due
            self._timer.add(operation.waiter is not None, time.monotonic() + operation.linger)
            if not self._is_scheduled:
                self.bridge.submit(self._write_batch)
                self._is_scheduled = True
            elif self._timer.due < due:
                self._changed.notify()

    def write(self, operation: Operation[R]) -> "asyncio.Future[R]":
        """Queue the operation now. Its result comes once it and all before it are committed."""
        operation.waiter = future = asyncio.get_running_loop().create_future()
        self.post(operation)
        return future

    def write_sync(self, operation: Operation[R]) -> R:
        future: Future[R] = Future()
        operation.waiter = future
        self.post(operation)
        return future.result()

    def close(self) -> None:
        """Commit what is queued, and close the connections."""
        if self._is_scheduled:
            # The operations that fail with this flush tell their own senders.
            with suppress(Error):
                self.write_sync(Operation())
        for each in (self._large, self._blocked, self.bridge):
            each.close()

    def _write_batch(self) -> None:
        with self._changed:
            while (seconds := self._timer.due - time.monotonic()) > 0:
                self._changed.wait(seconds)
            for large in [x for x in self._queue if x.size > _LARGE_BYTES and self._can_set_aside]:
                self._set_aside(large.owner, [])
            batch, self._queue = _split(self._queue)
            self._timer.begin()
            if self._queue:
                self._timer.add(is_awaited=False, latest=0)
        blocked: list[Operation] = []
        try:
            blocked = self._commit(batch, _SHARED_LOCK_MILLISECONDS)
        finally:
            done = [operation for operation in batch if operation not in blocked]
            returning = sum(x.waiter is not None and x.is_step for x in done)
            with self._changed:
                for owner, operations in group_by(blocked, lambda x: x.owner).items():
                    self._set_aside(owner, operations)
                self._timer.end(time.monotonic(), returning)
                self._is_scheduled = bool(self._queue)
                if self._is_scheduled:
                    self.bridge.submit(self._write_batch)
            _release(done)

    def _set_aside(self, owner: Hashable, taken: list[Operation]) -> None:
        """With `_changed` held. `taken` are the owner's operations that have left the queue."""
        if owner not in self._aside:
            self._aside[owner] = taken + [x for x in self._queue if x.owner == owner]
            self._queue = [x for x in self._queue if x.owner != owner]
            self._schedule_aside(owner)

    def _schedule_aside(self, owner: Hashable) -> None:
        """At the back of the line, so that all that were set aside take turns."""
        is_large = sum(x.size for x in _split(self._aside[owner])[0]) > _LARGE_BYTES
        (self._large if is_large else self._blocked).submit(self._write_aside, owner)

    def _write_aside(self, owner: Hashable) -> None:
        with self._changed:
            batch, self._aside[owner] = _split(self._aside[owner])
        blocked: list[Operation] = []
        try:
            blocked = self._commit(batch, _ASIDE_LOCK_MILLISECONDS)
        finally:
            with self._changed:
                self._aside[owner][:0] = blocked
                if self._aside[owner]:
                    self._schedule_aside(owner)
                else:
                    del self._aside[owner]
            _release([operation for operation in batch if operation not in blocked])

    def _commit(self, batch: list[Operation], lock_milliseconds: int) -> list[Operation]:
        """Returns the operations that are blocked. All others have committed or failed."""
        tries, is_optimistic = 0, True
        while batch:
            upload_seconds = sum(x.size for x in batch) / _SLOWEST_BYTES_A_SECOND
            limits = time_limits(lock_milliseconds, upload_seconds * min(tries + 1, 10))
            try:
                kinds = self._transact(batch, is_optimistic, limits)
            except Exception as error:
                if is_blocked(error):
                    return self._find_blocked(batch, lock_milliseconds)
                if not is_transient(error):
                    if is_optimistic and isinstance(error, DatabaseError):
                        # Perhaps a fence has changed, or a blob is gone. The next try asks.
                        is_optimistic = False
                        continue
                    return self._find_refused(batch, error, lock_milliseconds)
                if not tries:
                    logger.warning("The database refused a commit; retrying: %s", error)
                recover_from(error, self.bridge.alias)
                refused = [operation for operation in batch if not operation.waits_out_outages]
                if tries or is_hang(error):
                    refused += self._take_requests()
                _fail(refused, error)
                _release(refused)
                if batch := [operation for operation in batch if operation.error is None]:
                    time.sleep(RETRY_SECONDS)
                tries += 1
            else:
                for kind, operations in kinds:
                    try:
                        kind.committed(operations)
                    except Exception:
                        logger.exception("Announcing a commit failed")
                break
        return []

    def _take_requests(self) -> list[Operation]:
        """In an outage, a request must not queue behind the runs that wait for its end."""
        with self._changed:
            kinds = group_by(self._queue, lambda operation: operation.waits_out_outages)
            self._queue = kinds.get(True, [])
        return kinds.get(False, [])

    def _transact(
        self, batch: list[Operation], is_optimistic: bool, limits: list[str]
    ) -> list[tuple[type[Operation], list[Operation]]]:
        fences = {x.fence for x in batch if x.fence is not None and x.fence.error is None}
        with pipelined(self.bridge.alias, limits, may_expect=is_optimistic):
            for fence_kind, some in group_by(fences, lambda fence: fence.__class__).items():
                if is_optimistic and fence_kind.assert_held(some):
                    continue
                for lost in set(some).difference(fence_kind.still_held(some)):
                    lost.fail(FenceLost())
            for operation in batch:
                if operation.fence is not None and operation.error is None:
                    operation.error = operation.fence.error
            allowed = group_by((x for x in batch if x.error is None), lambda x: x.__class__)
            place = {kind: number for number, kind in enumerate(self.order)}
            kinds = sorted(allowed.items(), key=lambda item: place.get(item[0], -1))
            for kind, operations in kinds:
                kind.apply(self.bridge.alias, operations)
        return kinds

    def _find_blocked(self, batch: list[Operation], lock_milliseconds: int) -> list[Operation]:
        """Commit the owners half by half, until only those are left that have to wait."""
        owners = list(group_by(batch, lambda operation: operation.owner).values())
        if len(owners) == 1:
            return batch
        halves = owners[: len(owners) // 2], owners[len(owners) // 2 :]
        parts = [[operation for some in half for operation in some] for half in halves]
        return [x for part in parts for x in self._commit(part, lock_milliseconds)]

    def _find_refused(
        self, batch: list[Operation], error: Exception, lock_milliseconds: int
    ) -> list[Operation]:
        """One refused row aborts the whole transaction. Find whose it is, and spare the others."""
        parts = group_by(batch, lambda operation: operation.fence or operation).values()
        if len(parts) == 1:
            _fail(batch, error)
            return []
        return [x for part in parts for x in self._commit(part, lock_milliseconds)]


def _split(queue: list[Operation]) -> tuple[list[Operation], list[Operation]]:
    """The next batch and the rest. A batch has at least one operation, however large."""
    total = 0
    for position, operation in enumerate(queue):
        total += operation.size
        if position and total > _BATCH_BYTES:
            return queue[:position], queue[position:]
    return queue, []


def group_by(items: Iterable[V], key: Callable[[V], K]) -> dict[K, list[V]]:
    groups: defaultdict[K, list[V]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _fail(operations: Iterable[Operation], error: BaseException) -> None:
    for operation in operations:
        operation.error = error
        if operation.fence is not None and operation.fence.error is None:
            operation.fence.fail(error)


def _release(batch: list[Operation]) -> None:
    """Wake whoever waits, with one call into each event loop."""
    waiting = [(x.waiter, x) for x in batch if x.waiter is not None]
    by_loop = group_by(
        waiting, lambda pair: pair[0].get_loop() if isinstance(pair[0], asyncio.Future) else None
    )
    for loop, pairs in by_loop.items():
        if loop is None:
            _resolve(pairs)
        elif not loop.is_closed():
            loop.call_soon_threadsafe(_resolve, pairs)


def _resolve(pairs: list[tuple[Any, Operation]]) -> None:
    for waiter, operation in pairs:
        if waiter.done():
            continue
        if operation.error is None:
            waiter.set_result(operation.result)
        else:
            waiter.set_exception(operation.error)


@resource
def writer() -> Writer:
    """The writer of the project's database."""
    return Writer(Bridge(options().database, width=1, name="writer"))

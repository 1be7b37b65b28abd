"""The ordered writer: whatever has queued up, for every run, commits in one transaction."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

from django.db import DatabaseError

from agentseek.core.db.bridge import RETRY_SECONDS, Bridge, drop_connection, is_passing
from agentseek.core.db.bundling import bundled
from agentseek.core.db.pacing import Pace
from agentseek.core.options import options

logger = logging.getLogger("agentseek.writer")

K = TypeVar("K")
V = TypeVar("V")


class FenceLost(Exception):
    """The right to write has passed to someone else."""


class Fence:
    """The right to write, checked inside the transaction of each operation that carries it.

    Once one of its operations has failed, so do all the later ones: they may depend on it.
    """

    waits_out_outages: ClassVar[bool] = False
    error: BaseException | None = None

    @classmethod
    def still_held(cls, fences: list[Self]) -> Collection[Self]:
        """Those that hold, locked so that they go on holding until the commit."""
        raise NotImplementedError

    @classmethod
    def insist(cls, fences: list[Self]) -> bool:
        """Lock them all, or else make the transaction fail, without waiting to hear which.

        That spares a round trip. False means that it cannot be done, so `still_held` is asked.
        """
        return False

    def broke(self, error: BaseException) -> None:
        """Called once, on the writer's operating-system thread."""
        self.error = error


class Operation:
    """Something to write. The operations of one class in a batch are applied together.

    A batch is applied again if its connection is lost, perhaps after it did commit.
    """

    # Within a transaction, classes are applied in the order of their stages.
    stage: ClassVar[int] = 0
    # How long it may wait for company, if nobody waits for it.
    linger: float = 0.03
    # Whether whoever waits for it may be back at once with more, as a graph is after a step.
    is_step: ClassVar[bool] = False
    fence: Fence | None = None
    result: Any = None
    error: BaseException | None = None
    waiter: "asyncio.Future[Any] | Future[Any] | None" = None

    def behind(self, fence: Fence) -> Self:
        self.fence = fence
        return self

    @property
    def is_patient(self) -> bool:
        return self.fence is not None and self.fence.waits_out_outages

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        """Write them, in the order given. The base class writes nothing, and so is a flush."""

    @classmethod
    def committed(cls, batch: list[Self]) -> None:
        """Called after the commit, on the writer's operating-system thread."""


class Writer:
    """Commits operations in the order they were queued. It takes one of the bridge's threads."""

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self._queue: list[Operation] = []
        self._changed = threading.Condition(threading.Lock())
        self._is_scheduled = False
        self._pace = Pace()

    def post(self, operation: Operation) -> None:
        """Queue it and return. A failure is told only to its fence."""
        with self._changed:
            self._queue.append(operation)
            due = self._pace.due
            self._pace.add(operation.waiter is not None, time.monotonic() + operation.linger)
            if not self._is_scheduled:
                self.bridge.submit(self._write_batch)
                self._is_scheduled = True
            elif self._pace.due < due:
                self._changed.notify()

    def write(self, operation: Operation) -> "asyncio.Future[Any]":
        """Queue it now. The future gives its result once it and all before it are committed."""
        operation.waiter = future = asyncio.get_running_loop().create_future()
        self.post(operation)
        return future

    def write_sync(self, operation: Operation) -> Any:
        future: Future[Any] = Future()
        operation.waiter = future
        self.post(operation)
        return future.result()

    def _write_batch(self) -> None:
        with self._changed:
            while (seconds := self._pace.due - time.monotonic()) > 0:
                self._changed.wait(seconds)
            batch, self._queue = self._queue, []
            self._pace.begin()
        try:
            self._commit(batch)
        finally:
            returning = sum(x.waiter is not None and x.is_step for x in batch)
            with self._changed:
                self._pace.end(time.monotonic(), returning)
                self._is_scheduled = bool(self._queue)
                if self._is_scheduled:
                    self.bridge.submit(self._write_batch)
            _release(batch)

    def _commit(self, batch: list[Operation]) -> None:
        tries, is_hopeful = 0, True
        while batch:
            try:
                kinds = self._transact(batch, is_hopeful)
            except Exception as error:
                if not is_passing(error):
                    if is_hopeful and isinstance(error, DatabaseError):
                        # Perhaps a fence has changed. The next try asks which.
                        is_hopeful = False
                        continue
                    self._isolate(batch, error)
                    return
                if not tries:
                    logger.warning("The database refused a commit; retrying: %s", error)
                drop_connection(self.bridge.alias)
                refused = [operation for operation in batch if not operation.is_patient]
                if tries:
                    refused += self._take_impatient()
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
                return

    def _take_impatient(self) -> list[Operation]:
        """In an outage, a request must not queue behind the runs that wait for its end."""
        with self._changed:
            kinds = group_by(self._queue, lambda operation: operation.is_patient)
            self._queue = kinds.get(True, [])
        return kinds.get(False, [])

    def _transact(
        self, batch: list[Operation], is_hopeful: bool
    ) -> list[tuple[type[Operation], list[Operation]]]:
        fences = {x.fence for x in batch if x.fence is not None and x.fence.error is None}
        with bundled(self.bridge.alias):
            for fence_kind, some in group_by(fences, lambda fence: fence.__class__).items():
                if is_hopeful and fence_kind.insist(some):
                    continue
                for lost in set(some).difference(fence_kind.still_held(some)):
                    lost.broke(FenceLost())
            for operation in batch:
                if operation.fence is not None and operation.error is None:
                    operation.error = operation.fence.error
            allowed = group_by((x for x in batch if x.error is None), lambda x: x.__class__)
            kinds = sorted(allowed.items(), key=lambda item: item[0].stage)
            for kind, operations in kinds:
                kind.apply(self.bridge.alias, operations)
        return kinds

    def _isolate(self, batch: list[Operation], error: Exception) -> None:
        """One refused row aborts the whole transaction. Find its owner, and spare the others."""
        owners = group_by(batch, lambda operation: operation.fence or operation)
        if len(owners) == 1:
            _fail(batch, error)
            return
        for operations in owners.values():
            self._commit(operations)


def group_by(items: Iterable[V], key: Callable[[V], K]) -> dict[K, list[V]]:
    groups: defaultdict[K, list[V]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _fail(operations: Iterable[Operation], error: BaseException) -> None:
    for operation in operations:
        operation.error = error
        if operation.fence is not None and operation.fence.error is None:
            operation.fence.broke(error)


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


@cache
def writer() -> Writer:
    """The writer of the project's database."""
    return Writer(Bridge(options().database, width=1, name="writer"))

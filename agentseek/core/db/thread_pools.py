"""Letting the project's own code use the ORM, with connections recycled as around a request."""

import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections

from agentseek.core.compat.asgiref import current_context, executors
from agentseek.core.contexts import setting

P = ParamSpec("P")
T = TypeVar("T")

_TRUSTED_IDLE_SECONDS = 1.0
_own_pool: ContextVar[Sequence[ThreadPoolExecutor]] = ContextVar("own_pool", default=())


def as_a_request(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Ignores CONN_MAX_AGE: hundreds of idle operating-system threads would keep connections."""
    try:
        return work(*args, **kwargs)
    finally:
        connections.close_all()


def is_at_work(*pools: str) -> bool:
    """Whether an operating-system thread of a pool named `agentseek-<pool>` has work in hand."""
    frames, names = sys._current_frames(), tuple(f"agentseek-{pool}" for pool in pools)
    ours = [x.ident or 0 for x in threading.enumerate() if x.name.startswith(names)]
    return any(key in frames and frames[key].f_code.co_name != "_worker" for key in ours)


class NodeThreads(ThreadPoolExecutor):
    """Operating-system threads for the project's synchronous code."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return super().submit(as_a_request, fn, *args, **kwargs)


class PerRunThreads(NodeThreads):
    """The event loop's default executor. Inside `own_threads`, that block's pool does the work."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        for pool in _own_pool.get():
            return pool.submit(fn, *args, **kwargs)
        return super().submit(fn, *args, **kwargs)


@contextmanager
def own_threads(width: int) -> Iterator[None]:
    """Give the block's synchronous nodes and tools operating-system threads that nobody else has.

    A thread that is still busy when the block ends runs on, and takes no place from anyone.
    """
    # A list, so that it can be emptied for the tasks that outlive the block.
    pools = [NodeThreads(width, thread_name_prefix="agentseek-node")]
    try:
        with setting(_own_pool, pools):
            yield
    finally:
        pools.pop().shutdown(wait=False)


class _OrmThread(ThreadPoolExecutor):
    """Runs one block's async ORM calls. The database may hang up while it waits for a model."""

    used_at: float | None = None

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        def reconnecting() -> T:
            for connection in connections.all(initialized_only=True) if is_rested else ():
                is_idle = connection.connection is not None and not connection.in_atomic_block
                if is_idle and not connection.is_usable():
                    connection.close()
            return fn(*args, **kwargs)

        now = time.monotonic()
        is_rested, self.used_at = now - (self.used_at or now) > _TRUSTED_IDLE_SECONDS, now
        return super().submit(reconnecting)


@asynccontextmanager
async def own_connections() -> AsyncIterator[None]:
    """Give the block's async ORM calls an operating-system thread, and close its connections."""
    async with ThreadSensitiveContext() as context:
        # Not passed to the context, which would then fail the tasks that outlive the block.
        executor = executors[context] = _OrmThread(1)
        try:
            yield
        finally:
            if executor.used_at is None:
                del executors[context]
            else:
                await sync_to_async(connections.close_all)()


class SharedThreads(NodeThreads):
    """For code that runs once a request, where a connection for each would have no bound."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(width, f"agentseek-{name}")
        self._context = ThreadSensitiveContext()
        executors[self._context] = self

    def activated(self) -> AbstractContextManager[None]:
        """Run the block's async ORM calls, and whatever else it gives `sync_to_async`."""
        return setting(current_context, self._context)


auth_threads = SharedThreads(8, "auth")
# Apart, so that a factory that hangs locks nobody out.
factory_threads = SharedThreads(4, "factory")

"""Giving memory back as soon as it is garbage.

LangGraph's loop, a traceback and an HTTP client's response are all in reference cycles, and each
may hold a whole state. Python's collector counts objects and not bytes, so it would come too late.
"""

import asyncio
import ctypes
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

import psutil

from agentseek.core.background import until_next_tick
from agentseek.core.lifetime import per_runtime

# A process that has grown by less is left alone.
_GROWTH = 32 * 1024 * 1024
# A collection stops the process, so the next one waits this many times as long as it took,
_PATIENCE = 30
# unless the process has grown by this factor meanwhile.
_URGENT = 1.33
# The writer, a timer or a connection may hold on to an ended run for a moment.
_SECONDS_AFTER_A_RUN = (0.01, 1)
# glibc keeps freed memory for itself until it is told otherwise. Other C libraries lack these.
_malloc_trim, _mallopt = (
    getattr(ctypes.CDLL(None), name, lambda *_: None) for name in ("malloc_trim", "mallopt")
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_allocator() -> None:
    """Else glibc keeps up to 64 MB for each operating-system thread that has had a large value."""
    _mallopt(_M_TRIM_THRESHOLD, 4 * 1024 * 1024)
    # Setting the one stops glibc from raising the other, and mapping each large value is slow.
    _mallopt(_M_MMAP_THRESHOLD, 32 * 1024 * 1024)


class Collector:
    """Collects garbage whenever the process has grown. Use it on one event loop."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        # The bytes that the last collection left, and the bytes that are thought to be in use.
        self._left = self._needed = self._process.memory_info().rss
        self._not_before = 0.0

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(until_next_tick(1))
            self._check(self._needed)

    @contextmanager
    def afterwards(self) -> Iterator[None]:
        """What the block takes is not needed after it, even if a collection found it in use."""
        needed, loop = self._needed, asyncio.get_running_loop()
        try:
            yield
        finally:
            for seconds in _SECONDS_AFTER_A_RUN:
                # The block's own context would keep the block's run alive.
                loop.call_later(seconds, self._check, needed, context=Context())

    def _check(self, needed: int) -> None:
        size, started = self._process.memory_info().rss, time.monotonic()
        self._needed = min(self._needed, needed, size)
        is_time = started >= self._not_before or size > self._left * _URGENT
        if is_time and size - self._needed > _GROWTH:
            gc.collect()
            _malloc_trim(0)
            self._left = self._needed = self._process.memory_info().rss
            self._not_before = started + (time.monotonic() - started) * _PATIENCE


@per_runtime
def collector() -> Collector:
    return Collector()

"""Loops that must run for as long as the process does, and the moments at which they wake."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextvars import Context

logger = logging.getLogger("agentseek")

# The event loop's clock counts milliseconds, so a timer may fire just before its beat.
_EARLY = 0.005


def start_loop(name: str, loop: Callable[[], Awaitable[object]]) -> "asyncio.Task[None]":
    """Run the loop until the task is cancelled. A loop that dies is logged and started again."""

    async def restarting() -> None:
        while True:
            try:
                await loop()
            except (Exception, asyncio.CancelledError):
                # A library, or the project's code, may raise a cancellation that is not ours.
                if task.cancelling():
                    raise
                logger.exception("%s died, and is started again", name)
            await asyncio.sleep(1)

    # A fresh context, so that the loop takes nothing along from whoever started it.
    task = asyncio.create_task(restarting(), context=Context())
    return task


def until_next_tick(period: float) -> float:
    """The seconds from now to the next multiple of the period.

    Timers share their moments, since waking costs an idle process more than what it then does.
    """
    return period - (time.monotonic() + _EARLY) % period + _EARLY

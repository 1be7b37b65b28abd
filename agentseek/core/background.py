"""Loops that must run for as long as the process does."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context

logger = logging.getLogger("agentseek")


def start_loop(name: str, loop: Callable[[], Awaitable[object]]) -> "asyncio.Task[None]":
    """Run it until the task is cancelled. If it dies, that is logged, and it is started again."""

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

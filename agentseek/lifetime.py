"""A process's time between its start and its stop."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentseek.core import loopback
from agentseek.core.custom_app import custom_lifespan
from runs.engine import Engine

# Holds this process's engine, once it has started.
engines: list[Engine] = []


@asynccontextmanager
async def running(serves: bool) -> AsyncIterator[Engine]:
    """Leaving the block drains the runs, which may need what the custom app's lifespan opened."""
    loopback.answer_on(asyncio.get_running_loop())
    async with custom_lifespan():
        engine = Engine(serves)
        await engine.start()
        engines.append(engine)
        try:
            yield engine
        finally:
            await engine.stop()

"""A process's time between its start and its stop."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runs.engine import Engine


@asynccontextmanager
async def running(serves: bool) -> AsyncIterator[Engine]:
    """Leaving the block drains the runs."""
    engine = Engine(serves)
    await engine.start()
    try:
        yield engine
    finally:
        await engine.stop()

"""Telling a client that its call is still going, which restarts the client's timeout."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from itertools import count
from typing import Any

from agentseek.gateways.jsonrpc import Notification

_SECONDS_BETWEEN = 2


async def with_progress(
    result: Callable[[], Awaitable[Any]], token: int | str
) -> AsyncGenerator[Any]:
    """Notifications, then the result. Progress is by the clock: one node may take minutes."""
    waiting = asyncio.ensure_future(result())
    try:
        for seconds in count(0, _SECONDS_BETWEEN):
            params = {"progressToken": token, "progress": seconds, "message": f"{seconds} s so far"}
            yield Notification(method="notifications/progress", params=params)
            await asyncio.wait([waiting], timeout=_SECONDS_BETWEEN)
            if waiting.done():
                break
        yield waiting.result()
    finally:
        waiting.cancel()

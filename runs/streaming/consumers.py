"""Sending a `LiveResponse`: a Channels consumer that hears the client leave."""

import asyncio
import time
from typing import Any

from channels.generic.http import AsyncHttpConsumer

from agentseek.core.http import LiveResponse, asgi_headers


class LiveConsumer(AsyncHttpConsumer):
    """Takes over once the request has been read, so all it can still receive is a disconnect."""

    def __init__(self, response: LiveResponse) -> None:
        super().__init__()
        self.response = response
        self.is_complete = False

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        # Not the inherited loop: it subscribes to the layer, and takes a hop through an
        # operating-system thread for each message. The hub does that once for the process.
        self.scope, self.base_send = scope, send
        sending, leaving = asyncio.create_task(self.handle()), asyncio.ensure_future(receive())
        has_left, pause = False, self.response.heartbeat_seconds
        try:
            while not (sending.done() or leaving.done()):
                # On a whole second, so that many idle streams share one waking of the process.
                beat = pause - time.monotonic() % 1
                done, _ = await asyncio.wait(
                    (sending, leaving), timeout=beat, return_when="FIRST_COMPLETED"
                )
                if not done and not self.is_complete:
                    await self.send_body(self.response.heartbeat, more_body=True)
            has_left = not sending.done() and not self.is_complete
            if sending.done():
                sending.result()
        finally:
            # A server that shuts down cancels us. That is not the client leaving.
            sending.cancel()
            leaving.cancel()
            await asyncio.wait([sending])
            await self.response.chunks.aclose()
            if self.response.on_close:
                await self.response.on_close(has_left)

    async def handle(self, body: bytes = b"") -> None:
        await self.send_headers(headers=asgi_headers(self.response))
        # Daphne holds the headers back until the body begins. An empty chunk begins it.
        await self.send_body(b"", more_body=True)
        async for chunk in self.response.chunks:
            await self.send_body(chunk, more_body=True)
        self.is_complete = True
        await self.send_body(b"")

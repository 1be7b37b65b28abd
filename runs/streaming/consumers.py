"""Sending a `LiveResponse`: a Channels consumer that hears the client leave."""

import asyncio
from typing import Any

from channels.generic.http import AsyncHttpConsumer

from agentseek.core.background import until_next_tick
from agentseek.core.http.responses import LiveResponse, asgi_headers


class LiveConsumer(AsyncHttpConsumer):
    """Takes over once the request has been read, so all it can still receive is a disconnect."""

    def __init__(self, response: LiveResponse) -> None:
        super().__init__()
        self.response = response
        self.has_begun = self.is_complete = False

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        # Not the inherited loop: it subscribes to the layer, and takes a hop through an
        # operating-system thread for each message. The hub does that once for the process.
        self.scope, self.base_send = scope, send
        sending, leaving = asyncio.create_task(self.handle()), asyncio.ensure_future(receive())
        beating, has_left = asyncio.create_task(self._beat()), False
        try:
            done, _ = await asyncio.wait((sending, leaving, beating), return_when="FIRST_COMPLETED")
            has_left = done == {leaving} and not self.is_complete
            for task in done - {leaving}:
                task.result()
        finally:
            # A server that shuts down cancels us. That is not the client leaving.
            for task in (sending, leaving, beating):
                task.cancel()
            await asyncio.wait([sending])
            await self.response.chunks.aclose()
            if self.response.on_close:
                await self.response.on_close(has_left)

    async def handle(self, body: bytes = b"") -> None:
        await self.response.settle()
        headers = asgi_headers(self.response)
        await self.send_headers(status=self.response.status_code, headers=headers)
        self.has_begun = True
        # Daphne holds the headers back until the body begins. An empty chunk begins it.
        await self.send_body(b"", more_body=True)
        async for chunk in self.response.chunks:
            await self.send_body(chunk, more_body=True)
        self.is_complete = True
        await self.send_body(b"")

    async def _beat(self) -> None:
        while True:
            # On a whole second, which many idle streams share.
            await asyncio.sleep(self.response.heartbeat_seconds - 1 + until_next_tick(1))
            if self.has_begun and not self.is_complete:
                await self.send_body(self.response.heartbeat, more_body=True)

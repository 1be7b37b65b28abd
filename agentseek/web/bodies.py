"""The limits on a request's body, for whichever application reads it, under any ASGI server."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentseek.core.config import sizes
from agentseek.core.config.options import options
from agentseek.core.errors import RequestError, TooLarge
from agentseek.web.routes import refuse


class BodyLimit:
    """Refuses a body by its declared length, or else as soon as it is too large or has stalled."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared = dict(scope["headers"]).get(b"content-length", b"")
        if declared.isdigit() and int(declared) > options().max_body_bytes:
            return await refuse(_too_large(), scope, send)
        exchange = _Exchange(scope, receive, send)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        except Exception:
            # Starlette raises when it hears that the client has left.
            if not exchange.is_refused:
                raise


class _Exchange:
    """After a refusal the app hears that the client has left. It might turn an error into a 500."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._size, self._is_complete, self._has_answered = 0, False, False
        self.is_refused = False

    async def receive(self) -> Message:
        if self._is_complete:
            return await self._receive()
        if not self.is_refused:
            try:
                return await self._next_part()
            except RequestError as error:
                self.is_refused = True
                if not self._has_answered:
                    await refuse(error, self._scope, self._send)
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if not self.is_refused:
            self._has_answered = True
            await self._send(message)

    async def _next_part(self) -> Message:
        try:
            async with asyncio.timeout(sizes.STALL_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise RequestError(sizes.STALLED, {"Connection": "close"}, 408) from None
        self._size += len(message.get("body", b""))
        if self._size > options().max_body_bytes:
            raise _too_large()
        self._is_complete = not message.get("more_body")
        return message


def _too_large() -> TooLarge:
    return TooLarge(f"The body is larger than MAX_BODY_BYTES ({options().max_body_bytes}).")

"""Calling this process's own API and custom routes, with no socket and no credentials."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextvars import Context
from typing import Any, TypeVar

import httpx
from starlette.types import ASGIApp, Message, Scope

from agentseek.core.auth.access import Caller, run_caller
from agentseek.core.auth.authentication import CALLER_KEY
from agentseek.core.compat.sdk import route_local_clients, route_local_sync_clients
from agentseek.core.contexts import is_async
from agentseek.core.http.watching import watch_sdk_clients

logger = logging.getLogger("agentseek.api")

T = TypeVar("T")

# An event loop holds its tasks weakly.
_answering: set["asyncio.Task[None]"] = set()


class Loopback:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        # What a custom app's lifespan opened belongs to one event loop. None is the caller's loop.
        self.loop: asyncio.AbstractEventLoop | None = None

    def transport(self, caller: Caller | None = None) -> httpx.AsyncBaseTransport:
        """Requests act as `caller`, or else as whoever started the run in which each is sent.

        A URL's host is ignored, and its path is taken below the API's prefix.
        """
        return _Transport(self, caller)

    def install(self) -> None:
        """Make the SDK's clients with no URL reach this application."""
        route_local_clients(self.transport)
        route_local_sync_clients(_SyncTransport(self))
        watch_sdk_clients()


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, loopback: Loopback, caller: Caller | None) -> None:
        self._loopback, self._caller = loopback, caller

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        loop = self._loopback.loop or asyncio.get_running_loop()
        exchange = _Exchange(request, await request.aread(), loop)
        try:
            start = await exchange.begin(self._loopback.app, self._caller or run_caller.get())
        except BaseException:
            await exchange.aclose()
            raise
        return httpx.Response(start["status"], headers=start.get("headers"), stream=exchange)


class _SyncTransport(httpx.BaseTransport):
    def __init__(self, loopback: Loopback) -> None:
        self._loopback = loopback

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        loop = self._loopback.loop
        if loop is None or (is_async() and asyncio.get_running_loop() is loop):
            raise RuntimeError(
                "`get_sync_client()` with no URL works only in synchronous code of a server that"
                " has started. In async code it would block the server: use `get_client()` there."
            )
        request.read()
        answering = self._loopback.transport(run_caller.get()).handle_async_request(request)
        response = asyncio.run_coroutine_threadsafe(answering, loop).result()
        response.stream = _SyncStream(response.stream, loop)
        return response


class _SyncStream(httpx.SyncByteStream):
    def __init__(self, exchange: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._exchange, self._chunks, self._loop = exchange, aiter(exchange), loop

    def __iter__(self) -> Iterator[bytes]:
        return iter(
            lambda: asyncio.run_coroutine_threadsafe(self._next(), self._loop).result(), None
        )

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._exchange.aclose(), self._loop)

    async def _next(self) -> bytes | None:
        return await anext(self._chunks, None)


class _Exchange(httpx.AsyncByteStream):
    """One request. The client may be on any loop; the queue and the event are on the app's."""

    def __init__(
        self, request: httpx.Request, body: bytes, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._request, self._unread = request, [{"type": "http.request", "body": body}]
        self._loop = loop
        # A client that reads slowly holds the application back. None says that the app is done.
        self._sent: asyncio.Queue[Message | None] = asyncio.Queue(1)
        self._has_left = asyncio.Event()

    async def begin(self, app: ASGIApp, caller: Caller) -> Message:
        url = self._request.url
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": self._request.method,
            "scheme": url.scheme or "http",
            "path": url.path,
            "query_string": url.query,
            "headers": [(name.lower(), value) for name, value in self._request.headers.raw],
            "server": (url.host or "api", url.port or 80),
            "client": ("127.0.0.1", 0),
            CALLER_KEY: caller,
        }
        # A fresh context: the request is no part of the run that sent it.
        self._loop.call_soon_threadsafe(self._spawn, app, scope, context=Context())
        return await self._next()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            message = await self._next()
            has_more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._leave)

    async def _next(self) -> Message:
        try:
            async with asyncio.timeout(self._request.extensions.get("timeout", {}).get("read")):
                message = await self._on_our_loop(self._sent.get())
        except TimeoutError:
            raise httpx.ReadTimeout("The server sent nothing.", request=self._request) from None
        if message is None:
            raise httpx.ReadError("The response was cut short.", request=self._request)
        return message

    async def _on_our_loop(self, work: Coroutine[Any, Any, T]) -> T:
        if self._loop is asyncio.get_running_loop():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def _spawn(self, app: ASGIApp, scope: Scope) -> None:
        task = self._loop.create_task(self._answer(app, scope))
        _answering.add(task)
        task.add_done_callback(_answering.discard)

    async def _answer(self, app: ASGIApp, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception:
            logger.exception("%s %r failed", scope["method"], scope["path"])
        await self._send(None)

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._has_left.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message | None) -> None:
        if not self._has_left.is_set():
            await self._sent.put(message)
        if self._has_left.is_set():
            self._leave()

    def _leave(self) -> None:
        """Also frees a sender that waits for room, which then frees the next one."""
        self._has_left.set()
        while not self._sent.empty():
            self._sent.get_nowait()

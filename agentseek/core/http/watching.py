"""Letting a run see the requests that its graph sends through LangGraph's SDK."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Protocol

import httpx

from agentseek.core.compat.parts import installer
from agentseek.core.compat.sdk import prepare_http_clients
from agentseek.core.contexts import is_async

AfterClose = Callable[[], Coroutine[Any, Any, None]]
# The statuses with which the server refuses a child.
_REFUSALS = (409, 422)


class Watcher(Protocol):
    def on_request(self, request: httpx.Request) -> None: ...

    def on_response(self, response: httpx.Response) -> AfterClose | None:
        """Called before the body is read."""


# None outside a run.
current_watcher: ContextVar[Watcher | None] = ContextVar("current_watcher", default=None)
# Closings that nobody awaits. An event loop holds its tasks weakly.
_closing: set["asyncio.Task[None]"] = set()


@installer
def watch_sdk_clients() -> None:
    prepare_http_clients(_add_hooks)


def _add_hooks(client: httpx.Client | httpx.AsyncClient) -> None:
    is_sync = isinstance(client, httpx.Client)
    hooks: Any = (_on_request, _on_response) if is_sync else (_aon_request, _aon_response)
    for event, hook in zip(("request", "response"), hooks, strict=True):
        if hook not in client.event_hooks[event]:
            client.event_hooks[event].append(hook)


def _on_request(request: httpx.Request) -> None:
    if watcher := current_watcher.get():
        watcher.on_request(request)


def _on_response(response: httpx.Response) -> None:
    if (watcher := current_watcher.get()) is None:
        return
    if response.status_code in _REFUSALS:
        # `runs.wait` raises an error whose message has this phrase, and not the body.
        with suppress(ValueError, KeyError, TypeError):
            response.read()
            detail = str(response.json()["detail"]).encode()
            response.extensions = {**response.extensions, "reason_phrase": detail}
    elif not response.is_closed and (after_close := watcher.on_response(response)):
        response.stream = _Watched(response.stream, after_close)


async def _aon_request(request: httpx.Request) -> None:
    _on_request(request)


async def _aon_response(response: httpx.Response) -> None:
    if current_watcher.get() and response.status_code in _REFUSALS:
        await response.aread()
    _on_response(response)


class _Watched(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, stream: Any, after_close: AfterClose) -> None:
        self._stream, self._after_close = stream, after_close

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._stream)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stream)

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            if is_async():
                _closing.add(task := asyncio.create_task(self._after_close()))
                task.add_done_callback(_closing.discard)
            else:
                asyncio.run(self._after_close())

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await self._after_close()

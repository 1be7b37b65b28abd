"""Daphne, with back-pressure and a clean stop. Install the reactor before importing this."""

import asyncio
import socket
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from daphne.server import Server
from daphne.ws_protocol import WebSocketProtocol
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from twisted.internet import reactor as _reactor

from agentseek.core.compat.twisted import Channel, ClientFiles
from agentseek.core.config.options import options
from agentseek.core.open_files import files_for_clients

reactor: Any = _reactor

_PIECE_BYTES = 1024 * 1024
# What a queued message takes beside its content, so that empty ones count too.
_MESSAGE_OVERHEAD_BYTES = 256
# In a scope, from `create_application` until `_call`.
_SOURCE_KEY = "agentseek.source"


class _BackPressure:
    """A Twisted producer that the transport shuts while its buffer is full."""

    def __init__(self) -> None:
        self.is_open = asyncio.Event()
        self.is_open.set()

    def pauseProducing(self) -> None:
        self.is_open.clear()

    def resumeProducing(self) -> None:
        self.is_open.set()

    stopProducing = resumeProducing


class _WebSocket(WebSocketProtocol):
    """Daphne queues messages without limit, so a client that outruns the app would fill memory."""

    _unread_bytes = 0

    def onMessage(self, payload: bytes, isBinary: bool) -> None:
        super().onMessage(payload, isBinary)
        self._unread_bytes += len(payload) + _MESSAGE_OVERHEAD_BYTES
        if self._unread_bytes > options().max_body_bytes:
            self.transport.pauseProducing()

    def paced(self, receive: Receive) -> Receive:
        async def next_message() -> Message:
            message = await receive()
            if self.application_queue.empty():
                self._unread_bytes = 0
                self.transport.resumeProducing()
            return message

        return next_message


def _with_rest(receive: Receive, rest: IO[bytes], close: Callable[[], None]) -> Receive:
    """Daphne gives the start of a long body. The rest is read only as the app asks for it."""
    has_begun = False

    async def next_message() -> Message:
        nonlocal has_begun
        if not has_begun:
            message, has_begun = await receive(), True
            rest.seek(0)
            return {**message, "more_body": True}
        # Other requests get their turn between two pieces.
        await asyncio.sleep(0)
        if rest.closed:
            return await receive()
        if not (piece := rest.read(_PIECE_BYTES)):
            close()
        return {"type": "http.request", "body": piece, "more_body": bool(piece)}

    return next_message


async def _call(application: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    protocol, rest = scope.pop(_SOURCE_KEY)
    if scope["type"] == "websocket":
        await application(scope, protocol.paced(receive), send)
    elif protocol.is_too_large:
        await application(scope, _no_body, send)
    elif rest is None:
        await application(scope, receive, send)
    else:
        close = partial(protocol.files.close, rest)
        try:
            await application(scope, _with_rest(receive, rest, close), send)
        finally:
            close()


async def _no_body() -> Message:
    """An app must not take the start of a refused body for all of it."""
    return {"type": "http.disconnect"}


class PacedServer(Server):
    """Daphne's own `send` never waits, so a client that stops reading would fill our memory."""

    def __init__(
        self, application: ASGIApp, listener: socket.socket, on_ready: Callable[[], None]
    ) -> None:
        limit = options().max_body_bytes
        super().__init__(
            partial(_call, application),
            endpoints=["adopted"],
            signal_handlers=False,
            request_buffer_size=_PIECE_BYTES,
            websocket_max_message_size=limit,
            websocket_max_frame_size=limit,
            websocket_timeout=-1,
            ready_callable=on_ready,
        )
        self.endpoints: list[str] = []
        self._listener = listener

    def listen(self) -> None:
        listener = self._listener
        self.http_factory.protocol = partial(Channel, ClientFiles(files_for_clients()))
        self.ws_factory.protocol = _WebSocket
        # A message that is too large gets the close code 1009, which a client reads only once it
        # has sent all of that message. By default the socket is cut with no code.
        self.ws_factory.setProtocolOptions(failByDrop=False, closeHandshakeTimeout=10)
        listener.listen(4096)
        self._port = reactor.adoptStreamPort(listener.fileno(), listener.family, self.http_factory)
        listener.close()

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        rest = None
        if scope["type"] == "http":
            rest, protocol.rest = protocol.rest, None
            given = protocol.requestHeaders.getAllRawHeaders()
            pairs = [(name.lower(), value) for name, values in given for value in values]
        else:
            given = protocol.request.headers.items()
            pairs = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in given]
        # Daphne drops the headers with an underscore, for Django's sake.
        scope["headers"] += [(name, value) for name, value in pairs if b"_" in name]
        scope[_SOURCE_KEY] = protocol, rest
        return super().create_application(protocol, scope)

    def stop_listening(self) -> None:
        self._port.stopListening()

    def unanswered(self) -> int:
        """The requests that have not begun their response."""
        return sum(
            "application_instance" in details
            and "disconnected" not in details
            and not getattr(protocol, "_response_started", True)
            for protocol, details in self.connections.items()
        )

    async def cut_connections(self) -> None:
        """A stream that is cut, not ended, makes its client reconnect to another process."""
        found = (details.get("application_instance") for details in self.connections.values())
        tasks = [task for task in found if task is not None]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=2)

    def kill_all_applications(self) -> None:
        """`cut_connections` has cancelled the applications already."""

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        details = self.connections.get(protocol)
        if details is None or "disconnected" in details:
            return
        is_socket = message["type"] == "websocket.send"
        if "valve" not in details and (is_socket or message.get("more_body")):
            details["valve"] = _BackPressure()
            if is_socket:
                # The HTTP channel that the socket grew out of is still registered.
                protocol.transport.unregisterProducer()
            protocol.registerProducer(details["valve"], True)
        if valve := details.get("valve"):
            await valve.is_open.wait()
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last and protocol.channel is not None:
                protocol.unregisterProducer()
        await super().handle_reply(protocol, message)

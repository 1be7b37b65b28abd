"""Daphne, with back-pressure and a clean stop. Install the reactor before importing this."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from daphne.server import Server
from starlette.types import ASGIApp
from twisted.internet import reactor as _reactor
from twisted.web.http import HTTPChannel

from agentseek.core.config.options import options

reactor: Any = _reactor

MAX_HEADER_BYTES = 64 * 1024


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


class _Channel(HTTPChannel):
    """Twisted hangs up without a word on 16 KB of headers, which a token and cookies can reach."""

    # Twisted's own check of the total comes after ours, and answers a bare 400.
    MAX_LENGTH = totalHeadersSize = MAX_HEADER_BYTES

    def lineReceived(self, line: bytes) -> None:
        if self._receivedHeaderSize + len(line) > MAX_HEADER_BYTES:
            self.lineLengthExceeded(line)
        else:
            super().lineReceived(line)

    def lineLengthExceeded(self, line: bytes) -> None:
        body = b'{"detail":"The URL and the headers take more than %d bytes."}' % MAX_HEADER_BYTES
        head = b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n"
        head += b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
        transport: Any = self.transport
        transport.write(head + body)
        # Closing with unread bytes resets the connection, and the client may lose the answer.
        self.dataReceived = self.lineReceived = lambda _: None  # type: ignore[method-assign, assignment]
        self.clearLineBuffer()
        transport.loseWriteConnection()
        reactor.callLater(2, transport.loseConnection)


class PacedServer(Server):
    """Daphne's own `send` never waits, so a client that stops reading would fill our memory."""

    def __init__(
        self, application: ASGIApp, listener: socket.socket, on_ready: Callable[[], None]
    ) -> None:
        limit = options().max_body_bytes
        super().__init__(
            application,
            endpoints=["adopted"],
            signal_handlers=False,
            request_buffer_size=1024 * 1024,
            websocket_max_message_size=limit,
            websocket_max_frame_size=limit,
            websocket_timeout=-1,
            ready_callable=on_ready,
        )
        self.endpoints: list[str] = []
        self._listener = listener

    def listen(self) -> None:
        listener = self._listener
        self.http_factory.protocol = lambda: _Channel()
        listener.listen(4096)
        self._port = reactor.adoptStreamPort(listener.fileno(), listener.family, self.http_factory)
        listener.close()

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        """Put back the headers with an underscore, which Daphne drops for Django's sake."""
        if scope["type"] == "http":
            given = protocol.requestHeaders.getAllRawHeaders()
            pairs = [(name.lower(), value) for name, values in given for value in values]
        else:
            given = protocol.request.headers.items()
            pairs = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in given]
        scope["headers"] += [(name, value) for name, value in pairs if b"_" in name]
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

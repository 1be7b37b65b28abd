"""Daphne, with back-pressure and a clean stop. Install the reactor before importing this."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from daphne.server import Server
from starlette.types import ASGIApp
from twisted.internet import reactor as _reactor
from twisted.internet import tcp

from agentseek.core.options import options

reactor: Any = _reactor


class _Valve:
    """A Twisted producer that the transport shuts while its buffer is full."""

    def __init__(self) -> None:
        self.is_open = asyncio.Event()
        self.is_open.set()

    def pauseProducing(self) -> None:
        self.is_open.clear()

    def resumeProducing(self) -> None:
        self.is_open.set()

    stopProducing = resumeProducing


class _EagerConnection(tcp.Server):
    """Writes as soon as the loop is free, and asks to hear of room only if the socket had none.

    Twisted always asks first, which costs more than the write does.
    """

    _has_unsent = _is_due = False

    def startWriting(self) -> None:
        self._has_unsent = True
        if not self._is_due:
            self._is_due = True
            reactor._asyncioEventloop.call_soon(self._write_now)

    def stopWriting(self) -> None:
        self._has_unsent = False
        super().stopWriting()

    def _write_now(self) -> None:
        self._is_due = False
        # A reason to close comes up again in the reactor's own attempt, which acts on it.
        if self._has_unsent and (self.doWrite() or self._has_unsent):
            super().startWriting()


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
        listener.listen(4096)
        self._port = reactor.adoptStreamPort(listener.fileno(), listener.family, self.http_factory)
        self._port.transport = _EagerConnection
        listener.close()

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
        tasks = [
            x["application_instance"]
            for x in self.connections.values()
            if "application_instance" in x
        ]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=2)

    def kill_all_applications(self) -> None:
        """`cut_connections` has done it."""

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        details = self.connections.get(protocol)
        if details is None or "disconnected" in details:
            return
        is_socket = message["type"] == "websocket.send"
        if "valve" not in details and (is_socket or message.get("more_body")):
            details["valve"] = _Valve()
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

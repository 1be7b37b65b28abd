"""Twisted's HTTP connection, with limits on a request's size, its time and its open files.

Twisted receives a whole request before Daphne calls the application, so the limits must be here.
"""

import time
from http import HTTPStatus
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO, Any
from weakref import WeakSet

from daphne.http_protocol import WebRequest
from twisted.internet.error import ConnectionDone
from twisted.python.failure import Failure
from twisted.web.http import HTTPChannel

from agentseek.core.config import sizes
from agentseek.core.config.options import options
from agentseek.core.encoding import dumps

_MAX_HEADER_BYTES = 64 * 1024
_MAX_HEADERS = 500
# The rest of a longer body waits in a temporary file.
_BYTES_IN_MEMORY = 100_000
# Only this much counts as progress, or a byte now and then would hold a connection for ever.
_PROGRESS_BYTES = 16 * 1024
# When files run short, the rarer kind of waiting connection may wait this much longer.
_GRACE_SECONDS = 5


class ClientFiles:
    """The sockets and temporary files of clients. Those of idle clients make way for new ones."""

    def __init__(self, most: int) -> None:
        self._most = most
        # Twisted drops a socket as it closes it, also one that has become a WebSocket.
        self._open: WeakSet[Any] = WeakSet()
        # The connections that wait for their clients, and since when, the earliest first.
        self._idle: dict[Channel, float] = {}
        self._uploading: dict[Channel, float] = {}

    def add(self, file: Any, owner: "Channel") -> None:
        self._open.add(file)
        self.make_room(owner)

    def make_room(self, spared: "Channel") -> bool:
        """False if too many files stay open, since the other connections are all at work."""
        while len(self._open) > self._most and (idlest := self._idlest(spared)):
            idlest.close()
        return len(self._open) <= self._most

    def close(self, file: IO[bytes]) -> None:
        self._open.discard(file)
        file.close()

    def mark_waiting(self, channel: "Channel", is_uploading: bool) -> None:
        self.unmark(channel)
        (self._uploading if is_uploading else self._idle)[channel] = time.monotonic()

    def unmark(self, channel: "Channel") -> None:
        self._idle.pop(channel, None)
        self._uploading.pop(channel, None)

    def _idlest(self, spared: "Channel") -> "Channel | None":
        # An upload outlasts a burst of new connections. A new connection outlasts a burst of
        # uploads, whose bytes may be read, and count as progress, long after they were sent.
        rarer, commoner = sorted((self._idle, self._uploading), key=len)
        firsts: dict[Channel, float] = {}
        for waiting, grace in ((rarer, _GRACE_SECONDS), (commoner, 0)):
            if first := next((x for x in waiting if x is not spared and not x.unsent_bytes), None):
                firsts[first] = waiting[first] + grace
        return min(firsts, key=firsts.__getitem__, default=None)


class Request(WebRequest):
    # The body's declared length if that is too large, and else how much has arrived.
    size = 0
    # All but the start of a long body. Whoever takes the file from here must close it.
    rest: IO[bytes] | None = None

    def __init__(self, channel: "Channel", *arguments: Any) -> None:
        super().__init__(channel, *arguments)
        self.files = channel.files

    @property
    def is_too_large(self) -> bool:
        return self.size > options().max_body_bytes

    def gotLength(self, length: int | None) -> None:
        self.content = BytesIO()
        if length and length > options().max_body_bytes:
            self.size = length
            # Else Twisted would ask for the body.
            self.requestHeaders.removeHeader(b"expect")

    def handleContentChunk(self, data: bytes) -> None:
        self.size += len(data)
        if self.is_too_large:
            self.drop_body()
        elif self.size <= _BYTES_IN_MEMORY:
            self.content.write(data)
        else:
            if self.rest is None:
                self.rest = TemporaryFile()  # noqa: SIM115 (it outlasts this call)
                self.files.add(self.rest, self.channel)
            self.rest.write(data)

    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        """Twisted's own would parse any form, on the event loop, for nobody to read."""
        self.method, self.uri, self.clientproto = command, path, version
        self.path = path.partition(b"?")[0]
        self.process()
        self.drop_body()

    def handle_exception(self, exception: BaseException) -> None:
        """Daphne would begin a second response, fail, and never tidy up a connection again."""
        if not self._response_started:
            super().handle_exception(exception)
        elif not self.finished and self.channel is not None:
            self.channel.transport.abortConnection()

    def connectionLost(self, reason: Failure) -> None:
        self.drop_body()
        super().connectionLost(reason)

    def drop_body(self) -> None:
        if self.rest is not None:
            self.files.close(self.rest)
            self.rest = None


class Channel(HTTPChannel):
    """One connection. It is timed, and may be closed, only while it waits for its client."""

    # Twisted hangs up without a word on 16 KB of headers, which a token and cookies can reach.
    # Its own check of the total comes after ours, and answers a bare 400.
    MAX_LENGTH = totalHeadersSize = _MAX_HEADER_BYTES

    transport: Any
    requestFactory: Any

    def __init__(self, files: ClientFiles) -> None:
        super().__init__()
        self.files = files
        self._is_refused = False
        self._bytes_due = self._unsent_at_timeout = 0

    @property
    def unsent_bytes(self) -> int:
        """How much of the last response has yet to leave this process."""
        return len(self.transport.dataBuffer) - self.transport.offset + self.transport._tempDataLen

    def close(self) -> None:
        """Unlike `loseConnection`, this frees the socket before the next one is accepted."""
        self.transport.connectionLost(Failure(ConnectionDone()))

    def connectionMade(self) -> None:
        self.requestFactory = Request
        super().connectionMade()
        self._wait_for_client()
        self.files.add(self.transport.socket, self)

    def connectionLost(self, reason: Any = None) -> None:
        self.files.unmark(self)
        super().connectionLost(reason)

    def dataReceived(self, data: bytes) -> None:
        if self._is_refused:
            return
        if not self._handlingRequest:
            self._bytes_due -= len(data)
            if self._bytes_due < 0:
                self._bytes_due = _PROGRESS_BYTES
                self._wait_for_client(is_uploading=not self.line_mode)
        super().dataReceived(data)
        if self._is_receiving and self.requests[-1].is_too_large:
            self.allContentReceived()

    def lineReceived(self, line: bytes) -> None:
        if self._receivedHeaderSize + len(line) > _MAX_HEADER_BYTES:
            self.lineLengthExceeded(line)
        elif not self._is_refused:
            super().lineReceived(line)

    def lineLengthExceeded(self, line: bytes) -> None:
        self._refuse(431, f"The URL and the headers take more than {_MAX_HEADER_BYTES} bytes.")

    def headerReceived(self, line: bytes) -> bool:
        if self._receivedHeaderCount < _MAX_HEADERS:
            return super().headerReceived(line)
        self._refuse(431, f"The request has more than {_MAX_HEADERS} headers.")
        return False

    def allHeadersReceived(self) -> None:
        self.files.mark_waiting(self, is_uploading=True)
        super().allHeadersReceived()

    def allContentReceived(self) -> None:
        request = self.requests[-1]
        if not self.files.make_room(self):
            self._refuse(503, "The server is at its limit of open files.")
            return
        if request.is_too_large:
            # The application refuses it by this length, so that the 413 gets its CORS headers.
            request.requestHeaders.setRawHeaders(b"content-length", [b"%d" % request.size])
            request.responseHeaders.setRawHeaders(b"connection", [b"close"])
            request.requestHeaders.removeHeader(b"upgrade")
            self._is_refused, self.persistent = True, False
        self.files.unmark(self)
        super().allContentReceived()
        if self._is_refused:
            self.setTimeout(sizes.STALL_SECONDS)

    def requestDone(self, request: Any) -> None:
        self._bytes_due = self._unsent_at_timeout = 0
        self._wait_for_client()
        super().requestDone(request)

    def loseConnection(self) -> None:
        if self._is_refused:
            # Closing with unread bytes resets the connection, and the client may lose the answer.
            # Most clients send all of a body before they read, so it is thrown away as it comes.
            self.transport.loseWriteConnection()
        else:
            super().loseConnection()

    def resetTimeout(self) -> None:
        """Twisted calls this for every byte. `dataReceived` decides what counts as progress."""

    def timeoutConnection(self) -> None:
        if self.unsent_bytes not in (0, self._unsent_at_timeout):
            # A slow client is still reading its response.
            self._unsent_at_timeout = self.unsent_bytes
            self._wait_for_client()
        elif self._is_receiving:
            self._refuse(408, sizes.STALLED)
        else:
            self.close()

    @property
    def _is_receiving(self) -> bool:
        return bool(self.requests) and not self._handlingRequest and not self._is_refused

    def _wait_for_client(self, is_uploading: bool = False) -> None:
        self.setTimeout(sizes.STALL_SECONDS)
        self.files.mark_waiting(self, is_uploading)

    def _refuse(self, status: int, detail: str) -> None:
        """Answer a request that the application will never see."""
        if self._is_refused:
            return
        self._is_refused = True
        for request in self.requests:
            request.drop_body()
        body = dumps({"detail": detail})
        head = (
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.clearLineBuffer()
        self.loseConnection()
        self._wait_for_client()

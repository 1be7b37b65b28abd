"""A TCP proxy in front of a test's Postgres, which can be slow or stop forwarding."""

import socket
import threading
import time
from contextlib import suppress

import httpx


class Proxy:
    """`url` reaches the same database. All connections share `bytes_a_second` towards it."""

    def __init__(self, database_url, bytes_a_second=None):
        self._target, self._rate = httpx.URL(database_url).port, bytes_a_second
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = str(httpx.URL(database_url).copy_with(port=self._listener.getsockname()[1]))
        self.uploaded, self._link = 0, threading.Lock()
        self._sockets, self._stalled = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self):
        """The open connections stay open and carry nothing more. New ones work."""
        self._stalled.update(self._sockets)

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, target, is_upload):
        with suppress(OSError):
            while (data := source.recv(65536)) and source not in self._stalled:
                if is_upload:
                    self.uploaded += len(data)
                if is_upload and self._rate:
                    with self._link:
                        time.sleep(len(data) / self._rate)
                target.sendall(data)
            if source not in self._stalled:
                target.shutdown(socket.SHUT_RDWR)

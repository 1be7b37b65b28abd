"""A TCP proxy that makes a local Postgres as far away as one in a cloud.

python -m benchmarks.latency 5433 5432    # listen on 5433, and add 1 ms to each round trip
"""

import socket
import sys
import threading
import time
from contextlib import suppress

DELAY_SECONDS = 0.001


def forward(source: socket.socket, target: socket.socket, delay: float) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            if delay:
                time.sleep(delay)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def main(port: int, target_port: int) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", target_port))
            for source, target, delay in ((client, server, DELAY_SECONDS), (server, client, 0)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=forward, args=(source, target, delay), daemon=True).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Hearing from psycopg that it has been waiting for the server. It has no timeout for that."""

import time
from collections.abc import Callable, Generator
from typing import Any

import psycopg

_CHECK_SECONDS = 3

# The callback gets the seconds of silence. True restarts the count, and an error ends the wait.
OnSilence = Callable[[float], bool]


def watch_for_silence(connection: Any, on_silence: OnSilence) -> None:
    """Call `on_silence` every few seconds while a statement's bytes move in neither direction."""

    def wait(steps: Generator[Any, Any, Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            return type(connection).wait(connection, watched(steps), *arguments, **keywords)
        except ConnectionSilent:
            connection.pgconn.finish()
            raise

    def watched(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        heard = checked = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                # psycopg wakes ten times a second, and says whether the socket was ready.
                ready = yield wanted
                now = time.monotonic()
                if ready:
                    heard = checked = now
                elif now - checked >= _CHECK_SECONDS:
                    heard = time.monotonic() if on_silence(now - heard) else heard
                    checked = time.monotonic()
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    connection.wait = wait


class ConnectionSilent(psycopg.OperationalError):
    """The connection is open, and nothing answers on it."""

"""Giving up on a Postgres connection that stays silent, and not on a statement that is slow.

Both look the same from our side of the socket. So after a few silent seconds, a new connection asks
the server whether it is working on the statement. This module needs no Django.
"""

import fcntl
import select
import termios
from contextlib import closing, suppress
from typing import Any

import psycopg
from psycopg.errors import ConnectionTimeout

from agentseek.core.compat.psycopg import ConnectionSilent, watch_for_silence

_ASK_AFTER_SECONDS = 6
# For a server that answers others, and is not working for this connection.
_GIVE_UP_SECONDS = 15
# Behind PgBouncer the process id is not the server's, but the name is passed on.
_IS_WORKING = """SELECT 1 FROM pg_stat_activity WHERE (pid = %s OR application_name = %s)
    AND pid <> pg_backend_pid() AND state = 'active'
    AND wait_event_type IS DISTINCT FROM 'Client'"""


def connect_impatiently(parameters: dict[str, Any]) -> "psycopg.Connection[Any]":
    """For short statements: connecting, and each statement, get three seconds."""

    def give_up(seconds: float) -> bool:
        raise ConnectionSilent(f"Postgres has not answered for {seconds:.0f} s.")

    own: dict[str, Any] = {"connect_timeout": 3, "autocommit": True, "prepare_threshold": None}
    connection = psycopg.connect(**parameters | own)
    watch_for_silence(connection, give_up)
    return connection


class SilenceCheck:
    """For `watch_for_silence`. `parameters` made the connection."""

    def __init__(self, connection: Any, parameters: dict[str, Any]) -> None:
        self._socket, self._pid = connection.fileno(), connection.info.backend_pid
        self._parameters, self._unsent = parameters, b""

    def __call__(self, seconds: float) -> bool:
        if seconds < _ASK_AFTER_SECONDS:
            return False
        is_lost = seconds >= _GIVE_UP_SECONDS
        try:
            if self._is_uploading() or self._is_server_working():
                return True
        except psycopg.Error as error:
            is_lost |= isinstance(error, ConnectionSilent | ConnectionTimeout)
        if is_lost and not has_input(self._socket):
            raise ConnectionSilent(f"Postgres has not answered for {seconds:.0f} s.")
        return False

    def _is_uploading(self) -> bool:
        """On a slow link, the kernel goes on sending long after psycopg has handed it all over."""
        before = self._unsent
        with suppress(OSError):
            self._unsent = fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4))
        return any(self._unsent) and self._unsent != before

    def _is_server_working(self) -> bool:
        with closing(connect_impatiently(self._parameters)) as other:
            name = self._parameters.get("application_name")
            return other.execute(_IS_WORKING, [self._pid, name]).fetchone() is not None


def has_input(socket: int) -> bool:
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))

"""An executing process's line to its supervisor, which is `agentseek.process.supervisor`."""

import ctypes
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Self

# The supervisor's process id, the number of the socket, and "spare" or "regular".
VARIABLE = "AGENTSEEK_SUPERVISOR"
_PR_SET_PDEATHSIG = 1


class SupervisorLink:
    def __init__(self, line: socket.socket, is_spare: bool) -> None:
        self._line = line
        # A spare process takes only suspects, and ends when there are none.
        self.is_spare = is_spare

    @classmethod
    def inherited(cls) -> Self | None:
        """From now on this process dies with its supervisor. None if it has none."""
        if VARIABLE not in os.environ:
            return None
        pid, number, kind = os.environ.pop(VARIABLE).split()
        if sys.platform == "linux":
            # The kernel does it, so it works even while a node holds the GIL.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != int(pid):
            os._exit(1)
        line = socket.socket(fileno=int(number))
        line.set_inheritable(False)
        line.setblocking(False)
        return cls(line, kind == "spare")

    def report(self, worker: str, spares_wanted: int) -> None:
        """Call it on the event loop: it also shows that the loop is turning."""
        try:
            # A supervisor that is frozen reads nothing.
            with suppress(BlockingIOError):
                self._line.send(f"{worker} {spares_wanted}".encode())
        except OSError:
            os._exit(1)

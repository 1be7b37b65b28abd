"""The supervisor of a worker: it starts the executing processes, and holds their leases.

It runs no graph, so no graph can keep it from renewing a lease, and it sees at once when a process
dies. It imports neither Django nor the project, which would take 100 MB.
"""

import json
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg

from agentseek.core.db.silence import connect_impatiently
from runs.worker.link import VARIABLE

logger = logging.getLogger("agentseek.supervisor")

_RENEW = """UPDATE agentseek_runs_worker SET runs_at_loss = NULL,
    expires_at = now() + make_interval(secs => %s) WHERE name = ANY(%s)"""
_BURY = "UPDATE agentseek_runs_worker SET is_dead = true, expires_at = now() WHERE name = ANY(%s)"
_LONGEST_PAUSE_SECONDS = 30
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGCHLD)


@dataclass(frozen=True)
class Plan:
    """What `runworker` hands over, having read the settings."""

    command: list[str]
    database: dict[str, Any]
    processes: int
    spare_processes: int
    lease_seconds: float
    tick_seconds: float
    silence_seconds: float
    log_level: int


class Child:
    def __init__(self, command: list[str], is_spare: bool) -> None:
        self.is_spare = is_spare
        self.line, other_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self.line.setblocking(False)
        link = f"{os.getpid()} {other_end.fileno()} {'spare' if is_spare else 'regular'}"
        with other_end:
            self.process = subprocess.Popen(
                command, env=os.environ | {VARIABLE: link}, pass_fds=[other_end.fileno()]
            )
        # The name of the process's worker. None until the process has started.
        self.name: str | None = None
        self.spares_wanted = 0
        self.heard_at = time.monotonic()
        self.is_frozen = False

    def update(self) -> None:
        with suppress(OSError):
            while report := self.line.recv(1024):
                self.name, wanted = report.decode().split()
                self.spares_wanted, self.heard_at = int(wanted), time.monotonic()
        if self.process.returncode is None:
            flags = os.WNOHANG | os.WUNTRACED | os.WCONTINUED
            pid, status = os.waitpid(self.process.pid, flags)
            if pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                self.process.returncode = os.waitstatus_to_exitcode(status)
            elif pid:
                self.is_frozen = os.WIFSTOPPED(status)

    def send_signal(self, number: int) -> None:
        if self.process.returncode is None:
            os.kill(self.process.pid, number)


class Leases(threading.Thread):
    """On an operating-system thread of its own, so that a slow database delays no restart."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(daemon=True)
        self._plan, self._wake = plan, threading.Event()
        self._connection: psycopg.Connection[Any] | None = connect_impatiently(plan.database)
        self.living: list[str] = []
        self.dead: list[str] = []

    def bury(self, name: str) -> None:
        self.dead.append(name)
        self._wake.set()

    def run(self) -> None:
        while True:
            self._wake.clear()
            try:
                self._write()
            except Exception as error:
                if self._connection:
                    logger.warning("The leases cannot be renewed: %s", error)
                    self._connection.close()
                self._connection = None
            self._wake.wait(self._plan.tick_seconds * (2 if self._connection else 0.5))

    def _write(self) -> None:
        self._connection = self._connection or connect_impatiently(self._plan.database)
        self._connection.execute(_RENEW, [self._plan.lease_seconds, self.living])
        if dead := self.dead.copy():
            self._connection.execute(_BURY, [dead])
            del self.dead[: len(dead)]


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._leases = plan, Leases(plan)
        self._children: list[Child] = []
        self._is_stopping = self._has_started = False
        self._status = 0
        # After a process that could not start: the pause, and when it is over.
        self._pause = self._paused_until = 0.0

    def run(self) -> int:
        """Returns the exit status."""
        signals, alarm = socket.socketpair()
        for end in (signals, alarm):
            end.setblocking(False)
        signal.set_wakeup_fd(alarm.fileno())
        for number in _SIGNALS:
            signal.signal(number, lambda *_: None)
        self._leases.start()
        while self._children or not self._is_stopping:
            self._start_missing()
            select.select([signals, *(x.line for x in self._children)], [], [], 1)
            with suppress(BlockingIOError):
                for received in signals.recv(64):
                    self._pass_on(received)
            for child in list(self._children):
                self._look_after(child)
            self._leases.living = [x.name for x in self._children if x.name and not x.is_frozen]
        deadline = time.monotonic() + 2
        while self._leases.dead and time.monotonic() < deadline:
            time.sleep(0.02)
        return self._status

    def _pass_on(self, number: int) -> None:
        if number == signal.SIGCHLD:
            return
        # A terminal's Ctrl-C has reached the children too, and a second would end them at once.
        is_gentle = number == signal.SIGHUP or (number == signal.SIGINT and not self._is_stopping)
        # After SIGHUP the children stop, and are started again.
        self._is_stopping |= number != signal.SIGHUP
        for child in self._children:
            child.send_signal(signal.SIGTERM if is_gentle else number)

    def _start_missing(self) -> None:
        if self._is_stopping or time.monotonic() < self._paused_until:
            return
        regular = [child for child in self._children if not child.is_spare]
        spares = [child for child in self._children if child.is_spare]
        starting = sum(x.name is None for x in spares)
        wanted = max((child.spares_wanted for child in regular), default=0) - starting
        for _ in range(self._plan.processes - len(regular)):
            self._children.append(Child(self._plan.command, is_spare=False))
        for _ in range(min(wanted, self._plan.spare_processes - len(spares))):
            self._children.append(Child(self._plan.command, is_spare=True))

    def _look_after(self, child: Child) -> None:
        child.update()
        status, silence = child.process.returncode, time.monotonic() - child.heard_at
        if child.name:
            self._has_started = True
        if status is None:
            if child.name and silence > self._plan.silence_seconds:
                logger.error(
                    "Worker %s has been silent for %.0f s. Killing it", child.name, silence
                )
                child.send_signal(signal.SIGKILL)
            return
        self._children.remove(child)
        child.line.close()
        if child.name:
            self._leases.living = [name for name in self._leases.living if name != child.name]
            self._leases.bury(child.name)
            self._pause = 0
        if self._is_stopping:
            self._status |= status != 0 and child.name is not None
        elif child.name is None and not self._has_started:
            # The child has said why: the project or its settings are wrong. A retry is no use.
            self._status = 1
            self._pass_on(signal.SIGTERM)
        elif child.name is None:
            self._pause = min(self._pause * 2 or 1, _LONGEST_PAUSE_SECONDS)
            self._paused_until = time.monotonic() + self._pause
            logger.error("A process could not start. Trying again in %.0f s", self._pause)
        elif status:
            logger.error("Worker %s ended with status %d", child.name, status)


def main() -> int:
    with os.fdopen(int(sys.argv[1])) as pipe:
        plan = Plan(**json.load(pipe))
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(name)s %(message)s", level=plan.log_level
    )
    try:
        supervisor = Supervisor(plan)
    except psycopg.Error as error:
        print(f"Error: The database cannot be used: {error}", file=sys.stderr)
        return 1
    return supervisor.run()


if __name__ == "__main__":
    sys.exit(main())

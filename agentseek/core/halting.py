"""The server's own stops of a running graph, which must never look like the project's errors."""

from enum import IntEnum
from typing import NoReturn

from agentseek.core.compat.pregel import RunControl
from agentseek.core.scopes import current_scope


class Halted(BaseException):
    """A stop that passes through the project's code, and through each `except Exception` there.

    Code that catches it all the same gains nothing: its task's result is dropped.
    """


class Reach(IntEnum):
    """Where a graph is stopped. Each reach includes the smaller ones."""

    # Before a node of the root graph, or of a subgraph that is itself a node. Nothing repeats.
    NODES = 1
    # Before a `@task`, or a node of a graph that code has called. That code starts again.
    CALLED_NODES = 2
    # Before a model call. The call's node starts again.
    MODEL_CALLS = 3


class Halt:
    """The request to stop one attempt. Any operating-system thread may use it."""

    def __init__(self) -> None:
        # A node can read this as `runtime.control`, and ask for a handover through it.
        self.control = RunControl()
        self._reach = Reach.NODES

    def request(self, reach: Reach) -> None:
        self._reach = max(self._reach, reach)
        self.control.request_drain()

    def reaches(self, place: Reach) -> bool:
        return self.control.drain_requested and place <= self._reach

    def check(self, place: Reach) -> None:
        if self.reaches(place):
            halt_here()


def stay_halted() -> None:
    """Call this before an effect. Code that has caught `Halted` would act on a missing result."""
    scope = current_scope.get()
    if scope and scope.task.is_halted:
        halt_here()


def halt_here() -> NoReturn:
    """Give up the current task, and every task around it."""
    if scope := current_scope.get():
        for around in scope.outwards():
            around.is_halted = True
    raise Halted("The server has stopped this run.")

"""What passes between a graph that waits, its run's ending and its clients. See `runs.waits`.

A graph file imports this module, perhaps without Django's settings.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, Self

from langgraph.types import Interrupt

QUESTION, SLEEP, EVENT = "question", "sleep", "event"
MAX_NAME_LENGTH = 200
# A client's answer is JSON, which has no bytes.
_BY_THE_SERVER = b"agentseek"


@dataclass(frozen=True)
class OpenedWait:
    # The object itself, since the guard of answers may yet give it another id.
    interrupt: Interrupt
    kind: str
    # The event's.
    name: str
    due_at: datetime | None
    # A question's answer at its deadline.
    default: Any = None
    # As `Wait.place`.
    place: str = ""
    survives_edits: bool = True


@dataclass(frozen=True)
class SeenWaits:
    """What an attempt's graph has done with waits."""

    opened: list[OpenedWait] = field(default_factory=list)
    # The ids of the interrupts whose wake-up a node has taken.
    taken: set[str] = field(default_factory=set)
    # Whether the thread may have had open waits when the graph began.
    had_waits: bool = False


class WakeUp(NamedTuple):
    """The answer to a sleep or to a wait for an event. Checkpoints hold its stored form."""

    interrupt_id: str
    kind: str
    name: str
    data: Any

    def stored(self) -> list[Any]:
        return [_BY_THE_SERVER, *self]

    @classmethod
    def of(cls, answer: Any) -> Self | None:
        mark = answer[0] if isinstance(answer, list) and answer else None
        return cls(*answer[1:]) if isinstance(mark, bytes) and mark == _BY_THE_SERVER else None


def shown(kind: str, name: str) -> dict[str, Any]:
    """The value of the interrupt of a sleep, or of a wait for an event. See `is_for_the_server`."""
    return {"type": f"agentseek.{kind}"} | ({"name": name} if name else {})


def check_name(name: str) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ValueError(
            f"An event's name is a string of 1 to {MAX_NAME_LENGTH} printable characters."
        )
    return name

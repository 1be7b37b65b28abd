"""`ask`, `sleep` and `wait_for_event`, as a graph file imports them.

A unit test or a notebook imports that file without Django's settings, so this module imports no
model. There each call is a plain `interrupt()`, and `Command(resume=...)` gives its result.
"""

import json
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from runs.wait_values import EVENT, QUESTION, SLEEP, OpenedWait, WakeUp, check_name, shown


class Waits(Protocol):
    """What the calls need of their run. See `runs.waits.running`."""

    def now(self) -> datetime: ...

    def open(self, wait: OpenedWait) -> datetime | None: ...

    def take(self, kind: str, name: str) -> WakeUp | None: ...


# None outside a run.
current_waits: ContextVar[Waits | None] = ContextVar("current_waits", default=None)

_LONGEST = timedelta(days=365 * 1000)


def ask(question: Any, *, timeout: timedelta | float | None = None, default: Any = None) -> Any:
    """As `interrupt(question)`, but if nobody has answered in time, the answer is `default`."""
    due_at = _after(timeout, "timeout")
    try:
        json.dumps(default, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"`default` must be JSON, like any answer. {error}") from None
    try:
        return interrupt(question)
    except GraphInterrupt as pause:
        if due_at and (waits := current_waits.get()):
            waits.open(OpenedWait(pause.args[0][0], QUESTION, "", due_at, default))
        raise


def sleep(duration: timedelta | float | None = None, *, until: datetime | None = None) -> None:
    """End the run here. The thread goes on after `duration`, or at `until`."""
    if (duration is None) == (until is None):
        raise TypeError("`sleep` takes either a duration or `until`.")
    if until is not None and (not isinstance(until, datetime) or until.utcoffset() is None):
        raise TypeError("`until` must be a datetime with a time zone.")
    _wait(SLEEP, "", until.astimezone(UTC) if until else _after(duration, "duration"))


def wait_for_event(name: str, *, timeout: timedelta | float | None = None) -> Any:
    """The data of the thread's next event of this name, or None if none has come in time."""
    return _wait(EVENT, check_name(name), _after(timeout, "timeout"))


def _wait(kind: str, name: str, due_at: datetime | None) -> Any:
    # The time is added only to the interrupt that is raised, so that each replay asks the same.
    waits, value = current_waits.get(), shown(kind, name)
    while True:
        try:
            answer = interrupt(value)
        except GraphInterrupt as pause:
            if waits and (wake_up := waits.take(kind, name)):
                return wake_up.data
            if waits:
                due_at = waits.open(OpenedWait(pause.args[0][0], kind, name, due_at))
            value["until"] = due_at and due_at.isoformat()
            raise
        if waits is None:
            return answer
        # Any other answer is a client's, which must not pass for an event.
        if WakeUp.of(answer) and (wake_up := waits.take(kind, name)):
            return wake_up.data


def _after(length: timedelta | float | None, what: str) -> datetime | None:
    if length is None:
        return None
    if isinstance(length, bool) or not isinstance(length, timedelta | int | float):
        raise TypeError(f"`{what}` must be a timedelta or a number of seconds, not {length!r}.")
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if not seconds < _LONGEST.total_seconds():
        raise ValueError("A wait must end within 1,000 years.")
    waits = current_waits.get()
    return (waits.now() if waits else datetime.now(UTC)) + timedelta(seconds=max(seconds, 0))

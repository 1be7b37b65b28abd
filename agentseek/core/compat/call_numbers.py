"""Giving each subgraph or `@task` that a task calls in parallel the same number at every replay.

LangGraph numbers them as they begin. Which of two coroutines or threads is the quicker may differ
in a replay, and each would then get the other's checkpoint or result.
"""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import count
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langgraph.checkpoint.base import PendingWrite

from agentseek.core.compat.branches import branches_in_task
from agentseek.core.fingerprints import likeness

# No graph has this channel, so LangGraph passes over a write to it.
_NUMBER = "__call_number__"

Place = tuple[str, ...]
# The callback gets the id of a task that does not exist, and that task's writes.
Save = Callable[[str, list[tuple[str, Any]]], None]


class CallNumbers:
    """Stands in for one of a task's counters, which `name` tells from all others."""

    def __init__(self, name: str, saved: Iterable[PendingWrite], save: Save) -> None:
        self._name, self._writes, self._save = name, saved, save
        self._numbers, self._lock = count(), threading.Lock()
        self._calls: Counter[Place] = Counter()
        self._tries = self._taken = self._taken_by_earlier_tries = 0
        # By number, the place within its try of each call that a coroutine or a thread has made.
        self.places: dict[int, Place] = {}

    def __call__(self) -> int:
        with self._lock:
            self._taken += 1
            if (place := self._place(sys._getframe(1))) is None:
                return self._next_free()
            key = str(uuid5(NAMESPACE_OID, repr((self._name, self._tries, place))))
            number = self._saved[key] if key in self._saved else self._next_free()
            self.places[number] = place
        if key not in self._saved:
            # The number is queued first, so nothing that the call saves is committed without it.
            # The key may be a digest of an input, so it is in the value, which encryption seals.
            task_id = str(uuid5(NAMESPACE_OID, repr((self._name, number))))
            self._save(task_id, [(_NUMBER, [self._name, number, key])])
        return number

    def begin_a_try(self) -> None:
        self._tries, self._taken_by_earlier_tries = self._tries + 1, self._taken
        self._calls.clear()

    def within_its_try(self, number: int) -> int:
        """LangGraph goes on counting from one try to the next."""
        return number - self._taken_by_earlier_tries

    def _place(self, langgraphs_frame: Any) -> Place | None:
        if not (branches := list(branches_in_task())):
            return None
        place = tuple(branch.path[-1] for branch in branches)
        if any(self._calls[place] >= branch.sure_calls for branch in branches):
            # A replay may give this worker other work.
            place = (likeness(langgraphs_frame.f_locals["input"]),)
        self._calls[place] += 1
        return (*place, str(self._calls[place]))

    @cached_property
    def _saved(self) -> dict[str, int]:
        writes = (value for _, channel, value in self._writes if channel == _NUMBER)
        return {key: number for name, number, key in writes if name == self._name}

    @cached_property
    def _saved_numbers(self) -> set[int]:
        return set(self._saved.values())

    def _next_free(self) -> int:
        return next(number for number in self._numbers if number not in self._saved_numbers)

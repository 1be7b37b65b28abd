"""Giving each subgraph that a task calls in parallel the same namespace at every replay.

LangGraph numbers a task's subgraphs as they begin. Which of two coroutines or threads is the
quicker may differ in a replay, and each would then go on from the other's checkpoint.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cached_property
from itertools import count
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langgraph.checkpoint.base import PendingWrite

from agentseek.core.compat.branches import branches_in_task
from agentseek.core.fingerprints import likeness

# No graph has this channel, so LangGraph passes over a write to it.
_NUMBER = "__subgraph_number__"
# Of the subgraph that is about to be numbered. It names one whose place a replay may not repeat.
subgraph_input: ContextVar[Any] = ContextVar("subgraph_input", default=None)


class SubgraphNumbers:
    """For one task. `save` is given the id of a task that does not exist, and its writes."""

    def __init__(
        self,
        task_id: str,
        saved: Iterable[PendingWrite],
        save: Callable[[str, list[tuple[str, Any]]], None],
    ) -> None:
        self._task_id, self._writes, self._save = task_id, saved, save
        self._numbers = count()
        self._calls: Counter[tuple[str, ...]] = Counter()
        self._lock = threading.Lock()

    def __call__(self) -> int:
        with self._lock:
            if not (branches := list(branches_in_task())):
                return self._next_free()
            place = tuple(branch.path[-1] for branch in branches)
            if any(self._calls[place] >= branch.sure_calls for branch in branches):
                place = (likeness(subgraph_input.get()),)
            self._calls[place] += 1
            key = str(uuid5(NAMESPACE_OID, repr((self._task_id, place, self._calls[place]))))
            if key in self._saved:
                return self._saved[key]
            number = self._next_free()
        # It is queued before the subgraph's first checkpoint, which is never saved without it.
        self._save(key, [(_NUMBER, [self._task_id, number])])
        return number

    @cached_property
    def _saved(self) -> dict[str, int]:
        writes = ((key, value) for key, channel, value in self._writes if channel == _NUMBER)
        return {key: number for key, (task_id, number) in writes if task_id == self._task_id}

    def _next_free(self) -> int:
        return next(number for number in self._numbers if number not in self._saved.values())

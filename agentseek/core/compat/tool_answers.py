"""Giving each tool of a `ToolNode` the answers to its own questions.

The tools share their task's answers, which LangGraph hands out in the order of arrival. So the
"yes" to one tool's question would go to whichever tool is the quickest in the replay.
"""

import threading
from collections.abc import Mapping
from typing import Any

from agentseek.core.fingerprints import fingerprint
from agentseek.core.scopes import Scope, current_scope


class ToolAnswers:
    """For one try of the node's task."""

    def __init__(self, task: Scope, scratchpad: Any, askers: Mapping[int, str]) -> None:
        """`askers` has the tool call of each question that was shown, by its answer's place."""
        # In a graph that saves nothing, the calls have new ids at each replay. And in a retry
        # policy's next try LangGraph goes on counting, so that each tool asks again.
        is_known = not (task.root.has_retries or task.is_in_an_unsaved_graph)
        self._task, self._scratchpad, self._askers = task, scratchpad, askers if is_known else {}
        self._asked: list[tuple[Any, str]] = []
        self._taken: set[int] = set()
        self._lock = threading.Lock()

    def asker_of(self, value: Any) -> str | None:
        return next((asker for asked, asker in self._asked if asked is value), None)

    def index_for(self, value: Any, by_arrival: int) -> int:
        """The place of the answer to this question of the current tool call."""
        path = (current_scope.get() or self._task).path[len(self._task.path) :]
        asker, answers = fingerprint(path)[:16], self._scratchpad.resume
        self._asked.append((value, asker))
        if not self._askers:
            return by_arrival
        with self._lock:
            # An answer with no id would go to the first tool that has none.
            is_open = len(answers) in self._askers
            if is_open and (answer := self._scratchpad.get_null_resume(True)) is not None:
                answers.append(answer)
            own = (x for x, one in sorted(self._askers.items()) if one == asker)
            index = next(
                (x for x in own if x < len(answers) and x not in self._taken), len(answers)
            )
            self._taken.add(index)
        return index

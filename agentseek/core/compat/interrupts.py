"""Stepping in at each `interrupt()`, before it hands out an answer.

LangGraph matches a task's answers to its `interrupt()` calls by their order alone.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from langgraph.checkpoint.serde.types import RESUME
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt

from agentseek.core.compat.parts import required
from agentseek.core.compat.tool_answers import ToolAnswers
from agentseek.core.scopes import Scope

SCRATCHPAD, _SEND, _RESUME_MAP = (
    required("langgraph", f"langgraph._internal._constants:CONFIG_KEY_{name}")
    for name in ("SCRATCHPAD", "SEND", "RESUME_MAP")
)


class Verdict(NamedTuple):
    # The task's answers from here on were given to other questions.
    is_another: bool
    # The id that the question is asked under, if not LangGraph's.
    own_id: str | None


class Guard(Protocol):
    async def load(self) -> None:
        """Called before a task starts, if its step has asked something before."""

    def review(self, task: tuple[str, ...], index: int, value: Any, node: Any) -> Verdict: ...

    def answers_dropped(self) -> None: ...

    def keep(self, task: tuple[str, ...]) -> None:
        """The task has paused with no review, so what it had asked before still counts."""

    def askers(self, task: tuple[str, ...]) -> dict[int, str]:
        """See `ToolAnswers`."""

    def shown(self, task: tuple[str, ...], index: int, value: Any, asker: str) -> None:
        """Of the questions that a node's tools have asked at once, this one came through."""

    def is_wait(self, value: Any) -> bool:
        """Whether this interrupt finds its answer by itself, wherever that is among the task's."""

    def is_wake_up(self, answer: Any) -> bool:
        """Whether this is the answer of such an interrupt."""


current_guard: ContextVar[Guard | None] = ContextVar("current_guard", default=None)


def answers_of_task() -> list[Any]:
    """All that the current task has been answered, in order."""
    return get_config()["configurable"][SCRATCHPAD].resume


def save_answers_of_task() -> None:
    """For an answer that did not come through `interrupt()`, which would have done this."""
    get_config()["configurable"][_SEND]([(RESUME, answers_of_task())])


def _askers(guard: Guard, task: tuple[str, ...], answers: list[Any]) -> dict[int, str]:
    """Empty unless each answer's asker was noted, which an earlier release did not do."""
    wake_ups = {index for index, answer in enumerate(answers) if guard.is_wake_up(answer)}
    askers = {index: one for index, one in guard.askers(task).items() if index not in wake_ups}
    return askers if {*askers, *wake_ups}.issuperset(range(len(answers))) else {}


@contextmanager
def guarded(guard: Guard, scope: Scope, node: Any, config: Any) -> Iterator[None]:
    """Have the guard review each question of one try of a task.

    The tools of one node share the task's answers, and come to them in any order.
    """
    settings, task, is_tool_node = config["configurable"], scope.path, scope.is_tool_node
    scratchpad = settings[SCRATCHPAD]
    next_index, answers = scratchpad.interrupt_counter, scratchpad.resume
    renamed: list[tuple[Any, str]] = []
    tools = ToolAnswers(scope, scratchpad, _askers(guard, task, answers)) if is_tool_node else None

    def review() -> int:
        # Projects import `interrupt()` by name, so we replace the counter that it calls first.
        value = sys._getframe(1).f_locals.get("value")
        if (is_wait := guard.is_wait(value)) and is_tool_node:
            # The next answer may be that of another tool's question.
            guard.keep(task)
            return len(answers)
        index = next_index()
        while not is_wait and index < len(answers) and guard.is_wake_up(answers[index]):
            index = next_index()
        index = tools.index_for(value, index) if tools else index
        verdict = guard.review(task, index, value, node)
        if verdict.own_id:
            renamed.append((value, verdict.own_id))
        if verdict.is_another:
            if scratchpad.get_null_resume(True) is not None or answers[index:]:
                guard.answers_dropped()
            del answers[index:]
            settings[_SEND]([(RESUME, answers)])
        elif index == len(answers) and verdict.own_id in (by_id := settings.get(_RESUME_MAP) or {}):
            answers.append(by_id[verdict.own_id])
        return index

    object.__setattr__(scratchpad, "interrupt_counter", review)
    try:
        yield
    except GraphInterrupt as pause:
        for one in pause.args[0] if pause.args else ():
            if asker := tools and tools.asker_of(one.value):
                guard.shown(task, len(answers), one.value, asker)
            one.id = next((key for value, key in reversed(renamed) if value is one.value), one.id)
        raise
    finally:
        if is_tool_node and (len(answers) > 1 or any(map(guard.is_wake_up, answers))):
            # `interrupt()` saves the answers only up to its own, and the last save counts.
            settings[_SEND]([(RESUME, answers)])
        object.__setattr__(scratchpad, "interrupt_counter", next_index)

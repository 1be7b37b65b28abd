"""Following each tool call of a run, to give it a `Scope` and to keep its result.

A node that makes several calls writes their results together, so LangGraph loses them all if one
call raises or the run is stopped.
"""

import asyncio
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import PendingWrite
from langgraph.types import Command

from agentseek.core.compat.parts import required
from agentseek.core.halting import stay_halted
from agentseek.core.scopes import current_scope

_TOOL_NODE = "langgraph.prebuilt.tool_node"
# No graph has this channel, so LangGraph passes over a write to it.
_RESULT = "__tool_result__"

Update = list[tuple[str, Any]]


class ToolCalls:
    """Those of one task."""

    def __init__(self) -> None:
        self.results: dict[str, Any] = {}
        self.running: set[asyncio.Task[Any] | None] = set()

    async def finish(self, seconds: float | None = None) -> None:
        if running := [*filter(None, self.running)]:
            await asyncio.wait(running, timeout=seconds)

    def as_writes(self) -> Iterator[tuple[str, Update]]:
        """Each under the id of a task of its own, or LangGraph would take the node for finished."""
        for call_id, result in list(self.results.items()):
            if update := list(_update_of(result)):
                yield str(uuid5(NAMESPACE_OID, repr(call_id))), [(_RESULT, [call_id, update])]


def saved_results(writes: Iterable[PendingWrite]) -> dict[str, Update]:
    """By call id, what each finished call of an unfinished node would have written."""
    return {value[0]: value[1] for _, channel, value in writes if channel == _RESULT}


# None inside a call: what a tool's own tools return is no result of the node.
_calls: ContextVar[ToolCalls | None] = ContextVar("tool_calls", default=None)


@contextmanager
def task_tool_calls(calls: ToolCalls | None) -> Iterator[None]:
    token = _calls.set(calls)
    try:
        yield
    finally:
        # An abandoned generator is closed in another context.
        with suppress(ValueError):
            _calls.reset(token)


def is_tool_node(node: Any) -> bool:
    return _TOOL_NODE in sys.modules and isinstance(node, sys.modules[_TOOL_NODE].ToolNode)


def follow_tool_calls() -> None:
    """Outside a run, where there is no scope, LangChain works as ever."""
    _follow_tools()
    # Importing it would slow the start of a project that does not use it.
    if _TOOL_NODE in sys.modules:
        _follow_tool_nodes()


@cache
def _follow_tools() -> None:
    def call_id(tool: BaseTool, *args: Any, tool_call_id: str | None = None, **_: Any) -> Any:
        return tool_call_id

    BaseTool.run = _following(BaseTool.run, call_id, _tool_scope)  # type: ignore[method-assign]
    BaseTool.arun = _afollowing(BaseTool.arun, call_id, _tool_scope)  # type: ignore[method-assign]


@cache
def _follow_tool_nodes() -> None:
    """Its middleware may redact or replace what the tool has returned."""

    def call_id(node: Any, call: dict[str, Any], *_: Any) -> Any:
        return call["id"]

    node = required("langgraph-prebuilt", f"{_TOOL_NODE}:ToolNode")
    for name, following in (("_run_one", _following), ("_arun_one", _afollowing)):
        run = required("langgraph-prebuilt", f"{_TOOL_NODE}:ToolNode.{name}")
        setattr(node, name, following(run, call_id, lambda *_, **__: nullcontext()))


def _following(run: Any, id_of: Callable[..., Any], around: Callable[..., Any]) -> Any:
    @wraps(run)
    def following(*args: Any, **kwargs: Any) -> Any:
        calls = _calls.get()
        with task_tool_calls(None), around(*args, **kwargs):
            result = _noting_errors(run(*args, **kwargs))
        if calls and (call_id := id_of(*args, **kwargs)):
            calls.results[call_id] = result
        return result

    return following


def _afollowing(run: Any, id_of: Callable[..., Any], around: Callable[..., Any]) -> Any:
    @wraps(run)
    async def following(*args: Any, **kwargs: Any) -> Any:
        calls, task = _calls.get() or ToolCalls(), asyncio.current_task()
        calls.running.add(task)
        try:
            with task_tool_calls(None), around(*args, **kwargs):
                result = _noting_errors(await run(*args, **kwargs))
        finally:
            calls.running.discard(task)
        if call_id := id_of(*args, **kwargs):
            calls.results[call_id] = result
        return result

    return following


def _tool_scope(
    tool: BaseTool, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any
) -> AbstractContextManager[None]:
    if (scope := current_scope.get()) is None:
        return nullcontext()
    stay_halted()
    describe = partial(_description, tool, tool_input)
    # Numbered too, since some models use an id again.
    kind = None if tool_call_id is None else f"tool {tool_call_id}"
    inner = scope.next(kind) if kind else scope.below()
    if not (kind and scope.is_tool_node):
        inner.retries_an_equal_call(describe)
    if not (kind and scope.has_saved_calls):
        inner.known_by(describe)
    return inner.entered(kind and (kind, None))


def _noting_errors(result: Any) -> Any:
    """With `handle_tool_error`, a tool returns its error. Middleware may then try it again."""
    scope = current_scope.get()
    if (
        isinstance(result, ToolMessage)
        and result.status == "error"
        and scope
        and not scope.namespace
    ):
        scope.has_failed = True
    return result


def _description(tool: BaseTool, given: Any) -> tuple[str, Any]:
    """Without what was injected, such as the state and the call's id."""
    if isinstance(given, dict):
        given = {name: given[name] for name in given.keys() & tool.args}
    return f"The tool {tool.name}", given


def _update_of(result: Any) -> Iterator[tuple[str, Any]]:
    for part in result if isinstance(result, list) else [result]:
        if isinstance(part, ToolMessage):
            yield "messages", [part]
        elif isinstance(part, Command) and part.graph is None and isinstance(part.update, dict):
            yield from part.update.items()

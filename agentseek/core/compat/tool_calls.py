"""Following each tool call of a run, to give it a `Scope` and to keep its result.

A node that makes several calls writes their results together, so LangGraph loses them all if one
call raises or the run is stopped.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.checkpoint.base import PendingWrite
from langgraph.types import Command

from agentseek.core.compat.parts import optional, patch
from agentseek.core.contexts import setting
from agentseek.core.halting import stay_halted
from agentseek.core.scopes import current_scope

# None if the installed `langgraph-prebuilt` cannot be imported beside the installed LangGraph.
ToolNode = optional("langgraph.prebuilt:ToolNode")
# No graph has this channel, so LangGraph passes over a write to it.
_RESULT = "__tool_result__"

Update = list[tuple[str, Any]]


class ToolCalls:
    """The tool calls of one task."""

    def __init__(self) -> None:
        self.results: dict[str, Any] = {}
        self.running: set[asyncio.Task[Any] | None] = set()

    async def finish(self, seconds: float | None = None) -> None:
        if running := [*filter(None, self.running)]:
            await asyncio.wait(running, timeout=seconds)

    def as_writes(self) -> Iterator[tuple[str, Update]]:
        """Each result gets a task id of its own, or LangGraph would take the node for finished."""
        for call_id, result in list(self.results.items()):
            if update := list(_update_of(result)):
                yield str(uuid5(NAMESPACE_OID, repr(call_id))), [(_RESULT, [call_id, update])]


def saved_results(writes: Iterable[PendingWrite]) -> dict[str, Update]:
    """By call id, what each finished call of an unfinished node would have written."""
    return {value[0]: value[1] for _, channel, value in writes if channel == _RESULT}


# None inside a call: what a tool's own tools return is no result of the node.
current_calls: ContextVar[ToolCalls | None] = ContextVar("tool_calls", default=None)


def is_tool_node(node: Any) -> bool:
    return ToolNode is not None and isinstance(node, ToolNode)


def follow_tool_calls() -> None:
    """Call this once. Outside a run, where there is no scope, LangChain works as ever."""

    def of_tool(tool: BaseTool, *args: Any, tool_call_id: str | None = None, **_: Any) -> Any:
        return tool_call_id

    def of_node(node: Any, call: dict[str, Any], *_: Any) -> Any:
        return call["id"]

    patch(BaseTool, "run", _following(BaseTool.run, of_tool, _tool_scope))
    patch(BaseTool, "arun", _afollowing(BaseTool.arun, of_tool, _tool_scope))
    if ToolNode:
        # The node's middleware may redact or replace what the tool has returned.
        patch(ToolNode, "_run_one", _following(ToolNode._run_one, of_node, _no_scope))
        patch(ToolNode, "_arun_one", _afollowing(ToolNode._arun_one, of_node, _no_scope))


def _following(run: Any, id_of: Callable[..., Any], around: Callable[..., Any]) -> Any:
    @wraps(run)
    def following(*args: Any, **kwargs: Any) -> Any:
        calls = current_calls.get()
        with setting(current_calls, None), around(*args, **kwargs):
            result = _noting_errors(run(*args, **kwargs))
        if calls and (call_id := id_of(*args, **kwargs)):
            calls.results[call_id] = result
        return result

    return following


def _afollowing(run: Any, id_of: Callable[..., Any], around: Callable[..., Any]) -> Any:
    @wraps(run)
    async def following(*args: Any, **kwargs: Any) -> Any:
        calls, task = current_calls.get() or ToolCalls(), asyncio.current_task()
        calls.running.add(task)
        try:
            with setting(current_calls, None), around(*args, **kwargs):
                result = _noting_errors(await run(*args, **kwargs))
        finally:
            calls.running.discard(task)
        if call_id := id_of(*args, **kwargs):
            calls.results[call_id] = result
        return result

    return following


def _no_scope(*_: Any, **__: Any) -> AbstractContextManager[None]:
    return nullcontext()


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
    inner.tool = tool
    if not (kind and scope.is_tool_node):
        inner.retries_an_equal_call(describe)
    if not (kind and scope.has_saved_calls):
        inner.known_by(describe)
    return inner.entered(kind and (kind, None))


def _noting_errors(result: Any) -> Any:
    """With `handle_tool_error`, a tool returns its error. Middleware may then try it again."""
    scope = current_scope.get()
    is_error = isinstance(result, ToolMessage) and result.status == "error"
    if is_error and scope and not scope.namespace:
        scope.has_failed = True
    return result


def _description(tool: BaseTool, given: Any) -> tuple[str, Any]:
    """A call's tool and arguments, without what was injected, such as the state."""
    if isinstance(given, dict):
        given = {name: given[name] for name in given.keys() & tool.args}
    return f"The tool {tool.name}", given


def without_injected(arguments: Any) -> Any:
    """For the arguments that a callback is told of, in the scope of their tool call.

    langchain-core 1.3 leaves out the state and the like only if the tool has an `args_schema`.
    """
    tool = getattr(current_scope.get(), "tool", None)
    if tool is None or tool.args_schema is not None or not isinstance(arguments, dict):
        return arguments
    injected = tool.get_input_schema().model_fields.keys() - tool.args.keys()
    return {name: value for name, value in arguments.items() if name not in injected}


def _update_of(result: Any) -> Iterator[tuple[str, Any]]:
    for part in result if isinstance(result, list) else [result]:
        if isinstance(part, ToolMessage):
            yield "messages", [part]
        elif isinstance(part, Command) and part.graph is None and isinstance(part.update, dict):
            yield from part.update.items()

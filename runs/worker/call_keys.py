"""Naming a run's calls that start a child or make a thread, so that a replay finds what they made.

A call is known by its place in the graph, by what it asks for, and by its order among equal calls
there. So a replay that asks for something else never gets an earlier call's child.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from agentseek.core.compat.branches import current_branch
from agentseek.core.fingerprints import fingerprint
from agentseek.core.scopes import Scope, current_scope
from assistants.graph_config import without_server_keys


class CallKeys:
    """One attempt's. Any operating-system thread may use it."""

    def __init__(self) -> None:
        self._counters: defaultdict[str, Iterator[int]] = defaultdict(count)

    def next(self, *asked: Any) -> str:
        """Empty outside a node, and in a `once` function, which no replay calls again."""
        scope = current_scope.get()
        if scope is None or not scope.path or scope.is_in_transaction:
            return ""
        what = fingerprint(_lasting(list(asked)))
        branch, is_sure = current_branch(scope).next(what)
        kind = fingerprint([_place_of(scope), branch if is_sure else None, what])
        return fingerprint([kind, next(self._counters[kind])])


def _place_of(scope: Scope) -> list[Any]:
    """Without the id of the root graph's task, which changes if its step was not saved."""
    names = list(scope.lasting_path)
    for call in scope.outwards():
        if call.describe and call.parent:
            # The id of a tool call tells it from an equal one beside it.
            names += call.parent.lasting_path + (call.path[-1:] if call.parent.is_tool_node else ())
    return [scope.root.place, [name for name in names if name != scope.path[0]]]


def _lasting(value: Any) -> Any:
    """A request's JSON, without what LangGraph and the server make up anew in each attempt."""
    if isinstance(value, list):
        return list(map(_lasting, value))
    if not isinstance(value, dict):
        return value
    if isinstance(settings := value.get("configurable"), dict):
        value = value | {"configurable": without_server_keys(settings), "metadata": None}
    elif "content" in value and ("role" in value or "type" in value):
        value = value | {"id": None}
    return {name: _lasting(part) for name, part in value.items()}

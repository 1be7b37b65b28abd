"""Naming a run's calls that start a child or make a thread, so that a replay finds what they made.

A call is known by its place in the graph, by what it asks for, and by its order among equal calls
there. So a replay that asks for something else never gets an earlier call's child.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import Any

from agentseek.core.compat.branches import current_branch
from agentseek.core.fingerprints import fingerprint
from agentseek.core.scopes import Scope, current_scope
from assistants.graph_config import without_server_keys

# Not "remove": the id of such a message says which one to remove.
_MESSAGE_KINDS = (
    *("human", "user", "ai", "assistant", "system", "developer", "tool", "function", "chat"),
    "AIMessageChunk",
)
# LangChain puts a prefix before it, and may put a number after it.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class CallKeys:
    """One attempt's. Any operating-system thread may use it."""

    def __init__(self) -> None:
        self._counters: defaultdict[str, Iterator[int]] = defaultdict(count)

    def next(self, *asked: Any) -> str:
        """Empty outside a node, and in a `once` function, which no replay calls again."""
        scope = current_scope.get()
        if scope is None or not scope.path or scope.is_in_transaction:
            return ""
        what = fingerprint(_without_made_up_ids(_with_lasting_config(list(asked))))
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


def _with_lasting_config(request: Any) -> Any:
    """Without what each attempt adds anew to a node's config, which RemoteGraph passes on."""
    if isinstance(request, list):
        return list(map(_with_lasting_config, request))
    match request:
        case {"config": {"configurable": dict(settings)} as config}:
            lasting = {"configurable": without_server_keys(settings), "metadata": None}
            return {**request, "config": {**config, **lasting}}
        case {"method": str(), "params": params}:
            # A command of the thread protocol.
            return {**request, "params": _with_lasting_config(params)}
    return request


def _without_made_up_ids(value: Any) -> Any:
    """LangChain and LangGraph give a message that has no id a new one in each attempt."""
    if isinstance(value, list):
        return list(map(_without_made_up_ids, value))
    if not isinstance(value, dict):
        return value
    is_message = "content" in value and value.get("type", value.get("role")) in _MESSAGE_KINDS
    if is_message and isinstance(key := value.get("id"), str) and _UUID.search(key):
        value = value | {"id": None}
    return {name: _without_made_up_ids(part) for name, part in value.items()}

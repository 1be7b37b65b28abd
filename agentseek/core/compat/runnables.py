"""Where LangGraph's and LangChain's objects keep the functions that they were given."""

from typing import Any

from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel

_HOLDERS = (
    *("func", "afunc", "coroutine", "bound", "steps", "steps__", "first", "middle", "last"),
    *("tools_by_name", "_tools_by_name", "_wrap_tool_call", "_awrap_tool_call"),
)


def parts_of(runnable: Runnable[Any, Any]) -> list[Any]:
    if isinstance(runnable, Pregel):
        return [node.bound for node in runnable.nodes.values()]
    # Not `getattr`, which a binding passes on to its model.
    return [vars(runnable).get(name) for name in _HOLDERS]


def structure_of(graph: Pregel[Any, Any, Any, Any]) -> list[Any]:
    """The graph's edges, and for each conditional edge its targets and its function."""
    builder = getattr(graph, "builder", None)
    if builder is None:
        return []
    branches = [(x, branch) for x, some in builder.branches.items() for branch in some.values()]
    return [(*edge, None) for edge in (*builder.edges, *builder.waiting_edges)] + [
        (source, branch.ends, branch.path) for source, branch in branches
    ]

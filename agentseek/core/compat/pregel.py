"""Running a graph and reading its state, on any supported release of LangGraph."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from copy import copy
from typing import TYPE_CHECKING, Any

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Interrupt, StateUpdate

from agentseek.core.compat.parts import Feature, optional, patch, required
from agentseek.core.contexts import setting

is_interrupt_id: Callable[[str], bool] = required(
    "langgraph", "langgraph.pregel._utils:is_xxh3_128_hexdigest"
)

_RUNTIME_KEY = required("langgraph", "langgraph._internal._constants:CONFIG_KEY_RUNTIME")
_AS_INPUT = required("langgraph", "langgraph._internal._constants:INPUT")
_NO_WRITES = required("langgraph", "langgraph._internal._constants:NO_WRITES")

TOOLS_STREAM_MODE = Feature(
    'The stream mode "tools"', "langgraph", "1.2", optional("langgraph.pregel._tools:") is not None
)

# Whether LangGraph can stop a graph between two steps. If not, the next step's tasks stop it.
_DRAINS_BY_ITSELF = optional("langgraph.runtime:RunControl") is not None

if TYPE_CHECKING or _DRAINS_BY_ITSELF:
    from langgraph.errors import GraphDrained as GraphDrained
    from langgraph.runtime import RunControl as RunControl
else:

    class GraphDrained(GraphBubbleUp):
        """The graph was stopped between two steps, and can go on from its last checkpoint."""

    class RunControl:
        drain_requested = False

        def request_drain(self) -> None:
            self.drain_requested = True


def control_arguments(control: RunControl) -> dict[str, Any]:
    """The keywords that hand the control to `astream`."""
    return {"control": control} if _DRAINS_BY_ITSELF else {}


def response_schema(interrupt: Interrupt) -> Any:
    return getattr(interrupt, "response_schema", None)


async def write_to_channels(
    graph: Pregel[Any, Any, Any, Any], config: RunnableConfig, values: dict[str, Any]
) -> RunnableConfig:
    """Save a checkpoint with these values, and with the same nodes to run next as its parent.

    An update as a node would replace the next nodes. An update as an input leaves them.
    """
    values = values or {_NO_WRITES: None}
    opened = copy(graph)
    opened.input_channels = list(values)
    return await opened.abulk_update_state(config, [[StateUpdate(values, _AS_INPUT)]])


def nodes_that_raised(error: BaseException) -> list[str]:
    """The nodes, from the root graph's inwards. Each graph adds a note as the error passes."""
    notes = dict.fromkeys(map(str, reversed(getattr(error, "__notes__", ()))))
    found = (re.match("During task with name '(.*)' and id", note) for note in notes)
    return [match[1] for match in found if match]


class _NothingToSave(Future[None]):
    def __await__(self) -> Iterator[None]:
        return iter(())


def allow_subgraphs_without_checkpoints() -> None:
    """Subgraphs inherit our `durability="sync"`, under which LangGraph waits for its last save
    after each step. A subgraph with `checkpointer=False` has made no save, and would fail there.
    """
    nothing = _NothingToSave()
    nothing.set_result(None)
    patch(
        required("langgraph", "langgraph.pregel._loop:PregelLoop"), "_put_checkpoint_fut", nothing
    )


def ambient_config(
    config: RunnableConfig, store: BaseStore, context: Any
) -> AbstractContextManager[None]:
    """Make `get_config()`, `get_store()` and `get_runtime()` work outside a graph."""
    configurable = config["configurable"] | {_RUNTIME_KEY: Runtime(context=context, store=store)}
    return setting(var_child_runnable_config, config | {"configurable": configurable})


# The key of metadata under which a `ToolNode` names the call that is running.
TOOL_CALL_KEY = "lc_tool_call_id"


def is_inside_tool(metadata: dict[str, Any]) -> bool:
    """Whether a streamed message with this metadata was written while a tool ran.

    An older `ToolNode` does not name the call, and is known only by its usual name.
    """
    return TOOL_CALL_KEY in metadata or metadata.get("langgraph_node") == "tools"


def task_of(metadata: dict[str, Any]) -> str:
    """The step and place of the task that wrote a streamed message. A retry may change its id."""
    return f"{metadata.get('langgraph_step')} {metadata.get('langgraph_path')}"


def graph_namespace(metadata: dict[str, Any]) -> tuple[str, ...]:
    """The namespace of the graph in which a streamed message with this metadata was written."""
    levels = metadata.get("langgraph_checkpoint_ns", "").split("|")[:-1]
    # A `@task` adds a level, though it runs in its caller's graph. Its path holds the caller's.
    path = metadata.get("langgraph_path", ())
    while len(path) == 4 and path[3] is True:
        levels, path = levels[:-1], path[1]
    return tuple(levels)

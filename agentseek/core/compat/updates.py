"""Ending a step that was cut short, in one checkpoint, without running any of the graph's edges."""

import copy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.types import StateSnapshot

from agentseek.core.compat.parts import required

_Node = required("langgraph", "langgraph.pregel._read:PregelNode")
_Write = required("langgraph", "langgraph.pregel._write:ChannelWrite")
_Entry = required("langgraph", "langgraph.pregel._write:ChannelWriteTupleEntry")
_NODE = "__stopped__"


async def end_step(
    graph: Any, state: StateSnapshot, write: tuple[str, Any], metadata: dict[str, Any]
) -> RunnableConfig:
    """Save what the step's finished tasks wrote to the state, then `write`. Nothing is next."""
    saved = await graph.checkpointer.aget_tuple(state.config)
    keys = set(graph.stream_channels_list)
    # An update would drop these, although the state has shown them.
    writes = [(key, value) for _, key, value in saved.pending_writes or () if key in keys] + [write]
    single = {key: value for key, value in writes if isinstance(graph.channels[key], LastValue)}
    writes = [*single.items(), *(pair for pair in writes if pair[0] not in single)]
    node = _Node(channels=[], triggers=[], writers=[_Write([_Entry(lambda _: writes)])])
    graph = copy.copy(graph)
    graph.nodes = {**graph.nodes, _NODE: node}
    place = {"thread_id": state.config["configurable"]["thread_id"], "checkpoint_ns": ""}
    return await graph.aupdate_state({"configurable": place, "metadata": metadata}, {}, _NODE)

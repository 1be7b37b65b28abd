"""Ending a step that was cut short, in one checkpoint, without running any of the graph's edges."""

import copy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.types import StateSnapshot

from agentseek.core.compat.checkpoint import NULL_TASK_ID
from agentseek.core.compat.parts import required

_Node = required("langgraph", "langgraph.pregel._read:PregelNode")
_Write = required("langgraph", "langgraph.pregel._write:ChannelWrite")
_Entry = required("langgraph", "langgraph.pregel._write:ChannelWriteTupleEntry")
_RESUMING = required("langgraph", "langgraph._internal._constants:CONFIG_KEY_RESUMING")
_NODE = "__stopped__"


async def finished_writes(graph: Any, state: StateSnapshot) -> list[tuple[str, Any]]:
    """What the step's finished tasks wrote. The state shows it, but an input would drop it."""
    saved = await graph.checkpointer.aget_tuple(state.config)
    keys, tasks = set(graph.stream_channels_list), {NULL_TASK_ID, *(x.id for x in state.tasks)}
    writes = saved.pending_writes or ()
    return [(key, value) for task, key, value in writes if key in keys and task in tasks]


async def end_step(
    graph: Any,
    place: RunnableConfig,
    writes: list[tuple[str, Any]],
    run_id: str,
    metadata: dict[str, Any],
) -> RunnableConfig:
    """Save these writes, as a task with the run's id. Nothing is next."""
    single = {key: value for key, value in writes if isinstance(graph.channels[key], LastValue)}
    writes = [*single.items(), *(pair for pair in writes if pair[0] not in single)]
    node = _Node(channels=[], triggers=[], writers=[_Write([_Entry(lambda _: writes)])])
    graph = copy.copy(graph)
    graph.nodes = {**graph.nodes, _NODE: node}
    # With the run's id, so that deleting the run removes this too.
    config = {
        "configurable": place["configurable"] | {"checkpoint_ns": ""},
        "metadata": metadata | {"run_id": run_id},
    }
    return await graph.aupdate_state(config, {}, _NODE, task_id=run_id)


def as_new_input(config: RunnableConfig) -> RunnableConfig:
    """LangGraph would ignore the input of a run that has saved the newest checkpoint itself."""
    return {**config, "configurable": config["configurable"] | {_RESUMING: False}}

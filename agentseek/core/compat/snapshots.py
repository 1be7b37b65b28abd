"""Reading state snapshots where LangGraph's own would mislead, or fail."""

import copy
from itertools import count
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.types import PregelTask, StateSnapshot

from agentseek.core.compat.checkpoint import finished_tasks, handled_tasks, interrupts_by_task
from agentseek.core.compat.parts import optional, required

EMPTY_CHANNEL = required("langgraph", "langgraph._internal._typing:MISSING")
_SAVER = required("langgraph", "langgraph._internal._constants:CONFIG_KEY_CHECKPOINTER")
# Older releases go on showing an interrupt after it was answered, until its step ends.
_HIDES_ANSWERED = optional("langgraph.pregel._task_status:") is not None


async def with_open_interrupts(
    saver: BaseCheckpointSaver[Any], state: StateSnapshot, is_newest: bool
) -> StateSnapshot:
    """An older checkpoint is a record of its step, so it keeps the interrupts that were answered.

    No release lists the task of a node's error handler, so a question that the handler asks is
    shown on the task that failed.
    """
    tasks = [
        task._replace(state=await with_open_interrupts(saver, task.state, is_newest))
        if isinstance(task.state, StateSnapshot)
        else task
        for task in state.tasks
    ]
    state = state._replace(tasks=tuple(tasks))
    may_show_answered = is_newest and state.interrupts and not _HIDES_ANSWERED
    if not (may_show_answered or any(task.error for task in tasks)):
        return state
    saved = await saver.aget_tuple(state.config)
    writes = (saved and saved.pending_writes) or []
    waiting = interrupts_by_task(writes)
    if is_newest:
        tasks = [task._replace(interrupts=tuple(waiting.get(task.id, ()))) for task in tasks]
        finished = finished_tasks(writes) - handled_tasks(writes)
        state = state._replace(next=tuple(task.name for task in tasks if task.id not in finished))
    if failed := next((task for task in tasks if task.id in handled_tasks(writes)), None):
        shown = {one.id for task in tasks for one in task.interrupts}
        asked = {one.id: one for some in waiting.values() for one in some if one.id not in shown}
        asking = failed._replace(interrupts=(*failed.interrupts, *asked.values()))
        tasks = [asking if task is failed else task for task in tasks]
    interrupts = tuple(one for task in tasks for one in task.interrupts)
    return state._replace(tasks=tuple(tasks), interrupts=interrupts)


def without_validation(graph: Any) -> Any:
    """A copy that reads a state which its schema refuses, as after a deploy has added a field."""
    if not isinstance(graph, Pregel):
        return graph
    graph = copy.copy(graph)
    graph.nodes = {name: copy.copy(node) for name, node in graph.nodes.items()}
    for node in graph.nodes.values():
        node.mapper, node.subgraphs = None, [without_validation(x) for x in node.subgraphs]
    return graph


async def newest_try(
    saver: BaseCheckpointSaver[Any], subgraph: Any, state: StateSnapshot, task: PregelTask
) -> StateSnapshot | None:
    """The state of the newest try of this task's subgraph. LangGraph shows the first try."""
    place, tries = state.config["configurable"], []
    first = "|".join(filter(None, (place["checkpoint_ns"], f"{task.name}:{task.id}")))
    subgraph = without_validation(subgraph)
    for number in count():
        namespace = f"{first}|{number}" if number else first
        settings = {"thread_id": place["thread_id"], "checkpoint_ns": namespace, _SAVER: saver}
        found = await subgraph.aget_state({"configurable": settings})
        if found.created_at is None:
            break
        tries.append(found)
    return max(tries, key=lambda one: one.config["configurable"]["checkpoint_id"], default=None)

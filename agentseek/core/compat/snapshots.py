"""Making a state snapshot show exactly the interrupts that wait for an answer."""

from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import StateSnapshot

from agentseek.core.compat.checkpoint import finished_tasks, handled_tasks, interrupts_by_task
from agentseek.core.compat.parts import optional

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

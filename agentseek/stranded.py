"""Finding the paused threads that the graphs, as they are now, could not resume."""

from collections.abc import AsyncIterator
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import StateSnapshot

from agentseek.core.access import SERVER
from agentseek.core.db.bridge import db, is_passing
from agentseek.core.project import project
from checkpoints.saver import DjangoSaver
from checkpoints.serde import project_serde
from threads.models import Thread, ThreadStatus
from threads.state import at, thread_graph, unanswerable

_PAGE = 200
# LangGraph's channels that say which nodes are next.
_TRIGGER, _SENDS = "branch:to:", "__pregel_tasks"


async def paused_threads() -> AsyncIterator[Thread]:
    paused = Thread.objects.kept().light().filter(status=ThreadStatus.INTERRUPTED).order_by("pk")
    rest = paused
    while page := await db(lambda some: list(some[:_PAGE]), rest):
        for thread in page:
            yield thread
        rest = paused.filter(pk__gt=page[-1].pk)


async def obstacle(thread: Thread) -> str | None:
    """Why the thread could not be resumed, if there is a reason. It changes nothing."""
    if thread.graph_id not in project().graphs:
        return f"its graph {thread.graph_id!r} is gone"
    saver = DjangoSaver(serde=project_serde())
    try:
        async with thread_graph(SERVER, thread, saver=saver) as graph:
            state = await graph.aget_state(at(thread.pk), subgraphs=True)
    except Exception as error:
        if is_passing(error):
            raise
        return f"graph {thread.graph_id!r} cannot read its state: {error!r}"
    if gone := await _missing_nodes(saver, state):
        return f"it waits at {', '.join(sorted(gone))}, which graph {thread.graph_id!r} has lost"
    if lost := await unanswerable(saver, state):
        return f"no node of graph {thread.graph_id!r} would get the answer to {', '.join(lost)}"
    return None if state.tasks else f"graph {thread.graph_id!r} has nothing left to run for it"


async def _missing_nodes(saver: BaseCheckpointSaver[Any], state: StateSnapshot) -> set[str]:
    saved = await saver.aget_tuple(state.config) if state.created_at else None
    channels = saved.checkpoint["channel_values"] if saved else {}
    # A deferred node's channel holds more than None, and that node is not next yet.
    triggers = (name for name, value in channels.items() if value is None)
    waiting = {name.removeprefix(_TRIGGER) for name in triggers if name.startswith(_TRIGGER)}
    waiting |= {send.node for send in channels.get(_SENDS, ())}
    gone = waiting - {task.name for task in state.tasks}
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot):
            gone |= {f"{task.name}/{name}" for name in await _missing_nodes(saver, task.state)}
    return gone

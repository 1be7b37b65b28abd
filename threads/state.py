"""Reading a thread's state through its graph. The caller has checked access already."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, cast
from uuid import UUID

from django.db import Error as DatabaseError
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel._task_status import read_task_statuses
from langgraph.types import StateSnapshot
from langgraph_sdk.runtime import AccessContext

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.errors import NotFound
from assistants.graphs import FactoryError, Graph, open_graph
from checkpoints.saver import DjangoSaver
from checkpoints.serde import project_serde
from threads.models import Thread
from threads.schemas import CheckpointRef, HistoryQuery
from threads.snapshots import EMPTY
from threads.summary import Summary

HEAD = CheckpointRef()


def at(thread_id: UUID, checkpoint: CheckpointRef = HEAD) -> RunnableConfig:
    return {"configurable": {"thread_id": str(thread_id), **checkpoint.configurable()}}


@asynccontextmanager
async def thread_graph(
    caller: Caller,
    thread: Thread,
    purpose: AccessContext = "threads.read",
    saver: DjangoSaver | None = None,
) -> AsyncIterator[Graph]:
    """The graph that the thread's metadata names, built from its last run's config."""
    ids = {name: thread.metadata.get(name) for name in ("graph_id", "assistant_id")}
    settings = thread.config.get("configurable", {})
    own = ids | {"thread_id": str(thread.pk)} | caller.configurable()
    saver = saver or DjangoSaver(serde=project_serde())
    graph_id = thread.graph_id or ""
    async with AsyncExitStack() as stack:
        try:
            opening = open_graph(graph_id, purpose, {"configurable": settings | own}, saver)
            graph = await stack.enter_async_context(opening)
        except FactoryError:
            # One run with a context that the factory refuses must not make the thread unreadable.
            if purpose != "threads.read" or not settings:
                raise
            opening = open_graph(graph_id, purpose, {"configurable": own}, saver)
            graph = await stack.enter_async_context(opening)
        yield graph


async def read_state(
    caller: Caller, thread: Thread, checkpoint: CheckpointRef = HEAD, subgraphs: bool = False
) -> StateSnapshot:
    state = EMPTY
    if thread.graph_id is not None:
        async with thread_graph(caller, thread) as graph:
            state = await state_of(graph, at(thread.pk, checkpoint), subgraphs)
    if checkpoint.checkpoint_id and state.created_at is None:
        raise missing_checkpoint(thread.pk, checkpoint.checkpoint_id)
    return state


async def read_history(caller: Caller, thread: Thread, query: HistoryQuery) -> list[StateSnapshot]:
    if thread.graph_id is None:
        return []
    before = at(thread.pk, CheckpointRef(checkpoint_id=query.before)) if query.before else None
    place = at(thread.pk, query.checkpoint)
    page: dict[str, Any] = {"filter": query.metadata, "before": before, "limit": query.limit}
    saver = DjangoSaver(serde=project_serde())
    async with thread_graph(caller, thread, saver=saver) as graph:
        try:
            return [state async for state in graph.aget_state_history(place, **page)]
        except DatabaseError:
            raise
        except Exception:
            place["configurable"].setdefault("checkpoint_ns", "")
            return [await state_of(graph, x.config) async for x in saver.alist(place, **page)]


async def state_of(graph: Graph, place: RunnableConfig, subgraphs: bool = False) -> StateSnapshot:
    """As `aget_state`, but a state that the graph's own reducers or schema refuse can be read too.

    LangGraph saves a value before it looks at it, so one bad input would break every later read.
    """
    try:
        return await graph.aget_state(place, subgraphs=subgraphs)
    except DatabaseError:
        raise
    except Exception:
        saved = await cast(DjangoSaver, graph.checkpointer).aget_tuple(place)
        if saved is None:
            raise
    if "checkpoint_id" not in place["configurable"]:
        # Read by its id, a checkpoint leaves out the writes that are waiting on it.
        return await state_of(graph, saved.config, subgraphs)
    whole, shown = saved.checkpoint["channel_values"], graph.stream_channels_list
    return EMPTY._replace(
        values={name: value for name, value in whole.items() if name in shown},
        config=saved.config,
        metadata=saved.metadata,
        created_at=saved.checkpoint["ts"],
        parent_config=saved.parent_config,
    )


async def refresh_summary(caller: Caller, thread_id: UUID) -> None:
    """Bring the thread's row in line with its checkpoints, after they changed outside a run."""
    while thread := await db(Thread.objects.light().filter(pk=thread_id).first):
        try:
            summary = Summary.of(await read_state(caller, thread))
        except (NotFound, FactoryError):
            # Its graph is gone. The old copy may hold text that was just deleted.
            summary = Summary()
        if await db(summary.save, thread_id, thread.revision):
            return


async def unanswerable(saver: BaseCheckpointSaver[Any], state: StateSnapshot) -> set[str]:
    """The ids of saved, open interrupts whose node the graph no longer has.

    `state` is the newest one, read with its subgraphs.
    """
    saved = await saver.aget_tuple(state.config) if state.created_at else None
    statuses = read_task_statuses(saved.pending_writes or ()) if saved else {}
    asked = {one.id for status in statuses.values() for one in status.pending_interrupts}
    lost = asked - {one.id for one in state.interrupts}
    for task in state.tasks:
        if task.interrupts and isinstance(task.state, StateSnapshot):
            lost |= await unanswerable(saver, task.state)
    return lost


def missing_checkpoint(thread_id: UUID, checkpoint_id: str) -> NotFound:
    return NotFound(f"Thread {thread_id} has no checkpoint {checkpoint_id}.")

"""Reading a thread's state through its graph. The caller has checked access already."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, cast
from uuid import UUID

from django.db import Error as DatabaseError
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import PregelTask, StateSnapshot

from agentseek.core.auth.access import Caller
from agentseek.core.compat.checkpoint import (
    DELTA_SNAPSHOT_TYPES,
    TRANSCRIPT_TYPES,
    interrupts_by_task,
    is_state,
    triggered_nodes,
)
from agentseek.core.compat.sdk import AccessContext
from agentseek.core.compat.snapshots import with_open_interrupts, without_validation
from agentseek.core.db.bridge import db
from agentseek.core.errors import NotFound, RequestError
from agentseek.core.secrets import split_credentials
from assistants import service as assistants
from assistants.factories import Factory
from assistants.graphs import FactoryError, Graph, graphs, open_graph
from checkpoints.saver import DjangoSaver, project_saver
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
    # A thread keeps no credentials, and a factory may need its assistant's.
    defaults, credentials = split_credentials(await _assistant_context(caller, thread))
    settings = thread.config.get("configurable", defaults)
    own = credentials | ids | {"thread_id": str(thread.pk)} | caller.configurable()
    saver = saver or project_saver()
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


async def _assistant_context(caller: Caller, thread: Thread) -> dict[str, Any]:
    """The context of the thread's assistant, or else of the default one. Only a factory uses it."""
    if thread.graph_id is None or not isinstance(graphs().get(thread.graph_id), Factory):
        return {}
    for reference in (thread.metadata.get("assistant_id"), thread.graph_id):
        with suppress(RequestError):
            # Clients write the metadata, so it may name an assistant that is not theirs to run.
            assistant = await assistants.get_runnable(caller, str(reference))
            number = assistant.version_for(thread.pk)
            version = assistant if number == assistant.version else await db(assistant.at, number)
            if version.graph_id == thread.graph_id:
                return version.context
    return {}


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
    saver = project_saver()
    async with thread_graph(caller, thread, saver=saver) as graph:
        try:
            states = graph.aget_state_history(place, **page)
            return [await with_open_interrupts(saver, x, is_newest=False) async for x in states]
        except DatabaseError:
            raise
        except Exception:
            place["configurable"].setdefault("checkpoint_ns", "")
            return [await state_of(graph, x.config) async for x in saver.alist(place, **page)]


async def exact_state(
    graph: Graph, place: RunnableConfig, subgraphs: bool = False
) -> StateSnapshot:
    """As `aget_state`, with the interrupts that wait for an answer and no others."""
    state = await graph.aget_state(place, subgraphs=subgraphs)
    is_newest = "checkpoint_id" not in place["configurable"]
    return await with_open_interrupts(cast(DjangoSaver, graph.checkpointer), state, is_newest)


async def state_of(graph: Graph, place: RunnableConfig, subgraphs: bool = False) -> StateSnapshot:
    """As `exact_state`, but a state that the graph's own reducers or schema refuse can be read too.

    LangGraph saves a value before it looks at it, so one bad input would break every later read.
    """
    for reader in (lambda: graph, lambda: without_validation(graph)):
        try:
            return await exact_state(reader(), place, subgraphs)
        except DatabaseError:
            raise
        except Exception as error:
            refusal = error
    if (saved := await cast(DjangoSaver, graph.checkpointer).aget_tuple(place)) is None:
        raise refusal
    if "checkpoint_id" not in place["configurable"]:
        # Read by its id, a checkpoint leaves out the writes that are waiting on it.
        return await state_of(graph, saved.config, subgraphs)
    return _as_saved(saved, graph.stream_channels_list)


async def _state_without_graph(thread_id: UUID) -> StateSnapshot:
    """Enough for a summary. It lacks the values that only the graph's reducers can work out."""
    if (saved := await project_saver().aget_tuple(at(thread_id))) is None:
        return EMPTY
    whole = saved.checkpoint["channel_values"]
    replayed = DELTA_SNAPSHOT_TYPES + TRANSCRIPT_TYPES
    shown = [name for name in filter(is_state, whole) if not isinstance(whole[name], replayed)]
    waiting = interrupts_by_task(saved.pending_writes or ()).items()
    return _as_saved(saved, shown)._replace(
        next=tuple(triggered_nodes(whole)),
        tasks=tuple(PregelTask(key, "", (), None, tuple(some)) for key, some in waiting),
    )


def _as_saved(saved: CheckpointTuple, shown: Collection[str]) -> StateSnapshot:
    whole = saved.checkpoint["channel_values"]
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
            state = await read_state(caller, thread)
        except (NotFound, FactoryError):
            # The old copy cannot stay: it may hold text that was just deleted.
            state = await _state_without_graph(thread_id)
        if await db(Summary.of(state).save, thread):
            return


async def unanswerable(saver: BaseCheckpointSaver[Any], state: StateSnapshot) -> set[str]:
    """The ids of saved, open interrupts whose node the graph no longer has.

    `state` is the newest one, read with its subgraphs.
    """
    saved = await saver.aget_tuple(state.config) if state.created_at else None
    waiting = interrupts_by_task(saved.pending_writes or ()) if saved else {}
    asked = {one.id for some in waiting.values() for one in some}
    lost = asked - {one.id for one in state.interrupts}
    for task in state.tasks:
        if task.interrupts and isinstance(task.state, StateSnapshot):
            lost |= await unanswerable(saver, task.state)
    return lost


def subgraph_states(graph: Graph, state: StateSnapshot) -> Iterator[tuple[str, Any, StateSnapshot]]:
    """For each task that is inside a subgraph: its node, that subgraph, and the state there."""
    subgraphs = dict(graph.get_subgraphs()) if any(task.state for task in state.tasks) else {}
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot) and isinstance(subgraphs.get(task.name), Pregel):
            yield task.name, subgraphs[task.name], task.state


def missing_checkpoint(thread_id: UUID, checkpoint_id: str) -> NotFound:
    return NotFound(f"Thread {thread_id} has no checkpoint {checkpoint_id}.")

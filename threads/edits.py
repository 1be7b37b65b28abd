"""Changing a thread's state outside a run. The caller has checked access already."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import Any, cast
from uuid import UUID

from django.db import Error as DatabaseError
from django.dispatch import Signal
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue, UntrackedValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from langgraph.types import StateUpdate

from agentseek.core.auth.access import Caller
from agentseek.core.compat.pregel import write_to_channels
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import FenceLost
from agentseek.core.encoding import describe_error
from agentseek.core.errors import Conflict, Invalid, RequestError
from assistants.graphs import Graph
from threads.edit_saver import BranchSaver, EditSaver
from threads.models import Thread, ThreadStatus
from threads.schemas import CheckpointRef
from threads.state import HEAD, at, read_state, refresh_summary, thread_graph
from threads.stopped_edits import note_edit

# Sent with `thread`, `checkpoint_id` and `as_nodes` before an edit. A receiver may refuse it.
edit_wanted = Signal()

_MAX_TRIES = 50
# The one channel of a state that is not an object.
_WHOLE_STATE = "__root__"
_Edit = Callable[[Graph, RunnableConfig], Awaitable[RunnableConfig]]


async def edit_state(
    caller: Caller,
    thread_id: UUID,
    supersteps: Sequence[Sequence[StateUpdate]],
    checkpoint: CheckpointRef = HEAD,
    revision: int | None = None,
) -> RunnableConfig:
    """Apply the updates, and return the new checkpoint. Racing edits apply one after another.

    With `revision`, it is a Conflict if the thread's state is no longer that one.
    """

    async def edit(graph: Graph, config: RunnableConfig) -> RunnableConfig:
        saver = cast(EditSaver, graph.checkpointer)
        if saver.thread.has_waits:
            nodes = {update.as_node for step in supersteps for update in step}
            about = {"checkpoint_id": checkpoint.checkpoint_id, "as_nodes": nodes}
            await db(edit_wanted.send, Thread, thread=saver.thread, **about)
        made = await graph.abulk_update_state(config, supersteps)
        await note_edit(saver, made, supersteps)
        return made

    return await _edit(caller, thread_id, edit, checkpoint, revision=revision)


async def branch_state(
    caller: Caller, thread_id: UUID, origin: CheckpointTuple, values: Any
) -> RunnableConfig:
    """Make an edited child of a checkpoint, with the same nodes to run next."""

    async def edit(graph: Graph, config: RunnableConfig) -> RunnableConfig:
        writes = _as_writes(graph, values)
        if isinstance(given := origin.checkpoint["channel_values"].get(START), dict):
            # The input is applied next, and must not put back what the edit replaces.
            plain = {x for x in given.keys() & writes if isinstance(graph.channels[x], LastValue)}
            writes |= {START: given | {name: writes[name] for name in plain}} if plain else {}
        return await write_to_channels(graph, config, writes)

    checkpoint = CheckpointRef(checkpoint_id=origin.checkpoint["id"])
    # The thread may have gone on with another graph, which has other channels.
    ids = {k: v for k, v in origin.metadata.items() if k in ("graph_id", "assistant_id")}
    return await _edit(caller, thread_id, edit, checkpoint, BranchSaver, ids=ids)


def _as_writes(graph: Graph, values: Any) -> dict[str, Any]:
    if values == {}:
        return {}
    if _WHOLE_STATE in graph.channels:
        return {_WHOLE_STATE: values}
    if not isinstance(values, dict):
        raise Invalid("The update must be a JSON object.")
    known = [
        name
        for name in graph.stream_channels_list
        if not name.startswith("__") and not isinstance(graph.channels[name], UntrackedValue)
    ]
    if unknown := [name for name in values if name not in known]:
        keys = ", ".join(known) or "none"
        raise Invalid(f"The state has no key {unknown[0]!r}. Its keys are: {keys}.")
    return dict(values)


async def _edit(
    caller: Caller,
    thread_id: UUID,
    edit: _Edit,
    checkpoint: CheckpointRef,
    saver_class: type[EditSaver] = EditSaver,
    revision: int | None = None,
    ids: dict[str, Any] | None = None,
) -> RunnableConfig:
    for tries in count(1):
        thread = await db(Thread.objects.light().kept().find, thread_id)
        if thread.status == ThreadStatus.BUSY:
            raise Conflict("The thread has a pending or running run. Wait for it, or cancel it.")
        if revision not in (None, thread.revision):
            raise Conflict("The thread's state has changed.")
        thread.metadata |= ids or {}
        if thread.graph_id is None:
            raise RequestError("The thread has no graph yet. Run one, or set metadata.graph_id.")
        if checkpoint.checkpoint_id:
            await read_state(caller, thread, checkpoint)
        saver = saver_class(thread)
        try:
            made = await _apply(caller, thread, saver, edit, checkpoint)
            break
        except FenceLost:
            # Starting again would apply the supersteps that are saved a second time.
            if saver.has_saved or tries == _MAX_TRIES:
                raise Conflict("Others changed this thread's state during the update.") from None
            await asyncio.sleep(random.uniform(0, 0.01 * tries))
    await refresh_summary(caller, thread_id)
    return made


async def _apply(
    caller: Caller, thread: Thread, saver: EditSaver, edit: _Edit, checkpoint: CheckpointRef
) -> RunnableConfig:
    config = at(thread.pk, checkpoint)
    config["configurable"].setdefault("checkpoint_ns", "")
    config["metadata"] = {"graph_id": thread.graph_id}
    async with thread_graph(caller, thread, "threads.update", saver) as graph:
        saver.graph = graph
        try:
            made = await edit(graph, config)
        except (FenceLost, DatabaseError, RequestError):
            raise
        except Exception as error:
            # The graph's reducers and edges ran on the client's values, and refused them.
            cause = ": ".join(describe_error(error).values())
            raise RequestError(f"The update was refused: {cause}") from None
    await saver.flush()
    return made

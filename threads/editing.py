"""Changing a thread's state outside a run. The caller has checked access already."""

import asyncio
import random
from collections.abc import Sequence
from itertools import count
from uuid import UUID

from django.db import Error as DatabaseError
from langchain_core.runnables import RunnableConfig
from langgraph.types import StateUpdate

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import FenceLost
from agentseek.core.errors import Conflict, RequestError
from threads.edit_saver import EditSaver
from threads.models import Thread, ThreadStatus
from threads.schemas import CheckpointRef
from threads.state import HEAD, at, read_state, refresh_summary, thread_graph

_MAX_TRIES = 50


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
    for tries in count(1):
        thread = await db(Thread.objects.light().kept().find, thread_id)
        if thread.status == ThreadStatus.BUSY:
            raise Conflict("The thread has a pending or running run. Wait for it, or cancel it.")
        if revision not in (None, thread.revision):
            raise Conflict("The thread's state has changed.")
        if thread.graph_id is None:
            raise RequestError("The thread has no graph yet. Run one, or set metadata.graph_id.")
        if checkpoint.checkpoint_id:
            await read_state(caller, thread, checkpoint)
        saver = EditSaver(thread)
        try:
            made = await _apply(caller, thread, saver, supersteps, checkpoint)
        except FenceLost:
            # Starting again would apply the supersteps that are saved a second time.
            if saver.has_saved or tries == _MAX_TRIES:
                raise Conflict("Others changed this thread's state during the update.") from None
            await asyncio.sleep(random.uniform(0, 0.01 * tries))
        else:
            break
    await refresh_summary(caller, thread_id)
    return made


async def _apply(
    caller: Caller,
    thread: Thread,
    saver: EditSaver,
    supersteps: Sequence[Sequence[StateUpdate]],
    checkpoint: CheckpointRef,
) -> RunnableConfig:
    config = at(thread.pk, checkpoint)
    config["configurable"].setdefault("checkpoint_ns", "")
    config["metadata"] = {"graph_id": thread.graph_id}
    async with thread_graph(caller, thread, "threads.update", saver) as graph:
        saver.graph = graph
        try:
            made = await graph.abulk_update_state(config, supersteps)
        except (FenceLost, DatabaseError, RequestError):
            raise
        except Exception as error:
            # The graph's reducers and edges ran on the client's values, and refused them.
            raise RequestError(f"The update was refused: {type(error).__name__}: {error}") from None
    await saver.flush()
    return made

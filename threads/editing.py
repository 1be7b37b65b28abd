"""Changing a thread's state outside a run. The caller has checked access already."""

import asyncio
import random
from collections.abc import Collection, Sequence
from itertools import count
from typing import Any, Self
from uuid import UUID, uuid4

from django.db import Error as DatabaseError
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.types import StateUpdate
from pydantic import BaseModel, ValidationError

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import Fence, FenceLost
from agentseek.core.errors import Conflict, RequestError
from assistants.graphs import Graph
from threads.fenced import FencedSaver
from threads.models import Thread, ThreadStatus
from threads.schemas import CheckpointRef
from threads.state import (
    HEAD,
    at,
    read_state,
    refresh_summary,
    thread_graph,
)

_MAX_TRIES = 50


class EditFence(Fence):
    """Holds while the thread is not busy and nobody else has changed its state.

    An edit's first commit moves the revision to a number of its own, which shuts out any other
    edit that began from the same state.
    """

    def __init__(self, thread: Thread) -> None:
        self.thread_id = thread.pk
        self.revisions = (thread.revision, uuid4().int >> 76)

    @classmethod
    def still_held(cls, fences: list[Self]) -> Collection[Self]:
        idle = Thread.objects.exclude(status=ThreadStatus.BUSY)
        return [
            fence
            for fence in sorted(fences, key=lambda fence: fence.thread_id)
            if idle.filter(pk=fence.thread_id, revision__in=fence.revisions).update(
                revision=fence.revisions[1]
            )
        ]


class EditSaver(FencedSaver):
    """Saves no value that the graph's Pydantic state refuses, since every later run would fail."""

    graph: Graph

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if not config["configurable"].get("checkpoint_ns"):
            _validate(self.graph, checkpoint["channel_values"], new_versions)
        return await super().aput(config, checkpoint, metadata, new_versions)


async def edit_state(
    caller: Caller,
    thread_id: UUID,
    supersteps: Sequence[Sequence[StateUpdate]],
    checkpoint: CheckpointRef = HEAD,
) -> RunnableConfig:
    """Apply the updates, and return the new checkpoint. Racing edits apply one after another."""
    for tries in count(1):
        thread = await db(Thread.objects.light().kept().find, thread_id)
        if thread.status == ThreadStatus.BUSY:
            raise Conflict("The thread has a pending or running run. Wait for it, or cancel it.")
        if thread.graph_id is None:
            raise RequestError("The thread has no graph yet. Run one, or set metadata.graph_id.")
        if checkpoint.checkpoint_id:
            await read_state(caller, thread, checkpoint)
        try:
            made = await _apply(caller, thread, supersteps, checkpoint)
        except FenceLost:
            if tries == _MAX_TRIES:
                raise Conflict("Others keep changing this thread's state. Try again.") from None
            await asyncio.sleep(random.uniform(0, 0.01 * tries))
        else:
            break
    await refresh_summary(caller, thread_id)
    return made


async def _apply(
    caller: Caller,
    thread: Thread,
    supersteps: Sequence[Sequence[StateUpdate]],
    checkpoint: CheckpointRef,
) -> RunnableConfig:
    saver = EditSaver(EditFence(thread))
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


def _validate(graph: Graph, values: dict[str, Any], changed: Collection[str]) -> None:
    schema = getattr(getattr(graph, "builder", None), "state_schema", None)
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return
    # Other kinds of channel save something else than their value.
    fields = {
        name: values[name]
        for name in values.keys() & schema.model_fields
        if isinstance(graph.channels.get(name), LastValue | BinaryOperatorAggregate)
    }
    try:
        schema(**fields)
    except ValidationError as error:
        # Only what this edit changes, so that a state can be built up or repaired key by key.
        if any(x["loc"] and x["loc"][0] in fields.keys() & changed for x in error.errors()):
            raise

"""Saving an edit of a thread's state: all of it or nothing, and only while no run is going on."""

from collections.abc import Collection
from typing import Any, Self
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.checkpoint.base import CheckpointTuple
from pydantic import BaseModel, ValidationError

from agentseek.core.db.writer import Fence, Operation, writer
from assistants.graphs import Graph
from checkpoints.operations import Put, PutWrites, Save
from threads.fenced_saver import FencedSaver
from threads.models import Thread, ThreadStatus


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


class SaveEdit(Operation[None]):
    """A checkpoint and its writes, in one commit."""

    def __init__(self, saves: list[Save]) -> None:
        self.saves, self.size = saves, sum(save.size for save in saves)

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        Save.apply(alias, [save for operation in batch for save in operation.saves])


class EditSaver(FencedSaver):
    """Holds its writes back until `flush`, or until a later superstep reads them."""

    graph: Graph

    def __init__(self, thread: Thread) -> None:
        super().__init__(EditFence(thread), thread)
        self.thread = thread
        self._held: list[Save] = []
        # Lists, since copies of the saver must share them.
        self._commits: list[SaveEdit] = []
        self._first_read: list[CheckpointTuple | None] = []

    @property
    def edited(self) -> CheckpointTuple | None:
        """The checkpoint that the edit began from, once LangGraph has read it."""
        return self._first_read[0] if self._first_read else None

    @property
    def has_saved(self) -> bool:
        return bool(self._commits)

    def take_held(self) -> list[Save]:
        """The writes that are held back, for a caller that commits them itself."""
        held = self._held.copy()
        self._held.clear()
        return held

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        saved = await super().aget_tuple(config)
        if not self._first_read:
            self._first_read.append(saved)
        return saved

    async def flush(self) -> None:
        if self._held:
            saves = SaveEdit(self.take_held())
            await writer().write(self._fenced(saves))
            self._commits.append(saves)

    async def _aput(self, put: Put) -> RunnableConfig:
        if not put.config["configurable"].get("checkpoint_ns"):
            _validate(self.graph, put.checkpoint["channel_values"], put.new_versions)
        self._held.append(self._of_checkpoint(put))
        return self._held[-1].result

    async def _aput_writes(self, put: PutWrites) -> None:
        self._held.append(self._of_writes(put))


class BranchSaver(EditSaver):
    """LangGraph takes the edit for an input, and would record it as one."""

    async def _aput(self, put: Put) -> RunnableConfig:
        return await super()._aput(put._replace(metadata=put.metadata | {"source": "update"}))


def _validate(graph: Graph, values: dict[str, Any], changed: Collection[str]) -> None:
    """LangGraph saves a value that a Pydantic state refuses, and then fails every later run."""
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

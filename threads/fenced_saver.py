"""A saver that writes only while it has the right to."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from agentseek.core.config.sizes import check_size
from agentseek.core.db.writer import Fence, Operation, writer
from checkpoints.operations import Save
from checkpoints.saver import DjangoSaver
from checkpoints.serde import project_serde

Op = TypeVar("Op", bound=Operation[Any])


class FencedSaver(DjangoSaver):
    """Every write carries the fence. Writes are queued in order, so few need be waited for.

    `private` names the keys of `configurable` that must stay out of a checkpoint's metadata.
    """

    def __init__(self, fence: Fence, private: Collection[str] = ()) -> None:
        super().__init__(serde=project_serde())
        self.fence, self.private = fence, private
        # The namespaces that may have a write in the queue. Copies of the saver share it.
        self.written: set[str] = set()

    def must_wait(self, namespace: str, checkpoint: Checkpoint, source: str | None) -> bool:
        return True

    async def flush(self) -> None:
        await writer().write(self._fenced(Operation()))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if config["configurable"].get("checkpoint_ns", "") in self.written:
            await self.flush()
        return await super().aget_tuple(config)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        operation = self._checkpoint(config, checkpoint, metadata, new_versions)
        namespace = config["configurable"].get("checkpoint_ns", "")
        if self.must_wait(namespace, checkpoint, metadata.get("source")):
            await writer().write(operation)
        else:
            writer().post(operation)
        return operation.result

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._queue_writes(config, writes, task_id, task_path)

    def _queue_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.written.add(config["configurable"].get("checkpoint_ns", ""))
        writer().post(self._fenced(self._writes_operation(config, writes, task_id, task_path)))

    # A synchronous node that invokes a subgraph comes through these two.

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        operation = self._checkpoint(config, checkpoint, metadata, new_versions)
        writer().write_sync(operation)
        return operation.result

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        writer().write_sync(
            self._fenced(self._writes_operation(config, writes, task_id, task_path))
        )

    def _checkpoint(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Save:
        configurable = config["configurable"]
        self.written.add(configurable.get("checkpoint_ns", ""))
        if self.private:
            shown = {name: x for name, x in configurable.items() if name not in self.private}
            config = {**config, "configurable": shown}
        return self._fenced(self._checkpoint_operation(config, checkpoint, metadata, new_versions))

    def _fenced(self, operation: Op) -> Op:
        if self.fence.error is not None:
            raise self.fence.error
        if isinstance(operation, Save):
            check_size("A checkpoint or a node's output", operation.whole_size)
        return operation.behind(self.fence)

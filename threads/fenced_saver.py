"""A saver that writes only while it has the right to."""

from collections.abc import Collection
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from agentseek.core.config.sizes import check_size
from agentseek.core.db.writer import Fence, Operation, writer
from checkpoints.operations import Put, PutWrites, Save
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

    def must_wait(self, put: Put) -> bool:
        return True

    async def flush(self) -> None:
        await writer().write(self._fenced(Operation()))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if config["configurable"].get("checkpoint_ns", "") in self.written:
            await self.flush()
        return await super().aget_tuple(config)

    async def _aput(self, put: Put) -> RunnableConfig:
        save = self._of_checkpoint(put)
        if self.must_wait(put):
            await writer().write(save)
        else:
            writer().post(save)
        return save.result

    async def _aput_writes(self, put: PutWrites) -> None:
        self._queue_writes(put)

    def _queue_writes(self, put: PutWrites) -> None:
        self.written.add(put.config["configurable"].get("checkpoint_ns", ""))
        writer().post(self._fenced(self._of_writes(put)))

    def _save(self, save: Save) -> Any:
        """A synchronous node that invokes a subgraph comes this way."""
        return writer().write_sync(self._fenced(save))

    def _of_checkpoint(self, put: Put) -> Save:
        configurable = put.config["configurable"]
        self.written.add(configurable.get("checkpoint_ns", ""))
        if self.private:
            shown = {name: x for name, x in configurable.items() if name not in self.private}
            put = put._replace(config={**put.config, "configurable": shown})
        return self._fenced(super()._of_checkpoint(put))

    def _fenced(self, operation: Op) -> Op:
        if self.fence.error is not None:
            raise self.fence.error
        if isinstance(operation, Save):
            check_size("A checkpoint or a node's output", operation.whole_size)
        return operation.behind(self.fence)

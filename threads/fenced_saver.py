"""A saver that writes only while it has the right to."""

from typing import Any, TypeVar

from django.db.models import Model
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from agentseek.core.config.sizes import check_before_encoding, check_size
from agentseek.core.db.sealed_fields import customer_of_row
from agentseek.core.db.writer import Fence, Operation, writer
from checkpoints.codec import Codec
from checkpoints.operations import Put, PutWrites, Save
from checkpoints.saver import DjangoSaver
from checkpoints.serde import project_serde

Op = TypeVar("Op", bound=Operation[Any])


class FencedSaver(DjangoSaver):
    """Every write carries the fence. A subclass says when a write is queued."""

    def __init__(self, fence: Fence, row: Model) -> None:
        """What is saved gets the customer of `row`, on whichever operating-system thread."""
        super().__init__(serde=project_serde())
        self.fence, self._row = fence, row
        # The namespaces that may have a write in the queue. Copies of the saver share it.
        self.written: set[str] = set()

    async def flush(self) -> None:
        await writer().write(self._fenced(Operation()))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if config["configurable"].get("checkpoint_ns", "") in self.written:
            await self.flush()
        return await super().aget_tuple(config)

    def _codec(self) -> Codec:
        return Codec(self.serde, self._open().alias, customer_of_row(self._row))

    def _save(self, save: Save) -> Any:
        """A synchronous node that invokes a subgraph comes this way."""
        return writer().write_sync(self._fenced(save))

    def _of_checkpoint(self, put: Put) -> Save:
        self.written.add(put.config["configurable"].get("checkpoint_ns", ""))
        check_before_encoding("A checkpoint", put.checkpoint["channel_values"])
        return self._fenced(super()._of_checkpoint(put))

    def _of_writes(self, put: PutWrites) -> Save:
        check_before_encoding("A node's output", [value for _, value in put.writes])
        return super()._of_writes(put)

    def _fenced(self, operation: Op) -> Op:
        if self.fence.error is not None:
            raise self.fence.error
        if isinstance(operation, Save):
            check_size("A checkpoint or a node's output", operation.whole_size)
        return operation.behind(self.fence)

"""The saver of a running graph. Its writes and its events share one order and one lease."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR

from agentseek.core.compat.checkpoint import SENDS, without_unfinished_output
from agentseek.core.compat.tasks import Writes
from agentseek.core.db.writer import writer
from agentseek.core.secrets import cleared, printed
from checkpoints.operations import Put, PutWrites, Save
from checkpoints.tables import Place
from runs.lifecycle.claim import Claimed
from runs.lifecycle.fence import Lease
from threads.fenced_saver import FencedSaver


@dataclass
class Progress:
    """How far the root graph is. It is apart from the saver, of which LangGraph makes copies."""

    # The channels that make a node run.
    triggers: Collection[str] = ()
    checkpoint_id: str = ""
    source: str | None = None
    # Whether nothing is left to run after the newest checkpoint.
    is_settled: bool = False
    has_finished_a_node: bool = False


class RunSaver(FencedSaver):
    """Each step waits for its checkpoint, so that a crash repeats only the unfinished node."""

    def __init__(self, lease: Lease, private: Collection[str], claimed: Claimed) -> None:
        """`private` names the keys of `configurable` that stay out of a checkpoint's metadata."""
        super().__init__(lease, lease.run)
        self.progress, self._private, self._claimed = Progress(), private, claimed
        self.thread_id, self._run_id = str(lease.run.thread_id), str(lease.run.pk)
        self.saves_input_first = lease.run.spec.durability == "sync"
        # A list, since copies of the saver must share it.
        self._peeked: list[tuple[Place, CheckpointTuple | None]] = []

    async def peek(self, config: RunnableConfig) -> CheckpointTuple | None:
        """`aget_tuple`, whose result the next such read gets too. Do not change it."""
        self._peeked[:] = [(Place.of(config), await self.aget_tuple(config))]
        return self._peeked[0][1]

    def post_writes(self, writes: Writes) -> None:
        """Queue writes that the server adds, from any operating-system thread."""
        place, task_id, values = writes
        # A subgraph may have a thread of its own, in a saver of its own.
        if place["thread_id"] == self.thread_id:
            config: RunnableConfig = {"configurable": place | {"run_id": self._run_id}}
            self._queue_writes(PutWrites(config, values, task_id))

    def forget_head(self) -> None:
        """After the thread's newest checkpoint has been deleted."""
        self._peeked.clear()
        self.written.add("")

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        is_own = config["configurable"].get("thread_id") == self.thread_id
        if is_own and not self.written:
            if self._peeked and self._peeked[0][0] == Place.of(config):
                return self._peeked.pop()[1]
            if self._claimed.is_first:
                return None
            newest = self._claimed.checkpoint
            if newest and Place.of(config) == Place(self.thread_id, "", ""):
                return await self._aget_row(newest)
        return await super().aget_tuple(config)

    async def _aput(self, put: Put) -> RunnableConfig:
        save = self._of_checkpoint(put)
        if self._must_wait(put):
            await writer().write(save)
        else:
            writer().post(save)
        return save.result

    async def _aput_writes(self, put: PutWrites) -> None:
        self._queue_writes(put)

    def _queue_writes(self, put: PutWrites) -> None:
        self.written.add(put.config["configurable"].get("checkpoint_ns", ""))
        writer().post(self._fenced(self._of_writes(put)))

    def _of_checkpoint(self, put: Put) -> Save:
        if self._private:
            shown = {k: v for k, v in put.config["configurable"].items() if k not in self._private}
            put = put._replace(config={**put.config, "configurable": shown})
        return super()._of_checkpoint(put)

    def _of_writes(self, put: PutWrites) -> Save:
        kept = [
            (channel, _stored_error(value) if channel == ERROR else value)
            for channel, value in without_unfinished_output(put.writes)
        ]
        return super()._of_writes(put._replace(writes=kept))

    def _must_wait(self, put: Put) -> bool:
        if put.config["configurable"].get("checkpoint_ns"):
            return True
        checkpoint, source = put.checkpoint, put.metadata.get("source")
        progress, updated = self.progress, checkpoint.get("updated_channels")
        follows_input = progress.source == "input" and not self.saves_input_first
        progress.has_finished_a_node |= source == "loop" and progress.source != "input"
        progress.checkpoint_id, progress.source = checkpoint["id"], source
        progress.is_settled = (
            source == "loop"
            and bool(updated)
            and not any(name == SENDS or name in progress.triggers for name in updated or ())
        )
        # The run's row holds the input, and the run's ending waits for the last checkpoint.
        return not (source == "input" or follows_input or progress.is_settled)


def _stored_error(error: Any) -> Any:
    """LangGraph's serializer keeps an error as its `repr`, so a cleared one reads back alike."""
    text = error if isinstance(error, str) else printed(error, repr)
    return error if (shown := cleared(text)) == text else shown

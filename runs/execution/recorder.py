"""What a running graph writes: its checkpoints and its events, in one order, behind one lease."""

import asyncio
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointTuple
from langgraph.pregel._loop import PregelLoop

from agentseek.core.db.writer import Operation, writer
from runs.leases import Lease, Record
from runs.streaming.frames import encode
from threads.fenced import FencedSaver

_SENDS = "__pregel_tasks"
_OF_STATE = ("metadata", "values", "updates", "tasks", "checkpoints", "debug")
_UNSAVED_BYTES = 4 * 1024 * 1024


class _NothingToSave(Future[None]):
    def __await__(self) -> Iterator[None]:
        return iter(())


# Subgraphs inherit our durability="sync", under which LangGraph waits for its last save after each
# step. One that was compiled with checkpointer=False has made none, and would fail on that.
PregelLoop._put_checkpoint_fut = _nothing = _NothingToSave()
_nothing.set_result(None)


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

    def __init__(self, lease: Lease, private: Collection[str], is_first: bool) -> None:
        super().__init__(lease, private)
        self.progress, self.is_first = Progress(), is_first
        self.thread_id = str(lease.run.thread_id)
        self.saves_input_first = lease.run.kwargs["durability"] == "sync"

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        is_own = config["configurable"].get("thread_id") == self.thread_id
        if self.is_first and is_own and not self.written:
            return None
        return await super().aget_tuple(config)

    def must_wait(self, namespace: str, checkpoint: Checkpoint, source: str | None) -> bool:
        if namespace:
            return True
        progress, updated = self.progress, checkpoint["updated_channels"]
        follows_input = progress.source == "input" and not self.saves_input_first
        progress.has_finished_a_node |= source == "loop" and progress.source != "input"
        progress.checkpoint_id, progress.source = checkpoint["id"], source
        progress.is_settled = (
            source == "loop"
            and bool(updated)
            and not any(name == _SENDS or name in progress.triggers for name in updated or ())
        )
        # The run's row holds the input, and the run's ending waits for the last checkpoint.
        return not (source == "input" or follows_input or progress.is_settled)


class Recorder:
    """The sink of a run's events."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.has_values = False
        self.values: Any = None
        self.encoded_values: bytes | None = None
        self._held: list[bytes] = []
        self._unsaved_bytes = 0

    def emit(self, name: str, data: bytes) -> None:
        # Tokens and progress are read as they come. A state's events mostly precede a commit.
        self._log(encode(name, data), is_live=not name.removeprefix("v2/").startswith(_OF_STATE))

    async def emit_question(self, name: str, data: bytes, is_root: bool) -> None:
        # An answer is checked against the root graph's saved writes, so those must come first.
        self._held.append(encode(name, data))
        if is_root and self.lease.run.kwargs["durability"] != "exit":
            # LangGraph has only scheduled the task that saves them.
            await asyncio.sleep(0)
            self.release_questions()

    def release_questions(self) -> None:
        held, self._held = self._held, []
        for text in held:
            self._log(text)

    def saw_values(self, values: Any, encoded: bytes | None = None) -> None:
        self.has_values, self.values, self.encoded_values = True, values, encoded

    async def keep_pace(self) -> None:
        if self._unsaved_bytes > _UNSAVED_BYTES:
            self._unsaved_bytes = 0
            await writer().write(Operation().behind(self.lease))

    def _log(self, text: bytes, is_live: bool = False) -> None:
        self._unsaved_bytes += len(text)
        record = Record(self.lease, text)
        if is_live:
            record.linger = 0
        writer().post(record)

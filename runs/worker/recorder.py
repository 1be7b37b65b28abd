"""What a running graph writes: its checkpoints and its events, in one order, behind one lease."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.types import ERROR

from agentseek.core.compat.checkpoint import SENDS, without_unfinished_output
from agentseek.core.compat.pregel import allow_subgraphs_without_checkpoints
from agentseek.core.compat.tasks import Writes
from agentseek.core.config.sizes import check_size
from agentseek.core.db.sealed_fields import customer_of_row, own_customer
from agentseek.core.db.writer import Operation, writer
from agentseek.core.encryption.project import project_keyring
from agentseek.core.secrets import cleared, printed
from checkpoints.blobs import Wanted
from checkpoints.operations import Save
from checkpoints.tables import Place
from runs.lifecycle.claim import Claimed
from runs.lifecycle.fence import Lease
from runs.lifecycle.finish import Ending, Record
from runs.streaming.first_release import first_release
from runs.streaming.frames import encode, on_one_line
from threads.fenced_saver import FencedSaver
from threads.state_copies import Copier

_WHOLE_STATE = ("values", "tasks", "checkpoints", "debug")
_OF_STATE = ("metadata", "updates", *_WHOLE_STATE)
# From these sizes on, they are stored as differences. Such a summary costs each read a query.
_LARGE_EVENT, _LARGE_SUMMARY = 8 * 1024, 64 * 1024
_UNSAVED_BYTES = 4 * 1024 * 1024


allow_subgraphs_without_checkpoints()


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
        super().__init__(lease, private)
        self.progress, self._claimed = Progress(), claimed
        self.thread_id, self._customer = str(lease.run.thread_id), own_customer(lease.run)
        self._run_id = str(lease.run.pk)
        self.saves_input_first = lease.run.spec.durability == "sync"
        # A list, since copies of the saver must share it.
        self._peeked: list[tuple[Place, CheckpointTuple | None]] = []

    async def peek(self, config: RunnableConfig) -> CheckpointTuple | None:
        """`aget_tuple`, whose result the next such read gets too. Do not change it."""
        self._peeked[:] = [(Place.of(config), await self.aget_tuple(config))]
        return self._peeked[0][1]

    def post_writes(self, writes: Writes) -> None:
        """The server's own, from any operating-system thread."""
        place, task_id, values = writes
        # A subgraph may have a thread of its own, in a saver of its own.
        if place["thread_id"] == self.thread_id:
            config: RunnableConfig = {"configurable": place | {"run_id": self._run_id}}
            self._queue_writes(config, values, task_id)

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

    def _writes_operation(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> Save:
        kept = [
            (channel, _stored_error(value) if channel == ERROR else value)
            for channel, value in without_unfinished_output(writes)
        ]
        return super()._writes_operation(config, kept, task_id, task_path)

    def must_wait(self, namespace: str, checkpoint: Checkpoint, source: str | None) -> bool:
        if namespace:
            return True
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


class Recorder:
    """The sink of a run's events."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.has_values = False
        self.values: Any = None
        self.encoded_values: bytes | None = None
        self._held: list[tuple[str, bytes]] = []
        self._unsaved_bytes = 0
        self._last: Record | None = None

    def emit(self, name: str, data: bytes, may_wait: bool = False) -> None:
        check_size("An event", len(data))
        self._unsaved_bytes += len(data)
        if may_wait and self._last and self._last.add(name, data):
            return
        # Progress is read as it comes. A state's events mostly precede a commit.
        self._log(name, data, may_wait or name.removeprefix("v2/").startswith(_OF_STATE))

    async def emit_question(self, name: str, data: bytes, is_root: bool) -> None:
        # An answer is checked against the root graph's saved writes, so those must come first.
        check_size("An event", len(data))
        self._held.append((name, data))
        if is_root and self.lease.run.spec.saves_each_step:
            # LangGraph has only scheduled the task that saves them.
            await asyncio.sleep(0)
            self.release_questions()

    def release_questions(self) -> None:
        held, self._held = self._held, []
        for name, data in held:
            self._log(name, data, may_wait=True)

    def ending(self, ending: Ending) -> Record:
        values = (ending.summary and ending.summary.values) or b""
        # With a key, a row's values are opened only when they are used, which a blob's cannot be.
        is_copied = len(values) >= _LARGE_SUMMARY and not project_keyring().is_on
        return Record(self.lease, ending, self._copy("values", values) if is_copied else None)

    def saw_values(self, values: Any, encoded: bytes | None = None) -> None:
        self.has_values, self.values, self.encoded_values = True, values, encoded

    async def keep_pace(self) -> None:
        if self._unsaved_bytes > _UNSAVED_BYTES:
            self._unsaved_bytes = 0
            await writer().write(Operation().behind(self.lease))

    def _log(self, name: str, data: bytes, may_wait: bool) -> None:
        copy = None
        if len(data) >= _LARGE_EVENT and name.removeprefix("v2/").startswith(_WHOLE_STATE):
            mode, is_nested, _ = name.partition("|")
            copy = self._copy(mode + is_nested, data := on_one_line(data))
        self._last = record = Record(self.lease, encode(name, data), copy)
        if not may_wait:
            record.linger = 0
        writer().post(record)

    def _copy(self, series: str, data: bytes) -> Wanted | None:
        return None if first_release().may_be_running else self._copier.copy(series, data)

    @cached_property
    def _copier(self) -> Copier:
        run = self.lease.run
        return Copier(run.thread_id, run.pk, customer_of_row(run))

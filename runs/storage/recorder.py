"""Queueing a running graph's events for the writer, behind the run's lease."""

import asyncio
import zlib
from functools import cached_property
from typing import Any

from agentseek.core.config.sizes import check_size
from agentseek.core.db.sealed_fields import customer_of_row
from agentseek.core.db.writer import Operation, writer
from runs.ending import Ending
from runs.lifecycle.fence import Lease
from runs.storage.events import Record
from runs.streaming.frames import encode, on_one_line
from threads.state_copies import Copier

_WHOLE_STATE = ("values", "tasks", "checkpoints", "debug")
_OF_STATE = ("metadata", "updates", *_WHOLE_STATE)
# From these sizes on, a copy is stored as a difference. Such a summary costs each read a query.
_LARGE_EVENT, _LARGE_SUMMARY = 8 * 1024, 64 * 1024
# Two large events that have the same bytes here are taken for versions of one text.
_SAMPLE = slice(1024, 1280)
_UNSAVED_BYTES = 4 * 1024 * 1024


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
        self._samples: set[int] = set()

    def emit(self, name: str, data: bytes, may_wait: bool = False) -> None:
        check_size("An event", len(data))
        self._unsaved_bytes += len(data)
        if may_wait and len(data) < _LARGE_EVENT and self._last and self._last.add(name, data):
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
        copy = self._copier.copy("values", values) if len(values) >= _LARGE_SUMMARY else None
        return Record(self.lease, ending, copy)

    def saw_values(self, values: Any, encoded: bytes | None = None) -> None:
        self.has_values, self.values, self.encoded_values = True, values, encoded

    async def keep_pace(self) -> None:
        if self._unsaved_bytes > _UNSAVED_BYTES:
            self._unsaved_bytes = 0
            await writer().write(Operation().behind(self.lease))

    def _log(self, name: str, data: bytes, may_wait: bool) -> None:
        copy = None
        if len(data) >= _LARGE_EVENT and (series := self._series_of(name, data)):
            copy = self._copier.copy(series, data := on_one_line(data))
        self._last = record = Record(self.lease, encode(name, data), copy)
        if not may_wait:
            record.linger = 0
        writer().post(record)

    def _series_of(self, name: str, data: bytes) -> str | None:
        """A name for the events that repeat one state, or one reply or tool call as it grows."""
        mode, is_nested, _ = name.partition("|")
        if mode.removeprefix("v2/").startswith(_WHOLE_STATE):
            return mode + is_nested
        if (sample := zlib.crc32(data[_SAMPLE])) in self._samples:
            return f"{mode} {sample}"
        self._samples.add(sample)
        return None

    @cached_property
    def _copier(self) -> Copier:
        run = self.lease.run
        return Copier(run.thread_id, run.pk, customer_of_row(run))

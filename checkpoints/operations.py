"""Checkpoints and writes as operations for the ordered writer.

Values are serialised at once, since the graph goes on changing them. Comparing, compressing and
encrypting wait for the writer's operating-system thread.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
)

from agentseek.core.compat.checkpoint import TRANSCRIPT_TYPES
from agentseek.core.db.packing import pack
from agentseek.core.db.sql import insert
from agentseek.core.db.writer import Operation, group_by
from agentseek.core.encoding import column_text, dumps, searchable
from checkpoints import blobs, transcripts
from checkpoints.blobs import NewBlob, Value
from checkpoints.codec import Codec
from checkpoints.metadata import full_metadata, is_plain, run_of, split_readable
from checkpoints.recent import Recent
from checkpoints.tables import CHECKPOINTS, WRITES, Place
from checkpoints.transcripts import Addition

# A checkpoint repeats its inline values at every step, while a write is stored once.
_LARGE_VALUE = 1024
_LARGE_WRITE = 2048

_CHECKPOINT_KEY = ("thread_id", "scope", "checkpoint_id")
_CHECKPOINT_REST = (
    *("checkpoint_ns", "parent_id", "run_id", "metadata"),
    *("channels", "header", "inline"),
)
_WRITE_KEY = (*_CHECKPOINT_KEY, "task_id", "idx", "run_id")
_WRITE_REST = ("task_path", "channel", "kind", "value", "blob_id")


class Put(NamedTuple):
    """The arguments of a saver's `put`."""

    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions


class PutWrites(NamedTuple):
    """The arguments of a saver's `put_writes`."""

    config: RunnableConfig
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str = ""


class _NewCheckpoint(NamedTuple):
    key: tuple[str, str, str]
    columns: tuple[str, str, str, str]
    header: list[tuple[str, bytes]]
    values: dict[str, Value]

    def row(self, codec: Codec) -> tuple[Any, ...]:
        values = self.values.items()
        channels = [(name, x.blob_id, 0 if x.blob_id else len(x.data)) for name, x in values]
        inline = {name: (x.kind, x.data) for name, x in values if not x.blob_id}
        stored = (codec.wrap(self.key[0], parts) for parts in (self.header, inline))
        return (*self.key, *self.columns, orjson.dumps(channels).decode(), *stored)


class _NewWrite(NamedTuple):
    key: tuple[str, str, str, str, int, str]
    task_path: str
    channel: str
    value: Value

    def row(self, codec: Codec) -> tuple[Any, ...]:
        value = self.value
        data = b"" if value.blob_id else codec.seal(self.key[0], pack(value.data))
        return (*self.key, self.task_path, self.channel, value.kind, data, value.blob_id)


class Save(Operation[Any]):
    """A checkpoint, or one task's writes. One class, so that a batch shares its statements."""

    is_step = True
    # The size together with the values that are stored already.
    whole_size = 0

    def __init__(self, codec: Codec, recent: Recent) -> None:
        self._codec, self._recent = codec, recent
        self._checkpoint: _NewCheckpoint | None = None
        self._writes: list[_NewWrite] = []
        self._large: list[NewBlob] = []
        self._additions: list[Addition] = []

    def of_checkpoint(self, put: Put) -> Self:
        config, checkpoint, metadata, new_versions = put
        parent = Place.of(config)
        place = parent._replace(checkpoint_id=checkpoint["id"])
        self._place, self._parent_id = place, parent.checkpoint_id
        if place.checkpoint_id < parent.checkpoint_id:
            raise ValueError(
                f"Checkpoint {place.checkpoint_id} sorts before its parent {parent.checkpoint_id},"
                " so it would be lost."
            )
        is_first = not (parent.checkpoint_id or parent.namespace)
        values = {}
        for channel, content in checkpoint["channel_values"].items():
            if isinstance(content, TRANSCRIPT_TYPES):
                is_new = channel in new_versions
                self._additions.append(Addition.of(self._codec, channel, content, is_new))
                values[channel] = Value(*self._codec.dump(channel, content))
                continue
            version = checkpoint["channel_versions"].get(channel)
            seen = None if channel in new_versions else self._recent.get(parent, channel)
            if seen and version is not None and seen[1:] == (parent.checkpoint_id, version):
                value = seen.value
            else:
                value = Value(*self._codec.dump(channel, content))
            if len(value.data) >= _LARGE_VALUE:
                value = self._as_blob(place, channel, value, is_first)
                self._recent.note(place, channel, value, version)
            values[channel] = value

        bare = {name: x for name, x in checkpoint.items() if name != "channel_values"}
        header = [self._codec.dump("checkpoint", bare)]
        shown = full_metadata(config, metadata)
        if self._codec.keyring.seals:
            shown, secret = split_readable(shown)
            header.append(self._codec.dump("metadata", secret))
        elif not is_plain(shown):
            header.append(self._codec.dump("metadata", shown))
            shown = searchable(shown)
        namespace, run_id = column_text(place.namespace), run_of(config, metadata)
        self._checkpoint = _NewCheckpoint(
            (place.thread_id, place.scope, place.checkpoint_id),
            (namespace, parent.checkpoint_id, run_id, dumps(shown).decode()),
            header,
            values,
        )
        self.result = place.config()
        entries = sum(len(x.value[1]) for some in self._additions for x in some.write.entries)
        self.size = entries + sum(len(x.data) for x in values.values() if not x.blob_id)
        self.whole_size = entries + sum(len(x.data) for x in values.values())
        return self

    def of_writes(self, put: PutWrites, first_position: int = 0) -> Self:
        config, writes, task_id, task_path = put
        place = Place.of(config)
        if not place.checkpoint_id:
            raise ValueError("Writes need a checkpoint_id in the config's `configurable`.")
        task = (place.thread_id, place.scope, place.checkpoint_id, column_text(str(task_id)))
        run_id, task_path = run_of(config), column_text(task_path)
        for position, (channel, content) in enumerate(writes, first_position):
            value = Value(*self._codec.dump(channel, content))
            if len(value.data) >= _LARGE_WRITE:
                value = self._as_blob(place, channel, value)
                self._recent.note(place, channel, value, is_write=True)
            key = (*task, WRITES_IDX_MAP.get(channel, position), run_id)
            self._writes.append(_NewWrite(key, task_path, column_text(channel), value))
        self.size = self.whole_size = sum(len(write.value.data) for write in self._writes)
        return self

    def _as_blob(self, place: Place, channel: str, value: Value, is_first: bool = False) -> Value:
        known = self._recent.values(place, channel)
        value = next((x for x in known if (x.kind, x.data) == (value.kind, value.data)), value)
        closest = min(known, key=lambda x: abs(len(x.data) - len(value.data)), default=None)
        name = column_text(channel)
        self._large.append(NewBlob(self._codec, place.thread_id, name, value, closest, is_first))
        return value

    @classmethod
    def apply(cls, alias: str, batch: list[Self]) -> None:
        ready: list[Self] = []
        for save in batch:
            if save._additions:
                # Additions are checked against the parent checkpoint, which may be in this batch.
                cls._insert(alias, ready)
                ready, where = [], (save._place, save._parent_id)
                if not transcripts.store(alias, save._codec, *where, save._additions):
                    continue
            ready.append(save)
        cls._insert(alias, ready)

    @classmethod
    def _insert(cls, alias: str, batch: list[Self]) -> None:
        if large := [wanted for save in batch for wanted in save._large]:
            blobs.store(alias, large)
        # Postgres refuses a statement that changes one row twice, so repeats are settled here.
        checkpoints: dict[Any, tuple[Any, ...]] = {}
        writes: dict[Any, tuple[Any, ...]] = {}
        for save in batch:
            if save._checkpoint:
                checkpoints[save._checkpoint.key] = save._checkpoint.row(save._codec)
            for write in save._writes:
                if write.channel in WRITES_IDX_MAP:
                    writes.pop(write.key, None)
                writes.setdefault(write.key, write.row(save._codec))
        columns: tuple[str, ...] = _CHECKPOINT_KEY + _CHECKPOINT_REST
        rows = list(checkpoints.values())
        insert(alias, CHECKPOINTS, columns, rows, _CHECKPOINT_KEY, reset=["is_remnant"])
        # A task's first output stands, but its last interrupt, answer or error. The new id puts
        # such a row after those that other runs have in its slot.
        columns, by_kind = _WRITE_KEY + _WRITE_REST, group_by(writes, lambda key: key[4] < 0)
        outputs, statuses = ([writes[key] for key in by_kind.get(x, ())] for x in (False, True))
        insert(alias, WRITES, columns, statuses, _WRITE_KEY, reset=["id", "is_remnant"])
        insert(alias, WRITES, columns, outputs)

"""Reading checkpoints: one statement for them and their writes, and one for large values."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

import orjson
from django.db import connections
from langgraph.checkpoint.base import CheckpointTuple, PendingWrite

from agentseek.core.compat.checkpoint import DeltaChannelHistory
from agentseek.core.compat.checkpoint_ids import make_later_ids_than
from agentseek.core.db.packing import unpack
from agentseek.core.db.sql import among, read
from agentseek.core.db.writer import group_by
from agentseek.core.encoding import searchable
from agentseek.core.encryption.errors import SealedSearch
from agentseek.core.encryption.sealing import key_id_of
from checkpoints import blobs
from checkpoints.blobs import BlobGone, Value
from checkpoints.codec import Codec
from checkpoints.message_lists import message_lists
from checkpoints.metadata import READABLE
from checkpoints.recent import Recent
from checkpoints.tables import CHECKPOINTS, WRITES, Place, WriteRow, current_writes, write_rows

P = ParamSpec("P")
T = TypeVar("T")

_TRIES = 5
# A listing is read a page at a time, so that a long history need not fit in memory.
_PAGE = 100

# Both kinds of row come from one statement, and so from one moment. Their columns line up.
_CHECKPOINT_COLUMNS = """c.thread_id, c.scope, c.checkpoint_id, c.checkpoint_ns, c.parent_id,
    CAST(c.metadata AS text), c.channels, c.inline, c.header, NULL, NULL, NULL"""
_WRITE_COLUMNS = """w.thread_id, w.scope, w.checkpoint_id, w.task_id, w.task_path,
    w.channel, w.kind, w.value, NULL, w.id, w.idx, w.blob_id"""
_ITS_WRITES = f"""FROM c CROSS JOIN {WRITES} w
    WHERE w.thread_id = c.thread_id AND w.scope = c.scope AND w.checkpoint_id = c.checkpoint_id"""
_ONLY_AN_ID = "NULL, NULL, max(checkpoint_id)" + ", NULL" * 9


class CheckpointRow(NamedTuple):
    thread_id: str
    scope: str
    checkpoint_id: str
    namespace: str
    parent_id: str
    metadata: str
    blob_ids: dict[str, int]
    inline: bytes
    header: bytes

    @classmethod
    def of(cls, row: Sequence[Any]) -> Self:
        blob_ids = {name: blob_id for name, blob_id, _ in orjson.loads(row[6])}
        return cls._make((*row[:6], blob_ids, *row[7:9]))

    @property
    def place(self) -> Place:
        return Place(self.thread_id, self.namespace, self.checkpoint_id)


@dataclass(frozen=True)
class Selection:
    """Which checkpoints to read. They come newest first."""

    place: Place | None = None
    in_any_namespace: bool = False
    metadata: dict[str, Any] | None = None
    before: str = ""
    # The last checkpoint of the page before.
    after: Place | None = None
    limit: int = 1

    def rest_after(self, page: list[CheckpointTuple]) -> Self:
        if len(page) < _PAGE:
            return replace(self, limit=0)
        return replace(self, after=Place.of(page[-1].config), limit=self.limit - _PAGE)

    def where(self, vendor: str) -> tuple[str, list[Any]]:
        parts: list[tuple[Any, ...]] = [("NOT is_remnant",)]
        if place := self.place:
            parts.append(("thread_id = %s", place.thread_id))
            if not self.in_any_namespace:
                parts.append(("scope = %s", place.scope))
            if place.checkpoint_id:
                parts.append(("checkpoint_id = %s", place.checkpoint_id))
        if self.before:
            parts.append(("checkpoint_id < %s", self.before))
        if after := self.after:
            key = (after.checkpoint_id, after.thread_id, after.scope)
            parts.append(("checkpoint_id <= %s", after.checkpoint_id))
            parts.append(("(checkpoint_id, thread_id, scope) < (%s, %s, %s)", *key))
        for name, value in searchable(self.metadata).items() if self.metadata else ():
            if vendor == "sqlite":
                parts.append(("agentseek_has_pair(metadata, %s)", json.dumps([name, value])))
            else:
                parts.append(("(metadata -> %s::text) = %s::jsonb", name, json.dumps(value)))
        return " AND ".join(part[0] for part in parts), [x for part in parts for x in part[1:]]


def retry_if_deleted(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Read again if a checkpoint was deleted between the two statements."""
    for _ in range(_TRIES - 1):
        try:
            return work(*args, **kwargs)
        except BlobGone:
            continue
    return work(*args, **kwargs)


def newest_row(thread_id: str) -> str:
    """A subquery for the `CheckpointRow` of a root graph. `thread_id` is an SQL expression.

    There is no row if that checkpoint has writes, which may be many.
    """
    return f"""
        SELECT {_CHECKPOINT_COLUMNS} FROM (
            SELECT * FROM {CHECKPOINTS} WHERE thread_id = {thread_id} AND scope = ''
            AND NOT is_remnant ORDER BY checkpoint_id DESC LIMIT 1
        ) AS c WHERE (
            SELECT 1 FROM {WRITES} w WHERE w.thread_id = c.thread_id AND w.scope = c.scope
            AND w.checkpoint_id = c.checkpoint_id LIMIT 1
        ) IS NULL"""


class Reader:
    """Serves one read, on the operating-system thread that owns the connection."""

    def __init__(self, alias: str, codec: Codec, recent: Recent) -> None:
        self._alias, self._codec, self._recent = alias, codec, recent
        self._blobs: dict[tuple[str, int], Value] = {}

    def checkpoint(self, place: Place) -> CheckpointTuple | None:
        rows, writes = self._select(Selection(place))
        return self.checkpoint_in(rows[0], writes) if rows else None

    def checkpoint_in(self, row: CheckpointRow, writes: Sequence[WriteRow] = ()) -> CheckpointTuple:
        """Makes a query only if the row names a large value."""
        [found] = self._tuples([row], list(writes))
        # The next checkpoint is likely to be this one's child.
        for channel, blob_id in row.blob_ids.items():
            if blob_id:
                version = found.checkpoint["channel_versions"].get(channel)
                self._recent.note(row.place, channel, self._blobs[row.thread_id, blob_id], version)
        return found

    def page(self, selection: Selection) -> list[CheckpointTuple]:
        for name in (selection.metadata or ()) if self._codec.keyring.is_on else ():
            if name not in READABLE:
                raise SealedSearch(f"the key {name!r} of a checkpoint's metadata")
        return self._tuples(*self._select(selection))

    def written_values(self, write_ids: Sequence[int]) -> dict[int, Any]:
        """The values of these rows of the table of writes."""
        if not write_ids:
            return {}
        rows = write_rows(self._alias).filter(pk__in=write_ids).values_list(*WriteRow._fields)
        writes = [WriteRow._make(row) for row in rows]
        self._load_blobs([], writes)
        return {write.id: self._write(write)[2] for write in writes}

    def delta_history(
        self, place: Place, channels: Sequence[str]
    ) -> dict[str, DeltaChannelHistory]:
        """Walk each channel's ancestors, remnants included, to the nearest that has its value."""
        where, parameters = Selection(place).where("")
        here = [place.thread_id, place.scope]
        # As it appears in the `channels` column.
        markers = [orjson.dumps([name]).decode()[:-1] + "," for name in channels]
        on_the_walk = among(self._alias, "SELECT id FROM walk")
        sql = f"""
            WITH RECURSIVE wanted (marker) AS (VALUES {", ".join(["(%s)"] * len(markers))}),
            walk (marker, id) AS (
                SELECT marker, (
                    SELECT parent_id FROM {CHECKPOINTS} WHERE {where}
                    ORDER BY checkpoint_id DESC LIMIT 1
                ) FROM wanted
                UNION
                SELECT marker, (
                    SELECT parent_id FROM {CHECKPOINTS}
                    WHERE thread_id = %s AND scope = %s AND checkpoint_id = walk.id
                    AND replace(channels, marker, '') = channels
                ) FROM walk WHERE id <> ''
            )
            SELECT {_CHECKPOINT_COLUMNS} FROM {CHECKPOINTS} c
            WHERE thread_id = %s AND scope = %s AND checkpoint_id {on_the_walk}
            UNION ALL
            SELECT {_WRITE_COLUMNS} FROM {WRITES} w
            WHERE thread_id = %s AND scope = %s AND checkpoint_id {on_the_walk}"""
        ancestors, writes = self._rows(sql, [*markers, *parameters, *here * 3])
        seeds = {}
        for channel in channels:
            if row := next((row for row in ancestors if channel in row.blob_ids), None):
                seeds[channel] = row._replace(blob_ids={channel: row.blob_ids[channel]})
        found = {row.checkpoint_id for row in ancestors}
        since = {x: seeds[x].checkpoint_id if x in seeds else "" for x in channels}
        writes = [
            x
            for x in writes
            if x.channel in since
            and x.checkpoint_id in found
            and x.checkpoint_id >= since[x.channel]
        ]
        self._load_blobs(seeds.values(), writes)
        history = {name: DeltaChannelHistory(writes=[]) for name in channels}
        for write in writes:
            history[write.channel]["writes"].append(self._write(write))
        for channel, row in seeds.items():
            history[channel]["seed"] = self._values(row)[channel]
        return history

    def _select(self, selection: Selection) -> tuple[list[CheckpointRow], list[WriteRow]]:
        where, parameters = selection.where(connections[self._alias].vendor)
        size = min(selection.limit, _PAGE)
        sql = f"""
            WITH c AS (
                SELECT * FROM {CHECKPOINTS} WHERE {where}
                ORDER BY checkpoint_id DESC, thread_id DESC, scope DESC LIMIT {size:d}
            )
            SELECT {_CHECKPOINT_COLUMNS} FROM c UNION ALL SELECT {_WRITE_COLUMNS} {_ITS_WRITES}"""
        place = selection.place
        is_earlier = place and (place.checkpoint_id or selection.before)
        if place and (is_earlier or not place.namespace):
            # What follows must sort after all of the thread. Something may be later than an earlier
            # checkpoint, and a subgraph's are later than that of the step in which it has paused.
            sql += f""" UNION ALL SELECT {_ONLY_AN_ID} FROM {CHECKPOINTS} WHERE thread_id = %s
                {"" if is_earlier else f"AND EXISTS (SELECT 1 {_ITS_WRITES})"}"""
            parameters.append(place.thread_id)
        return self._rows(sql, parameters)

    def _rows(self, sql: str, parameters: list[Any]) -> tuple[list[CheckpointRow], list[WriteRow]]:
        """Checkpoints, newest first, and the writes that stand, in the order to apply them."""
        checkpoints, writes = [], []
        for row in read(self._alias, sql, parameters):
            if row[0] is None:
                make_later_ids_than(row[2] or "")
            elif row[8] is None:
                writes.append(WriteRow._make(row[:8] + row[9:]))
            else:
                checkpoints.append(CheckpointRow.of(row))
        checkpoints.sort(key=lambda x: (x.checkpoint_id, x.thread_id, x.scope), reverse=True)
        by_thread = group_by(writes, lambda write: write.thread_id).values()
        writes = [write for some in by_thread for write in current_writes(some)]
        writes.sort(key=lambda x: (x.checkpoint_id, x.task_path, x.task_id, x.idx))
        return checkpoints, writes

    def _tuples(self, rows: list[CheckpointRow], writes: list[WriteRow]) -> list[CheckpointTuple]:
        self._load_blobs(rows, writes)
        by_checkpoint = group_by(writes, lambda write: write[:3])
        return [self._tuple(row, by_checkpoint.get(row[:3], ())) for row in rows]

    def _tuple(self, row: CheckpointRow, writes: Iterable[WriteRow]) -> CheckpointTuple:
        make_later_ids_than(row.checkpoint_id)
        header = self._codec.unwrap(row.thread_id, row.header)
        checkpoint, *exact = (self._codec.serde.loads_typed(tuple(x)) for x in header)
        metadata = exact[0] if exact else orjson.loads(row.metadata)
        if key_id_of(row.header):
            metadata = orjson.loads(row.metadata) | metadata
        checkpoint["channel_values"] = self._values(row)
        parent = row.place._replace(checkpoint_id=row.parent_id).config() if row.parent_id else None
        pending = [self._write(write) for write in writes]
        return CheckpointTuple(row.place.config(), checkpoint, metadata, parent, pending)

    def _load_blobs(self, rows: Iterable[CheckpointRow], writes: Iterable[WriteRow]) -> None:
        keys = {(write.thread_id, write.blob_id) for write in writes if write.blob_id}
        for row in rows:
            for channel, blob_id in row.blob_ids.items():
                if blob_id:
                    keys.add((row.thread_id, blob_id))
                    for value in self._recent.values(row.place, channel):
                        self._blobs[row.thread_id, value.blob_id] = value
        for thread_id, some in group_by(keys - self._blobs.keys(), lambda key: key[0]).items():
            loaded = blobs.load(self._alias, self._codec, thread_id, [key[1] for key in some])
            self._blobs |= {(thread_id, blob_id): value for blob_id, value in loaded.items()}

    def _values(self, row: CheckpointRow) -> dict[str, Any]:
        inline, load = self._codec.unwrap(row.thread_id, row.inline), self._codec.load
        return {
            name: self._blob(row.thread_id, blob_id) if blob_id else load(tuple(inline[name]))
            for name, blob_id in row.blob_ids.items()
        }

    def _write(self, row: WriteRow) -> PendingWrite:
        if row.blob_id:
            return row.task_id, row.channel, self._blob(row.thread_id, row.blob_id)
        data = unpack(self._codec.unseal(row.thread_id, row.value))
        return row.task_id, row.channel, self._codec.serde.loads_typed((row.kind, data))

    def _blob(self, thread_id: str, blob_id: int) -> Any:
        value = self._blobs[thread_id, blob_id]
        return message_lists.load(self._codec.serde, (value.kind, value.data))

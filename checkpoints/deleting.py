"""Deleting checkpoints so that every survivor reads as it did.

A DeltaChannel's value is replayed from its ancestors' writes, by a reducer that only the graph
has. So a deleted ancestor stays as a remnant: hidden, and holding only what some survivor replays.
It goes with the last survivor that needs it.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import orjson
from django.db import OperationalError, connections
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentseek.core.db.sql import execute, marks
from agentseek.core.encoding import column_text
from checkpoints import blobs
from checkpoints.codec import Codec
from checkpoints.tables import (
    BLOBS,
    CHECKPOINTS,
    WRITES,
    Place,
    WriteOutline,
    chunks,
    outline_writes,
    standing,
)

# LangGraph lists a graph's DeltaChannels under this key of the metadata.
_COUNTERS = "counters_since_delta_snapshot"

Key = tuple[str, str]


class _Outline(NamedTuple):
    """A checkpoint without its values."""

    id: int
    scope: str
    checkpoint_id: str
    parent_id: str
    run_id: str
    is_remnant: bool
    channels: dict[str, list[Any]]
    delta_channels: Collection[str]


def delete_threads(alias: str, thread_ids: Iterable[str]) -> None:
    for some in chunks(thread_ids):
        # Blobs go first, so a checkpoint that commits meanwhile cannot outlive its values.
        sql = f"DELETE FROM {BLOBS} WHERE thread_id IN ({marks(some)}) RETURNING 1"
        while execute(alias, sql, some):
            pass
        for table in (CHECKPOINTS, WRITES):
            execute(alias, f"DELETE FROM {table} WHERE thread_id IN ({marks(some)})", some)


def delete_for_runs(
    alias: str, serde: SerializerProtocol, run_ids: Iterable[str], thread_id: str | None = None
) -> None:
    """Without `thread_id`, finding the runs' threads reads both tables."""
    runs = {column_text(run_id) for run_id in run_ids if run_id}
    thread_ids: set[str] = set()
    for some in chunks(runs):
        where = f"run_id IN ({marks(some)})" + ("" if thread_id is None else " AND thread_id = %s")
        sql = " UNION ".join(
            f"SELECT thread_id FROM {x} WHERE {where}" for x in (CHECKPOINTS, WRITES)
        )
        parameters = some if thread_id is None else [*some, thread_id]
        thread_ids.update(row[0] for row in execute(alias, sql, parameters * 2))
    for found in sorted(thread_ids):
        thread = ThreadRows(alias, Codec(serde), found)
        thread.delete(lambda row: row.run_id in runs, lambda write: write.run_id in runs)


def keep_latest(alias: str, serde: SerializerProtocol, thread_ids: Iterable[str]) -> None:
    """Keep the newest checkpoint of each namespace, with its writes."""
    for thread_id in sorted(set(thread_ids)):
        ThreadRows(alias, Codec(serde), thread_id).keep_latest()


def delete_checkpoint(alias: str, serde: SerializerProtocol, place: Place) -> bool:
    thread, key = (
        ThreadRows(alias, Codec(serde), place.thread_id),
        (place.scope, place.checkpoint_id),
    )
    if key not in thread.checkpoints or thread.checkpoints[key].is_remnant:
        return False
    thread.delete(lambda row: _key(row) == key)
    return True


def scrub(alias: str) -> None:
    """After deleting, and outside a transaction: empty SQLite's log, which holds the old pages."""
    if connections[alias].vendor != "sqlite":
        return
    [(patience,)] = execute(alias, "PRAGMA busy_timeout")
    # Writers wait while this does, so a long read elsewhere must not hold it up.
    execute(alias, "PRAGMA busy_timeout = 250")
    try:
        with suppress(OperationalError):
            execute(alias, "PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        execute(alias, f"PRAGMA busy_timeout = {patience:d}")


def _key(row: _Outline | WriteOutline) -> Key:
    return row.scope, row.checkpoint_id


class ThreadRows:
    """The outline of one thread, read with its blobs locked."""

    def __init__(self, alias: str, codec: Codec, thread_id: str) -> None:
        self._alias, self._codec, self._thread_id = alias, codec, thread_id
        self._bases = blobs.lock_all(alias, thread_id)
        sql = f"""
            SELECT id, scope, checkpoint_id, parent_id, run_id, is_remnant, channels,
                CASE WHEN CAST(metadata AS text) LIKE %s THEN CAST(metadata AS text) END
            FROM {CHECKPOINTS} WHERE thread_id = %s ORDER BY scope, checkpoint_id"""
        self.checkpoints: dict[Key, _Outline] = {}
        for *columns, channels, metadata in execute(alias, sql, [f"%{_COUNTERS}%", thread_id]):
            entries = {entry[0]: entry for entry in orjson.loads(channels)}
            counters = json.loads(metadata).get(_COUNTERS) if metadata else None
            row = _Outline._make((*columns, entries, counters or ()))
            self.checkpoints[_key(row)] = row
        self.writes = outline_writes(alias, thread_id)

    def keep_latest(self) -> None:
        heads = {x.scope: x.checkpoint_id for x in self.checkpoints.values() if not x.is_remnant}

        def is_old(row: _Outline | WriteOutline) -> bool:
            return row.checkpoint_id < heads.get(row.scope, "")

        self.delete(is_old, is_old)

    def delete(
        self,
        checkpoints: Callable[[_Outline], bool] = lambda _: False,
        writes: Callable[[WriteOutline], bool] = lambda _: False,
    ) -> None:
        doomed = {
            key for key, row in self.checkpoints.items() if row.is_remnant or checkpoints(row)
        }
        current = standing(self.writes)
        replayed = self._replayed(doomed, current)
        used: set[int] = set()
        for key, row in self.checkpoints.items():
            if key not in doomed:
                used.update(entry[1] for entry in row.channels.values())
            elif key in replayed:
                used.update(self._reduce(row, replayed[key]))
        gone = [self.checkpoints[key].id for key in doomed - replayed.keys()]
        self._each(f"DELETE FROM {CHECKPOINTS}", gone)

        needed = {write.id for write in current if write.channel in replayed.get(_key(write), ())}
        dropped = {x.id for x in self.writes if x.is_remnant or _key(x) in doomed or writes(x)}
        self._each(f"DELETE FROM {WRITES}", dropped - needed)
        self._each(f"UPDATE {WRITES} SET is_remnant = TRUE", dropped & needed)
        used.update(x.blob_id for x in self.writes if x.id in needed or x.id not in dropped)
        blobs.collect(self._alias, self._codec, self._thread_id, self._bases, used)

    def _replayed(self, doomed: set[Key], writes: Sequence[WriteOutline]) -> dict[Key, set[str]]:
        """For each checkpoint, the channels that a surviving descendant replays through it."""
        deltas: defaultdict[str, set[str]] = defaultdict(set)
        for row in self.checkpoints.values():
            deltas[row.scope].update(row.delta_channels)
        written: defaultdict[Key, set[str]] = defaultdict(set)
        for write in writes:
            written[_key(write)].add(write.channel)
        # Parents sort before their children.
        with_history: dict[Key, set[str]] = {}
        for key, row in self.checkpoints.items():
            own = deltas[row.scope] & (written[key] | row.channels.keys())
            with_history[key] = own | with_history.get((row.scope, row.parent_id), set())
        replayed: dict[Key, set[str]] = {}
        for key, row in reversed(self.checkpoints.items()):
            asked = replayed.get(key, set()) if key in doomed else deltas[row.scope]
            parent = (row.scope, row.parent_id)
            if passed_on := (asked - row.channels.keys()) & with_history.get(parent, set()):
                replayed.setdefault(parent, set()).update(passed_on)
        return replayed

    def _reduce(self, row: _Outline, replayed: set[str]) -> list[int]:
        """Make it a remnant, and return the blobs that it still uses."""
        seeds = [entry for name, entry in row.channels.items() if name in replayed]
        if not row.is_remnant or len(seeds) < len(row.channels):
            inline = {}
            if names := [name for name, blob_id, _ in seeds if not blob_id]:
                sql = f"SELECT inline FROM {CHECKPOINTS} WHERE id = %s"
                values = self._codec.unwrap(execute(self._alias, sql, [row.id])[0][0])
                inline = {name: values[name] for name in names}
            metadata = json.dumps({_COUNTERS: dict.fromkeys(sorted(replayed))})
            execute(
                self._alias,
                f"UPDATE {CHECKPOINTS} SET is_remnant = TRUE, run_id = '', header = %s,"
                " metadata = %s, channels = %s, inline = %s WHERE id = %s",
                [b"", metadata, orjson.dumps(seeds).decode(), self._codec.wrap(inline), row.id],
            )
        return [blob_id for _, blob_id, _ in seeds]

    def _each(self, statement: str, ids: Iterable[int]) -> None:
        for some in chunks(ids):
            execute(self._alias, f"{statement} WHERE id IN ({marks(some)})", some)

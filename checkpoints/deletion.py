"""Deleting checkpoints so that every survivor reads as it did.

A DeltaChannel's value is replayed from its ancestors' writes, by a reducer that only the graph
has. So a deleted ancestor stays as a remnant: hidden, and holding only what some survivor replays.
It goes with the last survivor that needs it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson
from langchain_core.utils.iter import batch_iterate
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentseek.core.encoding import column_text
from checkpoints import blobs, transcripts
from checkpoints.codec import Codec
from checkpoints.tables import (
    Place,
    WriteOutline,
    blob_rows,
    checkpoint_rows,
    chunks,
    current_writes,
    outline_writes,
    transcript_rows,
    write_rows,
)

# LangGraph lists a graph's DeltaChannels under this key of the metadata.
_COUNTERS = "counters_since_delta_snapshot"

# The checkpoints, or the blobs, that one step deletes.
_STEP = 500

Key = tuple[str, str]
Step = Callable[[], object]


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
        while blob_rows(alias).filter(thread_id__in=some).delete()[0]:
            pass
        for rows in (checkpoint_rows(alias), write_rows(alias), transcript_rows(alias)):
            rows.filter(thread_id__in=some).delete()


def delete_for_runs(
    alias: str, serde: SerializerProtocol, run_ids: Iterable[str], thread_id: str | None = None
) -> None:
    """Without `thread_id`, finding the runs' threads reads both tables."""
    runs = {column_text(run_id) for run_id in run_ids if run_id}
    thread_ids: set[str] = set()
    for some in chunks(runs):
        for rows in (checkpoint_rows(alias), write_rows(alias)):
            within = rows if thread_id is None else rows.filter(thread_id=thread_id)
            thread_ids.update(
                within.filter(run_id__in=some).values_list("thread_id", flat=True).distinct()
            )
    for found in sorted(thread_ids):
        thread = ThreadRows(alias, serde, found)
        thread.delete(lambda row: row.run_id in runs, lambda write: write.run_id in runs)


def keep_latest(alias: str, serde: SerializerProtocol, thread_ids: Iterable[str]) -> None:
    """Keep the newest checkpoint of each namespace, with its writes."""
    for thread_id in sorted(set(thread_ids)):
        for step in ThreadRows(alias, serde, thread_id).keeping_latest():
            step()


def delete_checkpoint(alias: str, serde: SerializerProtocol, place: Place) -> bool:
    thread, key = ThreadRows(alias, serde, place.thread_id), (place.scope, place.checkpoint_id)
    if key not in thread.checkpoints or thread.checkpoints[key].is_remnant:
        return False
    thread.delete(lambda row: _key(row) == key)
    return True


def _key(row: _Outline | WriteOutline) -> Key:
    return row.scope, row.checkpoint_id


def _spare(bases: dict[int, int], used: set[int]) -> list[int]:
    """The blobs that no used one is built on, each before its base."""

    def depth(blob_id: int) -> int:
        links = 0
        while blob_id in bases:
            blob_id, links = bases[blob_id], links + 1
        return links

    return sorted(blobs.unneeded(bases, used), key=depth, reverse=True)


class ThreadRows:
    """The outline of one thread, read with its blobs locked."""

    def __init__(self, alias: str, serde: SerializerProtocol, thread_id: str) -> None:
        self._alias, self._codec, self._thread_id = alias, Codec(serde, alias), thread_id
        self._bases = blobs.lock_all(alias, thread_id)
        rows = checkpoint_rows(alias).filter(thread_id=thread_id).order_by("scope", "checkpoint_id")
        self.checkpoints: dict[Key, _Outline] = {}
        for *columns, channels, counters in rows.values_list(
            *_Outline._fields[:-1], f"metadata__{_COUNTERS}"
        ):
            entries = {entry[0]: entry for entry in orjson.loads(channels)}
            row = _Outline._make((*columns, entries, counters or ()))
            self.checkpoints[_key(row)] = row
        self.writes = outline_writes(alias, thread_id)

    def keeping_latest(self) -> Iterator[Step]:
        heads = {x.scope: x.checkpoint_id for x in self.checkpoints.values() if not x.is_remnant}

        def is_old(row: _Outline | WriteOutline) -> bool:
            return row.checkpoint_id < heads.get(row.scope, "")

        return self._steps(is_old, is_old)

    def delete(
        self,
        checkpoints: Callable[[_Outline], bool],
        writes: Callable[[WriteOutline], bool] = lambda _: False,
    ) -> None:
        for step in self._steps(checkpoints, writes):
            step()

    def _steps(
        self, checkpoints: Callable[[_Outline], bool], writes: Callable[[WriteOutline], bool]
    ) -> Iterator[Step]:
        """Children go before their parents, so what is left after any step reads as it did."""
        doomed = {
            key for key, row in self.checkpoints.items() if row.is_remnant or checkpoints(row)
        }
        current = current_writes(self.writes)
        replayed = self._replayed(doomed, current)
        needed = {write.id for write in current if write.channel in replayed.get(_key(write), ())}
        used: set[int] = set()
        for key, row in self.checkpoints.items():
            kept = replayed.get(key, ()) if key in doomed else row.channels
            used.update(entry[1] for name, entry in row.channels.items() if name in kept)
        dropped: defaultdict[Key, set[int]] = defaultdict(set)
        for write in self.writes:
            if is_dropped := write.is_remnant or _key(write) in doomed or writes(write):
                dropped[_key(write)].add(write.id)
            if write.id in needed or not is_dropped:
                used.add(write.blob_id)

        def drop(keys: list[Key]) -> None:
            rows = [self.checkpoints[key] for key in keys if key in doomed]
            for row in (row for row in rows if _key(row) in replayed):
                self._reduce(row, replayed[_key(row)])
            gone = [row.id for row in rows if _key(row) not in replayed]
            checkpoint_rows(self._alias).filter(pk__in=gone).delete()
            write_ids = {write_id for key in keys for write_id in dropped[key]}
            for some in chunks(write_ids - needed):
                write_rows(self._alias).filter(pk__in=some).delete()
            for some in chunks(write_ids & needed):
                write_rows(self._alias).filter(pk__in=some).update(is_remnant=True)

        for keys in batch_iterate(_STEP, sorted(doomed | dropped.keys(), reverse=True)):
            yield partial(drop, keys)
        bases, of_thread = self._bases, blob_rows(self._alias).filter(thread_id=self._thread_id)
        spare = _spare(bases, used)
        for some in batch_iterate(_STEP, spare):
            yield of_thread.filter(blob_id__in=some).delete
        left = {blob_id: bases[blob_id] for blob_id in bases.keys() - spare}
        yield partial(blobs.collect, self._alias, self._codec, self._thread_id, left, used)
        yield partial(transcripts.collect, self._alias, self._codec, self._thread_id)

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

    def _reduce(self, row: _Outline, replayed: set[str]) -> None:
        """Make the checkpoint a remnant."""
        seeds = [entry for name, entry in row.channels.items() if name in replayed]
        if not row.is_remnant or len(seeds) < len(row.channels):
            stored, inline, old = checkpoint_rows(self._alias).filter(pk=row.id), {}, b""
            if names := [name for name, blob_id, _ in seeds if not blob_id]:
                old = bytes(stored.values_list("inline", flat=True).get())
                values = self._codec.unwrap(self._thread_id, old)
                inline = {name: values[name] for name in names}
            stored.update(
                is_remnant=True,
                run_id="",
                header=b"",
                metadata={_COUNTERS: dict.fromkeys(sorted(replayed))},
                channels=orjson.dumps(seeds).decode(),
                inline=self._codec.wrap(self._thread_id, inline, replacing=old),
            )

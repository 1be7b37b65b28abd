"""The large values that this process handled last.

Keeping them spares a read, or serialising an unchanged channel. None is trusted to be in the
database still: the transaction that builds on a value checks that.
"""

import threading
from typing import Any, NamedTuple

from cachetools import FIFOCache

from checkpoints.blobs import Value
from checkpoints.tables import Place

_BUDGET_BYTES = 32 * 1024 * 1024


class Seen(NamedTuple):
    value: Value
    checkpoint_id: str
    version: Any


class Recent:
    """For each channel of a namespace: its value in a checkpoint, and the last write to it."""

    def __init__(self) -> None:
        self._entries: FIFOCache[tuple[str, str, str, bool], Seen] = FIFOCache(
            _BUDGET_BYTES, getsizeof=lambda seen: len(seen.value.data)
        )
        self._lock = threading.Lock()

    def get(self, place: Place, channel: str, is_write: bool = False) -> Seen | None:
        with self._lock:
            return self._entries.get((place.thread_id, place.namespace, channel, is_write))

    def values(self, place: Place, channel: str) -> list[Value]:
        entries = (self.get(place, channel), self.get(place, channel, is_write=True))
        return [seen.value for seen in entries if seen]

    def note(
        self, place: Place, channel: str, value: Value, version: Any = None, is_write: bool = False
    ) -> None:
        key = (place.thread_id, place.namespace, channel, is_write)
        with self._lock:
            # The channel's earlier value goes even if the new one is too large to keep.
            self._entries.pop(key, None)
            if len(value.data) <= _BUDGET_BYTES:
                self._entries[key] = Seen(value, place.checkpoint_id, version)

"""Large JSON copies of a thread's state: those in its event log, and the one in its summary.

Each is much like the one before, so it is kept as the saver keeps a large value: as a blob, which
holds only the difference. The saver's own blobs of the thread are under another key.
"""

from collections.abc import Collection
from typing import Any, Self
from uuid import UUID

from django.db.models import Model
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from agentseek.core.config.options import options
from agentseek.core.db.packing import as_packed, pack, unpack
from agentseek.core.db.sealed_fields import SealedBinaryField, Unopened
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import key_id_of
from checkpoints import blobs
from checkpoints.blobs import BlobGone, Link, NewBlob, Value
from checkpoints.codec import Codec
from checkpoints.recent import Recent
from checkpoints.tables import Place

# The first byte of a summary's values if they are in a blob. `pack` and sealing use others.
_IN_A_BLOB = b"\x10"
_recent = Recent()


def key_of(thread_id: UUID | str) -> str:
    return f"{thread_id}/json"


def codec(customer: bytes | None = None) -> Codec:
    return Codec(JsonPlusSerializer(), options().database, customer)


class Copier:
    """Makes one attempt's copies. A copy's `kind` is its run's id, so it lasts as that log does."""

    def __init__(self, thread_id: UUID, run_id: UUID, customer: bytes | None) -> None:
        self._place, self._kind = Place(key_of(thread_id), "", ""), run_id.hex
        self._codec = codec(customer)
        self._last: dict[str, NewBlob] = {}

    def copy(self, series: str, data: bytes) -> NewBlob:
        """For `blobs.store`. Copies of one series resemble each other."""
        if last := self._last.get(series):
            if last.value.data == data:
                return last
            previous = last.value
        else:
            seen = _recent.get(self._place, series)
            # Without its link, since it may have expired, and should not be expected to be there.
            previous = seen and Value(seen.value.kind, seen.value.data, seen.value.blob_id)  # type: ignore[assignment]
        value = Value(self._kind, data)
        _recent.note(self._place, series, value)
        self._last[series] = NewBlob(self._codec, self._place.thread_id, series, value, previous)
        return self._last[series]


def load(thread_id: UUID | str, blob_ids: Collection[int]) -> dict[int, bytes]:
    """Synchronous. Raises BlobGone if one has been deleted."""
    found = blobs.load(options().database, codec(), key_of(thread_id), blob_ids)
    return {blob_id: found[blob_id].data for blob_id in blob_ids}


class Reference(bytes):
    """What a summary's column holds in place of values that are in a blob."""

    LENGTH = 25

    @classmethod
    def to(cls, thread_id: UUID, blob_id: int) -> Self:
        return cls(_IN_A_BLOB + thread_id.bytes + blob_id.to_bytes(8))

    @classmethod
    def read(cls, column: Any) -> Self | None:
        return cls(column) if column and column[:1] == _IN_A_BLOB else None

    @property
    def thread_id(self) -> UUID:
        return UUID(bytes=self[1:17])

    @property
    def blob_id(self) -> int:
        return int.from_bytes(self[17:])


class _Fetched(Unopened):
    """A summary's blob and those that it is built on, as they are stored."""

    def __init__(self, blob_id: int, links: dict[int, Link]) -> None:
        self.blob_id, self.links, self.ciphertext = blob_id, links, links[blob_id].data

    def packed(self, thread_id: UUID | str) -> bytes:
        found = blobs.rebuild(codec(), key_of(thread_id), self.links, {self.blob_id})
        return as_packed(found[self.blob_id].data)


class ValuesField(SealedBinaryField):
    """Packed JSON. If the column holds a `Reference`, reading the row also reads that blob."""

    def from_db_value(self, value: Any, *more: Any) -> Any:
        if (reference := Reference.read(value)) is None:
            return super().from_db_value(value, *more)
        thread_id, blob_id = reference.thread_id, reference.blob_id
        links = blobs.fetch(options().database, key_of(thread_id), [blob_id])
        if blob_id not in links:
            # The thread has moved on since its row was read, or is gone.
            row = self.model._default_manager.filter(pk=thread_id)
            if row.filter(**{self.name: reference}).exists():
                raise BlobGone(f"The stored value {blob_id} is missing.")
            return row.values_list(self.name, flat=True).first()
        fetched = _Fetched(blob_id, links)
        key_ids = {key_id_of(link.data) for link in links.values()} - {None}
        for key_id in key_ids:
            project_keyring().prefetch(key_id)
        # Like any sealed value, it is opened only when it is used.
        return fetched if key_ids else fetched.packed(thread_id)

    def open(self, stored: Any, owner: str) -> Any:
        # For the row's own thread, so that a reference that was moved to another does not open.
        return stored.packed(owner) if isinstance(stored, _Fetched) else super().open(stored, owner)

    def needs_sealing(self, value: Any) -> bool:
        return not isinstance(value, Reference) and super().needs_sealing(value)

    def pre_save(self, model_instance: Model, add: bool) -> Any:
        if isinstance(model_instance.__dict__.get(self.attname), _Fetched):
            # The blob may be gone by now, so the values go back whole.
            setattr(
                model_instance, self.attname, pack(unpack(getattr(model_instance, self.attname)))
            )
        return super().pre_save(model_instance, add)

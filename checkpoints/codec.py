"""A serializer taken apart, so that bytes are compared and compressed before being encrypted."""

from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from agentseek.core.compat.checkpoint import TRANSCRIPT_TYPES, TranscriptRef
from agentseek.core.db.packing import pack, unpack
from agentseek.core.encryption.project import keyring_at
from agentseek.core.encryption.sealing import customer_of
from agentseek.core.encryption.waiting import current_customer
from checkpoints.message_lists import message_lists

# The kind of a stored value that points at a transcript. No serializer sees these.
POINTER = "transcript"
_PURPOSE = "checkpoints"


class Codec:
    """For the database with this alias. `customer` is the data key for new values."""

    def __init__(
        self, serde: SerializerProtocol, alias: str, customer: bytes | None = None
    ) -> None:
        self.serde, self.keyring = serde, keyring_at(alias)
        self.customer = customer or current_customer.get()
        self.cipher: CipherProtocol | None = None
        # A subclass that encrypts in a way of its own must see every value.
        is_stock = getattr(type(serde), "dumps_typed", None) is EncryptedSerializer.dumps_typed
        if is_stock and isinstance(serde, EncryptedSerializer):
            self.serde, self.cipher = serde.serde, serde.cipher

    def dump(self, channel: str, value: Any) -> tuple[str, bytes]:
        if isinstance(value, TRANSCRIPT_TYPES):
            pointer: Any = value
            return POINTER, ormsgpack.packb([pointer.transcript_id, pointer.head])
        try:
            kind, data = message_lists.dump(self.serde, value)
        except Exception as error:
            raise TypeError(f"The value of {channel!r} cannot be serialised: {error}") from error
        # A bytearray is handed back as it is, and may change while it is queued.
        return kind, bytes(data)

    def load(self, stored: tuple[str, bytes]) -> Any:
        if stored[0] == POINTER:
            return TranscriptRef(*ormsgpack.unpackb(stored[1]))
        return self.serde.loads_typed(stored)

    def seal(self, thread_id: str, data: bytes, replacing: bytes = b"") -> bytes:
        """The name of the serializer's cipher, a NUL, then the data. Our own key seals all that.

        A value that replaces another keeps its customer.
        """
        name, data = self.cipher.encrypt(data) if self.cipher else ("", data)
        named = b"%b%b\0%b" % (b"+" if self.cipher else b"", name.encode(), data)
        return self.keyring.seal(thread_id, _PURPOSE, named, self._customer_after(replacing))

    def reseal(self, stored: bytes, source: str, target: str) -> bytes:
        """The same value with the newest key, for the same thread or for its copy."""
        named = self.keyring.open(source, _PURPOSE, stored)
        return self.keyring.seal(target, _PURPOSE, named, self._customer_after(stored))

    def unseal(self, thread_id: str, sealed: bytes) -> bytes:
        name, _, data = self.keyring.open(thread_id, _PURPOSE, sealed).partition(b"\0")
        if not name:
            return data
        if self.cipher is None:
            raise ValueError("This thread is encrypted. Open it with its EncryptedSerializer.")
        return self.cipher.decrypt(name[1:].decode(), data)

    def wrap(self, thread_id: str, parts: Any, replacing: bytes = b"") -> bytes:
        """A column's content, from lists and dicts of values that are serialised already."""
        return self.seal(thread_id, pack(ormsgpack.packb(parts)), replacing)

    def unwrap(self, thread_id: str, column: bytes) -> Any:
        return ormsgpack.unpackb(unpack(self.unseal(thread_id, column)))

    def _customer_after(self, stored: bytes) -> bytes | None:
        return (customer_of(stored) if stored else None) or self.customer

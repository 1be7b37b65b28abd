"""A serializer taken apart, so that bytes are compared and compressed before being encrypted."""

from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.types import _TranscriptRef, _TranscriptWrite

from agentseek.core.db.packing import pack, unpack

NO_TRANSCRIPTS = (
    "DjangoSaver does not support TranscriptChannel. Use add_messages or a DeltaChannel instead."
)


class Codec:
    def __init__(self, serde: SerializerProtocol) -> None:
        self.serde = serde
        self.cipher: CipherProtocol | None = None
        # A subclass that encrypts in a way of its own must see every value.
        is_stock = getattr(type(serde), "dumps_typed", None) is EncryptedSerializer.dumps_typed
        if is_stock and isinstance(serde, EncryptedSerializer):
            self.serde, self.cipher = serde.serde, serde.cipher

    def dump(self, channel: str, value: Any) -> tuple[str, bytes]:
        if isinstance(value, _TranscriptWrite | _TranscriptRef):
            raise NotImplementedError(f"Channel {channel!r}: {NO_TRANSCRIPTS}")
        try:
            kind, data = self.serde.dumps_typed(value)
        except Exception as error:
            raise TypeError(f"The value of {channel!r} cannot be serialised: {error}") from error
        # A bytearray is handed back as it is, and may change while it is queued.
        return kind, bytes(data)

    def seal(self, data: bytes) -> bytes:
        """The cipher's name, a NUL, then the data."""
        name, data = self.cipher.encrypt(data) if self.cipher else ("", data)
        return b"%b%b\0%b" % (b"+" if self.cipher else b"", name.encode(), data)

    def unseal(self, sealed: bytes) -> bytes:
        name, _, data = sealed.partition(b"\0")
        if not name:
            return data
        if self.cipher is None:
            raise ValueError("This thread is encrypted. Open it with its EncryptedSerializer.")
        return self.cipher.decrypt(name[1:].decode(), data)

    def wrap(self, parts: Any) -> bytes:
        """A column's content, from lists and dicts of values that are serialised already."""
        return self.seal(pack(ormsgpack.packb(parts)))

    def unwrap(self, column: bytes) -> Any:
        return ormsgpack.unpackb(unpack(self.unseal(column)))

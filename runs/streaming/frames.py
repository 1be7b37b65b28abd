"""How events are encoded: once, as server-sent events that lack only their ids."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self
from uuid import UUID

from agentseek.core.db.packing import pack, unpack

# The last event of each run that has a log. Readers act on it, and no client is sent it.
END = "__end__"

_SEPARATOR = b"\n\n"
_LINE_BREAK = re.compile(r"[\x00-\x1f\x85\u2028\u2029\ud800-\udfff]")
# JSON may hold these raw, but some clients split lines at them.
_ESCAPES = [(c.encode(), c.encode("unicode_escape")) for c in "\u2028\u2029"] + [
    ("\x85".encode(), rb"\u0085")
]


def encode(name: str, data: bytes) -> bytes:
    """An event's text. `data` is JSON on one line."""
    if not data.isascii():
        for character, escape in _ESCAPES:
            data = data.replace(character, escape)
    return b"event: %b\ndata: %b" % (_LINE_BREAK.sub(" ", name).encode(), data)


class Frame(NamedTuple):
    """One event. `id` counts within its run from 0, and `seq` within its thread from 1."""

    id: int
    seq: int
    text: bytes

    @property
    def name(self) -> str:
        return self.text[len(b"event: ") : self.text.index(b"\n")].decode()

    @property
    def data(self) -> bytes:
        return self.text[self.text.index(b"\n") + len(b"\ndata: ") :]


def server_sent(events: Iterable[tuple[bytes, int]]) -> bytes:
    """Texts and their ids, as they go on the wire."""
    return b"".join([b"%b\nid: %d\n\n" % event for event in events])


class Batch(NamedTuple):
    """Consecutive events of one run: a row of the log, and a message on its way to readers."""

    thread_id: UUID
    run_id: UUID
    first_id: int
    size: int
    last_seq: int
    data: bytes

    @classmethod
    def of(
        cls, thread_id: UUID, run_id: UUID, seq_base: int, first_id: int, texts: list[bytes]
    ) -> Self:
        last_seq = seq_base + first_id + len(texts)
        return cls(thread_id, run_id, first_id, len(texts), last_seq, pack(_SEPARATOR.join(texts)))

    @property
    def first_seq(self) -> int:
        return self.last_seq - self.size + 1

    def frames(self) -> list[Frame]:
        ids = range(self.first_id, self.first_id + self.size)
        seqs = range(self.first_seq, self.last_seq + 1)
        return list(map(Frame, ids, seqs, unpack(self.data).split(_SEPARATOR)))

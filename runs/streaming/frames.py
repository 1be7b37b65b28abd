"""How events are encoded: once, as server-sent events that lack only their ids."""

import re
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self
from uuid import UUID

from agentseek.core.db.packing import pack, unpack
from agentseek.core.db.sealed_fields import seal_for
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.waiting import with_keys

if TYPE_CHECKING:
    from runs.models import Run

# What sealed bytes are for. The first is as the field `Event.data` names it.
_EVENTS, _RESULT = "event.data", "result"

# The last event of each run that has a log. Readers act on it, and no client is sent it.
END = "__end__"

SEPARATOR = b"\n\n"
_LINE_BREAK = re.compile(r"[\x00-\x1f\x85\u2028\u2029\ud800-\udfff]")
# JSON may hold these raw, but some clients split lines at them.
_ESCAPES = [(c.encode(), rb"\u%04x" % ord(c)) for c in "\u2028\u2029\x85"]


def now_in_milliseconds() -> int:
    return time.time_ns() // 1_000_000


def encode(name: str, data: bytes) -> bytes:
    """An event's text. `data` is JSON without indentation."""
    return _opening(name) + on_one_line(data)


@lru_cache(maxsize=256)
def _opening(name: str) -> bytes:
    return b"event: %b\ndata: " % _LINE_BREAK.sub(" ", name).encode()


def on_one_line(data: bytes) -> bytes:
    """The same JSON, without the characters that some clients take for the end of a line."""
    if not data.isascii():
        for character, escape in _ESCAPES:
            data = data.replace(character, escape)
    return data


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
    def of(cls, run: "Run", first_id: int, texts: list[bytes]) -> Self:
        last_seq = run.seq_base + first_id + len(texts)
        data = seal_for(run, _EVENTS, pack(SEPARATOR.join(texts)))
        return cls(run.thread_id, run.pk, first_id, len(texts), last_seq, data)

    @property
    def first_seq(self) -> int:
        return self.last_seq - self.size + 1

    def frames(self) -> list[Frame]:
        ids = range(self.first_id, self.first_id + self.size)
        seqs = range(self.first_seq, self.last_seq + 1)
        texts = _opened(self.run_id, _EVENTS, self.data).split(SEPARATOR)
        return list(map(Frame, ids, seqs, texts))

    async def frames_from(self, position: int) -> list[Frame]:
        """On an event loop, where a key may have to be waited for."""
        return (await with_keys(self.frames))[max(position, 0) :]


def stored_result(run: "Run", result: bytes) -> bytes:
    """For a notification, which may pass through Redis."""
    return seal_for(run, _RESULT, pack(result))


async def opened_result(run_id: UUID, stored: bytes) -> bytes:
    return await with_keys(lambda: _opened(run_id, _RESULT, stored))


def _opened(run_id: UUID, purpose: str, stored: bytes) -> bytes:
    return unpack(project_keyring().open(str(run_id), purpose, stored))

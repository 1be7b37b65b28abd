"""What a page holds: entries, and the pieces that no earlier page of its volume has.

A piece is a message, a call's tools, its settings or the like. It is named by the digest of its
bytes, so a volume holds it once, however many calls were sent it. A call's list of messages is a
piece too. A piece that resembles an earlier one is stored as its difference from that.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import ormsgpack
from cachetools import LRUCache

from agentseek.core.db.packing import pack, unpack
from agentseek.core.encoding import dumps
from checkpoints.deltas import patch
from checkpoints.message_lists import ONLY_PLAIN

DIGEST_BYTES = 12
_STRETCH_BYTES = 32 * DIGEST_BYTES
_REMEMBERED_BYTES = 4 * 1024 * 1024

# The name of an entry's list of messages. Each of its other pieces is an `encoded` value.
MESSAGES = "messages"


class Piece(NamedTuple):
    digest: bytes
    # The piece's bytes or, if it has a base, their difference from the base's.
    data: bytes
    base: bytes = b""
    # Pieces of one series are likely to resemble each other. Zero is no series.
    series: int = 0


class Entry(NamedTuple):
    """The start or the end of a call."""

    span: int
    is_end: bool
    # Stands for where in the graph a model was called, and by which agent. Zero for a tool.
    line: int
    # The bytes of all that the entry refers to.
    size: int
    digests: dict[str, bytes]


class Contents(NamedTuple):
    entries: list[Entry]
    pieces: list[Piece]

    @property
    def weight(self) -> int:
        """About how many bytes the page has, before it is compressed."""
        return sum(len(piece.data) for piece in self.pieces) + 100 * len(self.entries)

    def packed(self) -> bytes:
        return pack(ormsgpack.packb([[tuple(row) for row in rows] for rows in self]))

    @classmethod
    def of(cls, packed: bytes) -> "Contents":
        entries, pieces = ormsgpack.unpackb(unpack(packed))
        return cls([*map(Entry._make, entries)], [*map(Piece._make, pieces)])


def encoded(value: Any) -> bytes:
    """As msgpack, which is five times as quick as JSON."""
    try:
        return ormsgpack.packb(value, option=ONLY_PLAIN)
    except TypeError:
        return ormsgpack.packb(json.loads(dumps(value), parse_int=_integer))


def decoded(data: bytes) -> Any:
    return ormsgpack.unpackb(data)


def _integer(digits: str) -> int | str:
    """Msgpack has only 64 bits."""
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


def _split(data: bytes, size: int) -> list[bytes]:
    return [data[n : n + size] for n in range(0, len(data), size)]


class Pieces:
    """Those of a volume."""

    def __init__(self, pages: Iterable[Contents]) -> None:
        self.stored = {piece.digest: piece for page in pages for piece in page.pieces}
        self._rebuilt = LRUCache[bytes, bytes](_REMEMBERED_BYTES, len)

    def whole(self, digest: bytes) -> bytes:
        """Quickest when asked in the order in which the pieces were stored."""
        chain, piece = [], self.stored[digest]
        while piece.base and piece.digest not in self._rebuilt:
            chain.append(piece)
            piece = self.stored[piece.base]
        data = self._rebuilt[piece.digest] if piece.base else piece.data
        for link in reversed(chain):
            data = patch(data, link.data)
        if chain:
            # The cache refuses a value that is larger than its budget.
            with suppress(ValueError):
                self._rebuilt[digest] = data
        return data

    def items_of(self, entry: Entry) -> list[bytes]:
        listed = entry.digests.get(MESSAGES)
        return _split(self.whole(listed), DIGEST_BYTES) if listed else []

    def needed_by(self, entry: Entry, seen: set[bytes]) -> Iterator[bytes]:
        """A chat's lists are much alike, so their stretches go into `seen`, and are read once."""
        listed = self.whole(entry.digests[MESSAGES]) if MESSAGES in entry.digests else b""
        for stretch in _split(listed, _STRETCH_BYTES):
            if stretch not in seen:
                seen.add(stretch)
                yield from _split(stretch, DIGEST_BYTES)
        yield from entry.digests.values()

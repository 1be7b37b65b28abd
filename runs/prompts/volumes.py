"""Adding to a thread's newest volume.

A volume is a series of pages that needs no other. Opening a call reads one volume, and so does a
process that takes a thread over. So a new one is begun when most of the old is no longer sent.
"""

import secrets
import threading
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from uuid import UUID

from cachetools import LRUCache

from agentseek.core import clock
from agentseek.core.db.sealed_fields import own_customer
from agentseek.core.lifetime import per_runtime
from checkpoints.deltas import diff, patch
from runs.prompts.models import PromptPage
from runs.prompts.pages import MESSAGES, Contents, Entry, Piece, decoded, digest_of
from runs.prompts.snapshots import Snapshot, without_credentials

# A volume is full at this many bytes, and this many times the size of its largest call.
_FULL_BYTES, _FULL_CALLS = 1024 * 1024, 3
# Only for pieces of these sizes is a difference worth looking for.
_DIFFERENCES = range(256, 1024 * 1024)
# How many pieces of a series may be a base. Several conversations may take turns in one.
_BASES = 4
_REMEMBERED_BYTES = 16 * 1024 * 1024
# A page may be extended until it is this large or this old.
_PAGE_BYTES, _PAGE_SECONDS = 32 * 1024, 60
_MOST_NEW_PAGES = 200
_BYTES_A_DIGEST = 100


def new_volume_id() -> int:
    return secrets.randbits(63)


@dataclass(slots=True)
class Volume:
    """What a writer must know of a volume. It has few of the pieces' bytes."""

    id: int = field(default_factory=new_volume_id)
    # The number of the last page. Zero while there is none.
    last: int = 0
    customer: bytes | None = None
    _weight: int = 0
    _largest: int = 0
    _digests: set[bytes] = field(default_factory=set)
    # For each series its latest pieces' bytes by their digests, the newest last.
    _bases: dict[int, dict[bytes, bytes]] = field(default_factory=dict)
    # The last page, if this attempt may extend it, and until when.
    _open_page: Contents | None = None
    _open_until: float = 0

    @property
    def is_full(self) -> bool:
        return self._weight > _FULL_BYTES + _FULL_CALLS * self._largest

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._digests

    def copy(self) -> "Volume":
        """For another attempt."""
        bases = {series: dict(some) for series, some in self._bases.items()}
        return replace(self, _digests=set(self._digests), _bases=bases, _open_page=None)

    def memory(self) -> int:
        held = sum(len(data) for some in self._bases.values() for data in some.values())
        return held + _BYTES_A_DIGEST * (len(self._digests) + 10)

    def read(self, page: PromptPage) -> None:
        contents = Contents.of(bytes(page.data))
        for piece in contents.pieces:
            base = self._bases.get(piece.series, {}).get(piece.base)
            self._note(piece, (base and patch(base, piece.data)) if piece.base else piece.data)
        self._weigh(contents)
        self.id, self.last, self.customer = page.volume, page.number, own_customer(page)

    def write(self, snapshots: Iterable[Snapshot], may_extend: bool = False) -> Contents:
        """A new page, or the last with more in it. Its number is then `last`.

        Call it in the run's context.
        """
        page = Contents([], [])
        for snapshot in snapshots:
            page.entries.append(self._entry(snapshot, page.pieces))
        self._weigh(page)
        if self._open_page and time.monotonic() < self._open_until:
            entries, pieces = self._open_page
            page = Contents(entries + page.entries, pieces + page.pieces)
        else:
            self.last = max(self.last + 1, round(clock.now().timestamp() * 1e6))
            self._open_until = time.monotonic() + _PAGE_SECONDS
        self._open_page = page if may_extend and page.weight < _PAGE_BYTES else None
        return page

    def _entry(self, snapshot: Snapshot, new: list[Piece]) -> Entry:
        def stored(name: str, digest: bytes) -> bytes:
            if digest in self._digests:
                return digest
            given = snapshot.values[digest]
            data = without_credentials(name, given)
            # A later run is sent the chat again, and may not know this run's credentials. So what
            # was said keeps its digest. Any other digest could be used to test guesses.
            if data is not given and (name != "message" or decoded(data).get("type") == "system"):
                digest = digest_of(data)
            return self._add(Piece(digest, data), snapshot.line, name, new)

        digests = {name: stored(name, digest) for name, digest in snapshot.digests.items()}
        if snapshot.messages is not None:
            known = self._digests
            listed = b"".join(x if x in known else stored("message", x) for x in snapshot.messages)
            piece = Piece(digest_of(listed), listed)
            digests[MESSAGES] = self._add(piece, snapshot.line, MESSAGES, new)
        size = sum(map(len, snapshot.values.values()))
        return Entry(snapshot.span, snapshot.is_end, snapshot.line, size, digests)

    def _add(self, piece: Piece, line: int, name: str, new: list[Piece]) -> bytes:
        data = piece.data
        if piece.digest in self._digests:
            return piece.digest
        # A tool's command may hold most of the state.
        if (line or name == "result") and len(data) in _DIFFERENCES:
            # By size too, so that short conversations do not displace a long one.
            series = zlib.crc32(f"{name} {len(data).bit_length() // 2}".encode(), line)
            piece = self._as_difference(piece._replace(series=series))
        self._note(piece, data)
        new.append(piece)
        return piece.digest

    def _as_difference(self, whole: Piece) -> Piece:
        # Any text is a third shorter when compressed, even with a base that it does not resemble.
        best, shortest = whole, len(whole.data) // 2
        for digest, base in reversed(self._bases.get(whole.series, {}).items()):
            if len(delta := diff(base, whole.data)) < shortest:
                best, shortest = whole._replace(data=delta, base=digest), len(delta)
            if shortest < len(whole.data) // 8:
                break
        return best

    def _note(self, piece: Piece, data: bytes | None) -> None:
        self._digests.add(piece.digest)
        if piece.series and data:
            bases = self._bases.setdefault(piece.series, {})
            if len(piece.data) < len(data) // 8:
                # The piece is its base's next version.
                bases.pop(piece.base, None)
            bases[piece.digest] = data
            if len(bases) > _BASES:
                del bases[next(iter(bases))]

    def _weigh(self, page: Contents) -> None:
        self._weight += page.weight
        self._largest = max([self._largest, *(entry.size for entry in page.entries)])


class _Remembered:
    """Threads' volumes as this process last committed them. Others may have added to them."""

    def __init__(self) -> None:
        self._volumes = LRUCache[UUID, Volume](_REMEMBERED_BYTES, Volume.memory)
        self._lock = threading.Lock()

    def get(self, thread_id: UUID) -> Volume | None:
        with self._lock:
            found = self._volumes.get(thread_id)
        return found.copy() if found else None

    def keep(self, thread_id: UUID, volume: Volume) -> None:
        copy = volume.copy()
        if copy.memory() <= _REMEMBERED_BYTES:
            with self._lock:
                self._volumes[thread_id] = copy


@per_runtime
def remembered() -> _Remembered:
    return _Remembered()


def newest_volume(thread_id: UUID) -> Volume:
    """Synchronous. It is a new one if the thread has none."""
    pages = PromptPage.objects.filter(thread_id=thread_id).order_by("number")
    if volume := remembered().get(thread_id):
        found = list(pages.filter(number__gte=volume.last)[:_MOST_NEW_PAGES])
        is_intact = found and found[0].number == volume.last and len(found) < _MOST_NEW_PAGES
        if is_intact and all(page.volume == volume.id for page in found):
            return _after(volume, found[1:])
    return _after(Volume(), pages.filter(volume=pages.reverse().values("volume")[:1]))


def _after(volume: Volume, pages: Iterable[PromptPage]) -> Volume:
    for page in pages:
        volume.read(page)
    return volume

"""The messages of a `TranscriptChannel`, by the rules in `langgraph.checkpoint.serde.types`.

A checkpoint holds a pointer: a transcript's id and how many of its entries count. A fork shares the
first entries of its parent. Whoever appends, forks or deletes first locks the transcript's row 0.
"""

import json
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from django.db.models import Max, Q, QuerySet

from agentseek.core.compat.checkpoint import (
    Transcript,
    TranscriptConflictError,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from agentseek.core.db.packing import pack, unpack
from agentseek.core.encoding import column_text
from checkpoints.codec import POINTER, Codec
from checkpoints.tables import Place, checkpoint_rows, transcript_rows

if TYPE_CHECKING:
    from checkpoints.models import TranscriptRow


class Addition(NamedTuple):
    """What one channel of a checkpoint adds to its transcript, with the entries serialised."""

    channel: str
    write: Any
    is_new_version: bool

    @classmethod
    def of(cls, codec: Codec, channel: str, value: Any, is_new_version: bool) -> "Addition":
        if isinstance(value, TranscriptRef):
            value = TranscriptWrite(value.transcript_id, value.head, value.head)
        entries = [x._replace(value=codec.dump(channel, x.value)) for x in value.entries]
        addition = cls(channel, value._replace(entries=entries), is_new_version)
        seqs = [entry.seq for entry in entries]
        if value.head < value.base or seqs != list(range(value.base + 1, value.head + 1)):
            raise addition.refusal("its entries do not lead from `base` to `head`")
        if not all(isinstance(entry.message_id, str) and entry.message_id for entry in entries):
            raise addition.refusal("an entry has no message_id")
        if (value.parent_transcript_id is None) != (value.fork_seq is None):
            raise addition.refusal("a fork needs both parent_transcript_id and fork_seq")
        return addition

    def refusal(self, cause: str) -> ValueError:
        return ValueError(f"Transcript {self.write.transcript_id} of {self.channel!r}: {cause}.")


class _Stored(NamedTuple):
    parent_id: str
    fork_seq: int
    last_seq: int


def store(
    alias: str, codec: Codec, place: Place, parent_id: str, additions: list[Addition]
) -> bool:
    """Check and insert the entries of a checkpoint. False means that it is stored already."""
    rows = _rows_at(alias, place)
    own_ids = [addition.write.transcript_id for addition in additions]
    if len(set(own_ids)) < len(own_ids):
        raise ValueError("A checkpoint may write each transcript only once.")
    named = {*own_ids, *(addition.write.parent_transcript_id or "" for addition in additions)}
    _lock(rows.filter(transcript_id__in=named))
    pointers = _pointers_by_checkpoint(alias, codec, place, [place.checkpoint_id, parent_id])
    if place.checkpoint_id in pointers:
        for addition in additions:
            _check_replay(rows, addition, pointers[place.checkpoint_id])
        return False
    stored = _outline(rows.filter(transcript_id__in=named))
    heads = dict(pointers.get(parent_id, {}).values())
    fresh = []
    for addition in additions:
        write = addition.write
        _check(addition, stored, heads)
        key = {"thread_id": place.thread_id, "scope": place.scope}
        key |= {"transcript_id": write.transcript_id, "channel": column_text(addition.channel)}
        if write.transcript_id not in stored:
            fork = {"parent_id": write.parent_transcript_id or "", "fork_seq": write.fork_seq or 0}
            fresh.append(rows.model(**key, seq=0, **fork))
        for seq, message_id, (kind, data), _ in write.entries:
            content = {"message_id": json.dumps(message_id), "kind": kind}
            value = codec.seal(place.thread_id, pack(data))
            fresh.append(rows.model(**key, seq=seq, **content, value=value))
    rows.bulk_create(fresh, batch_size=500)
    return True


def read(alias: str, codec: Codec, place: Place, pointer: Any) -> Any:
    rows = _rows_at(alias, place)
    forks = rows.filter(seq=0).values_list("transcript_id", "parent_id", "fork_seq")
    parents = {own: (parent, fork_seq) for own, parent, fork_seq in forks}
    wanted, (transcript_id, head) = [], pointer
    while transcript_id in parents:
        parent_id, fork_seq = parents[transcript_id]
        if head > fork_seq:
            wanted.append(Q(transcript_id=transcript_id, seq__range=(fork_seq + 1, head)))
        transcript_id, head = parent_id, min(head, fork_seq)
    found: list[Any] = []
    # SQLite limits how deeply conditions nest, and each edit of a message adds a fork.
    for start in range(0, len(wanted), 200):
        some = rows.filter(Q(*wanted[start : start + 200], _connector=Q.OR))
        found += some.values_list("seq", "message_id", "kind", "value")
    if len(found) != pointer.head:
        raise ValueError(f"Transcript {pointer.transcript_id} has no entry {pointer.head}.")
    entries = [
        TranscriptEntry(
            seq, json.loads(name), codec.load((kind, unpack(codec.unseal(place.thread_id, value))))
        )
        for seq, name, kind, value in sorted(found)
    ]
    later = rows.filter(transcript_id=pointer.transcript_id, seq__gt=pointer.head)
    return Transcript(pointer.transcript_id, entries, later.exists())


def collect(alias: str, codec: Codec, thread_id: str) -> None:
    """After checkpoints were deleted: delete the entries that none of the others reads."""
    of_thread = transcript_rows(alias).filter(thread_id=thread_id)
    for scope in _lock(of_thread):
        rows = of_thread.filter(scope=scope)
        # Before the checkpoints, so that each entry that is seen has its checkpoint seen too.
        stored = _outline(rows)
        needed: dict[str, int] = {}
        checkpoints = checkpoint_rows(alias).filter(thread_id=thread_id, scope=scope)
        for inline in checkpoints.values_list("inline", flat=True):
            for transcript_id, head in _pointers(codec, thread_id, inline).values():
                while transcript_id in stored and head > needed.get(transcript_id, -1):
                    needed[transcript_id] = head
                    transcript_id, fork_seq, _ = stored[transcript_id]
                    head = min(head, fork_seq)
        for transcript_id, (_, _, last_seq) in stored.items():
            if (head := needed.get(transcript_id, -1)) < last_seq:
                rows.filter(transcript_id=transcript_id, seq__range=(head + 1, last_seq)).delete()


def _check(addition: Addition, stored: dict[str, _Stored], heads: dict[str, int]) -> None:
    """`heads` are the pointers of the parent checkpoint."""
    write, own = addition.write, stored.get(addition.write.transcript_id)
    fork = write.parent_transcript_id, write.fork_seq
    if own and write.parent_transcript_id is not None and fork != own[:2]:
        raise addition.refusal("it was forked elsewhere")
    if not addition.is_new_version:
        if write.entries or own is None or not 0 <= write.head <= own.last_seq:
            raise addition.refusal("an unchanged channel can only point at stored entries")
    elif own:
        if heads.get(write.transcript_id) != write.base:
            raise addition.refusal("`base` is not where the parent checkpoint points")
        if write.entries and write.base < own.last_seq:
            raise TranscriptConflictError(
                f"Transcript {write.transcript_id} already has an entry {write.base + 1}."
            )
    elif write.base != (write.fork_seq or 0):
        raise addition.refusal("a new transcript begins at its fork, or else at 0")
    elif write.parent_transcript_id is not None and not (
        write.parent_transcript_id in stored
        and 0 <= write.fork_seq <= heads.get(write.parent_transcript_id, -1)
    ):
        raise addition.refusal("the parent checkpoint does not hold the entries that it shares")


def _check_replay(
    rows: "QuerySet[TranscriptRow]", addition: Addition, pointers: dict[str, Any]
) -> None:
    write = addition.write
    if pointers.get(addition.channel) != (write.transcript_id, write.head):
        raise addition.refusal("the checkpoint is stored already, with another pointer")
    own = rows.filter(transcript_id=write.transcript_id, seq__gt=write.base)
    stored = dict(own.values_list("seq", "message_id"))
    if any(stored.get(entry.seq) != json.dumps(entry.message_id) for entry in write.entries):
        raise TranscriptConflictError(
            f"Transcript {write.transcript_id} has other messages for this checkpoint."
        )


def _rows_at(alias: str, place: Place) -> "QuerySet[TranscriptRow]":
    return transcript_rows(alias).filter(thread_id=place.thread_id, scope=place.scope)


def _lock(rows: "QuerySet[TranscriptRow]") -> Collection[str]:
    """Returns the scopes that the transcripts are in."""
    locked = rows.filter(seq=0).select_for_update().order_by("pk")
    return set(locked.values_list("scope", flat=True))


def _outline(rows: "QuerySet[TranscriptRow]") -> dict[str, _Stored]:
    found = rows.values_list("transcript_id").annotate(
        Max("parent_id"), Max("fork_seq"), Max("seq")
    )
    return {key: _Stored(parent, fork, max(fork, last)) for key, parent, fork, last in found}


def _pointers_by_checkpoint(
    alias: str, codec: Codec, place: Place, checkpoint_ids: Iterable[str]
) -> dict[str, dict[str, Any]]:
    rows = checkpoint_rows(alias).filter(thread_id=place.thread_id, scope=place.scope)
    rows = rows.filter(checkpoint_id__in=checkpoint_ids, is_remnant=False)
    return {
        key: _pointers(codec, place.thread_id, inline)
        for key, inline in rows.values_list("checkpoint_id", "inline")
    }


def _pointers(codec: Codec, thread_id: str, inline: bytes | memoryview) -> dict[str, Any]:
    values = codec.unwrap(thread_id, bytes(inline)).items()
    return {name: codec.load(tuple(value)) for name, value in values if value[0] == POINTER}

"""Large values, stored as chains of differences.

Version n takes as its base n with its last non-zero hexadecimal digit lowered by one, so a chain
is logarithmic in length. On Postgres a writer holds a shared lock on each blob that it builds on,
and whoever deletes locks all of the thread's first. A writer does not wait for that: it treats a
locked blob as gone, and stores its value whole under a new id.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from django.db import connections

from agentseek.core.db.pipeline import current_pipeline
from agentseek.core.db.sql import among, execute, insert, locking
from checkpoints.codec import Codec
from checkpoints.deltas import diff, patch
from checkpoints.tables import BLOBS, blob_rows, chunks

_RADIX = 16
# A chain starts again once reading it would fetch this many times the value's size.
_HEAVIEST = 1.5


class BlobGone(LookupError):
    """A value was deleted after the row that names it was read."""


@dataclass(eq=False, slots=True)
class Value:
    """A serialised value. `blob_id` is where it was last known to be stored, if anywhere."""

    kind: str
    data: bytes
    blob_id: int = 0
    # The blob's place in its chain, if that is known without asking.
    link: "Link | None" = None


class NewBlob(NamedTuple):
    """A value that a row is about to refer to, and the earlier value that it may resemble."""

    codec: Codec
    thread_id: str
    channel: str
    value: Value
    previous: Value | None
    is_first: bool = False


class Link(NamedTuple):
    blob_id: int
    base_id: int
    number: int
    weight: int
    kind: str = ""
    data: bytes = b""


_COLUMNS = ("thread_id", *Link._fields[:4], "size", "channel", "kind", "data")
_ids_lock = threading.Lock()
_last_id = 0


def _new_id() -> int:
    global _last_id
    with _ids_lock:
        _last_id = max(_last_id + 1, time.time_ns())
        return _last_id


def store(alias: str, wanted: Sequence[NewBlob]) -> None:
    """Make each value's `blob_id` name a blob that lasts at least until this transaction ends."""
    pairs = ((x.thread_id, v) for x in wanted for v in (x.value, x.previous))
    held = _hold(
        alias, {(thread_id, v.blob_id): v.link for thread_id, v in pairs if v and v.blob_id}
    )
    rows: list[tuple[Any, ...]] = []

    def flush() -> None:
        insert(alias, BLOBS, _COLUMNS, rows)
        rows.clear()

    for codec, thread_id, channel, value, previous, is_first in wanted:
        if (thread_id, value.blob_id) in held:
            continue
        base = held.get((thread_id, previous.blob_id)) if previous else None
        base_data = previous.data if previous and base else None
        if base is None and not is_first:
            flush()
            base = _hold_similar(alias, thread_id, channel, len(value.data))
        number = base.number + 1 if base else 0
        if base and (base_data is None or number % _RADIX == 0):
            flush()
            links = fetch(alias, thread_id, [base.blob_id])
            base = links[base.blob_id]
            while base.base_id and base.number > _base_number(number):
                base = links[base.base_id]
            base_data = rebuild(codec, thread_id, links, {base.blob_id})[base.blob_id].data
        data = codec.seal(thread_id, diff(base_data or b"", value.data))
        if base and base.weight + len(data) > _HEAVIEST * len(value.data):
            base, number, data = None, 0, codec.seal(thread_id, diff(b"", value.data))
        value.blob_id = _new_id()
        base_id, weight = (base.blob_id, base.weight) if base else (0, 0)
        link = Link(value.blob_id, base_id, number, weight + len(data))
        held[thread_id, link.blob_id] = value.link = link
        rows.append((thread_id, *link[:4], len(value.data), channel, value.kind, data))
    flush()


def load(alias: str, codec: Codec, thread_id: str, blob_ids: Collection[int]) -> dict[int, Value]:
    return rebuild(codec, thread_id, fetch(alias, thread_id, blob_ids), set(blob_ids))


def lock_all(alias: str, thread_id: str) -> dict[int, int]:
    """Each blob of the thread and its base. Until the commit, nobody builds on any of them."""
    locked = blob_rows(alias).filter(thread_id=thread_id).order_by("blob_id").select_for_update()
    bases: dict[int, int] = {}
    # A writer that we waited for may have added some.
    while (found := dict(locked.values_list("blob_id", "base_id"))) != bases:
        bases = found
    return bases


def collect(
    alias: str, codec: Codec, thread_id: str, bases: dict[int, int], used: set[int]
) -> None:
    """Delete the unused among the locked blobs, and encode anew those that were built on them."""
    rows, unused = blob_rows(alias).filter(thread_id=thread_id), bases.keys() - used
    orphans = {key: base for key, base in bases.items() if key in used and base in unused}
    for blob_id, base_id in orphans.items():
        while base_id in unused:
            base_id = bases[base_id]
        links = fetch(alias, thread_id, [blob_id])
        values = rebuild(codec, thread_id, links, {blob_id, base_id} - {0})
        delta = diff(values[base_id].data if base_id else b"", values[blob_id].data)
        data = codec.seal(thread_id, delta, replacing=links[blob_id].data)
        weight = len(data) + (links[base_id].weight if base_id else 0)
        rows.filter(blob_id=blob_id).update(base_id=base_id, weight=weight, data=data)
    for some in chunks(unused):
        rows.filter(blob_id__in=some).delete()


def unneeded(bases: dict[int, int], used: Iterable[int]) -> set[int]:
    """The blobs that are not used, and that no used one is built on."""
    rest = dict(bases)
    for blob_id in used:
        while blob_id in rest:
            blob_id = rest.pop(blob_id)
    return set(rest)


def trim(alias: str, thread_id: str, find_used: Callable[[], set[int]]) -> None:
    """Delete the blobs that no used one is built on. Unlike `collect`, this holds up no writer."""
    rows = blob_rows(alias).filter(thread_id=thread_id)

    def find_unneeded() -> set[int]:
        return unneeded(dict(rows.values_list("blob_id", "base_id")), find_used())

    if found := find_unneeded():
        for some in chunks(sorted(found)):
            list(rows.filter(blob_id__in=some).select_for_update().values_list("blob_id"))
        # A writer that we waited for may have built on one of them.
        for some in chunks(found & find_unneeded()):
            rows.filter(blob_id__in=some).delete()


def _base_number(number: int) -> int:
    step = 1
    while number % (step * _RADIX) == 0:
        step *= _RADIX
    return number - step


def _hold(alias: str, links: dict[tuple[str, int], Link | None]) -> dict[tuple[str, int], Link]:
    """If all the links are known, the step spares a round trip by expecting them to be there."""
    held = {key: link for key, link in links.items() if link}
    pipeline = current_pipeline(connections[alias])
    expects = pipeline and pipeline.may_expect and len(held) == len(links)
    held = held if expects else {}
    for some in chunks(links):
        sql = f"""
            WITH wanted (thread_id, blob_id) AS (VALUES {", ".join(["(%s, %s)"] * len(some))})
            SELECT b.thread_id, b.blob_id, base_id, number, weight FROM wanted CROSS JOIN {BLOBS} b
            WHERE b.thread_id = wanted.thread_id AND b.blob_id = wanted.blob_id
            {locking(alias, "FOR KEY SHARE OF b SKIP LOCKED")}"""
        parameters = list(chain.from_iterable(some))
        if pipeline and expects:
            pipeline.expect(f"SELECT count(*) = {len(some)} FROM ({sql}) AS held", parameters)
            continue
        for thread_id, *link in execute(alias, sql, parameters):
            held[thread_id, link[0]] = Link(*link)
    return held


def _hold_similar(alias: str, thread_id: str, channel: str, size: int) -> Link | None:
    """The channel's newest value of about this size, in any namespace."""
    sql = f"""
        SELECT blob_id, base_id, number, weight FROM {BLOBS}
        WHERE thread_id = %s AND channel = %s AND size BETWEEN %s AND %s
        ORDER BY blob_id DESC LIMIT 1 {locking(alias, "FOR KEY SHARE SKIP LOCKED")}"""
    rows = execute(alias, sql, [thread_id, channel, size // 2, size * 2])
    return Link(*rows[0]) if rows else None


def fetch(alias: str, thread_id: str, blob_ids: Iterable[int]) -> dict[int, Link]:
    """These blobs and all that they are built on."""
    links: dict[int, Link] = {}
    for some in chunks(blob_ids):
        # A subquery, unlike a join, is an index probe whatever the planner's statistics say.
        sql = f"""
            WITH RECURSIVE asked (id) AS (VALUES {", ".join(["(%s)"] * len(some))}),
            chain (id) AS (
                SELECT id FROM asked UNION
                SELECT (SELECT base_id FROM {BLOBS} WHERE thread_id = %s AND blob_id = chain.id)
                FROM chain WHERE id > 0
            )
            SELECT {", ".join(Link._fields)} FROM {BLOBS}
            WHERE thread_id = %s AND blob_id {among(alias, "SELECT id FROM chain")}"""
        links |= {row[0]: Link(*row) for row in execute(alias, sql, [*some, thread_id, thread_id])}
    return links


def rebuild(
    codec: Codec, thread_id: str, links: dict[int, Link], blob_ids: set[int]
) -> dict[int, Value]:
    needed: dict[int, Link] = {}
    for blob_id in blob_ids:
        while blob_id and blob_id not in needed:
            if blob_id not in links:
                raise BlobGone(f"The stored value {blob_id} is missing.")
            needed[blob_id] = links[blob_id]
            blob_id = links[blob_id].base_id
    dependants = Counter(link.base_id for link in needed.values())
    values: dict[int, Value] = {}
    for link in sorted(needed.values(), key=lambda link: link.number):
        base = values[link.base_id].data if link.base_id else b""
        data = patch(base, codec.unseal(thread_id, link.data))
        values[link.blob_id] = Value(link.kind, data, link.blob_id, link._replace(data=b""))
        dependants[link.base_id] -= 1
        if not dependants[link.base_id] and link.base_id not in blob_ids:
            values.pop(link.base_id, None)
    return values

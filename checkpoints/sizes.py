"""How much is stored. Bytes are those of the payloads, without the database's own overhead."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson
from django.db.models import Count, QuerySet, Sum, TextField
from django.db.models.functions import Cast, Length

from checkpoints.tables import blob_rows, checkpoint_rows, chunks, transcript_rows, write_rows

_CHECKPOINT_BYTES = (
    Length("header") + Length("channels") + Length(Cast("metadata", TextField())) + Length("inline")
)


@dataclass(frozen=True)
class Stats:
    total_checkpoints: int
    total_writes: int
    total_threads: int
    total_bytes: int


def stats(alias: str) -> Stats:
    checkpoints = checkpoint_rows(alias).filter(is_remnant=False)
    return Stats(
        total_checkpoints=checkpoints.count(),
        total_writes=write_rows(alias).filter(is_remnant=False, value__isnull=False).count(),
        total_threads=checkpoints.values("thread_id").distinct().count(),
        total_bytes=_total_bytes(alias),
    )


def stored_bytes(alias: str, thread_ids: Iterable[str]) -> int:
    return sum(_total_bytes(alias, thread_id__in=some) for some in chunks(thread_ids))


def storage(alias: str, thread_id: str) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    checkpoints = {"count": 0, "bytes": 0}
    rows = checkpoint_rows(alias).filter(thread_id=thread_id)
    columns = rows.values_list("is_remnant", _CHECKPOINT_BYTES, Length("inline"), "channels")
    for is_remnant, size, inline_size, channels in columns:
        # Small values are compressed together, so each is charged its share.
        inline = {name: raw for name, blob_id, raw in orjson.loads(channels) if not blob_id}
        whole = sum(inline.values()) or 1
        shares = {name: inline_size * raw // whole for name, raw in inline.items()}
        counts.update(shares.keys())
        sizes.update(shares)
        checkpoints["count"] += not is_remnant
        checkpoints["bytes"] += size - sum(shares.values())
    for values, payload in _large_values(alias):
        by_channel = values.filter(thread_id=thread_id).values_list("channel")
        for channel, count, size in by_channel.annotate(n=Count("*"), total=Sum(payload)):
            counts[channel] += count
            sizes[channel] += size
    of_thread = write_rows(alias).filter(thread_id=thread_id)
    writes = of_thread.aggregate(count=Count("value"), bytes=Sum(Length("value"), default=0))
    return {
        "total_bytes": checkpoints["bytes"] + sizes.total() + writes["bytes"],
        "checkpoints": checkpoints,
        "channel_values": {
            "count": counts.total(),
            "bytes": sizes.total(),
            "by_channel": {x: {"count": counts[x], "bytes": sizes[x]} for x in sorted(counts)},
        },
        "pending_writes": writes,
    }


def _large_values(alias: str) -> list[tuple[QuerySet[Any], Any]]:
    return [(blob_rows(alias), Length("data")), (transcript_rows(alias), Length("value"))]


def _total_bytes(alias: str, **conditions: Any) -> int:
    tables = [(checkpoint_rows(alias), _CHECKPOINT_BYTES), (write_rows(alias), Length("value"))]
    return sum(
        rows.filter(**conditions).aggregate(total=Sum(payload, default=0))["total"]
        for rows, payload in (*tables, *_large_values(alias))
    )

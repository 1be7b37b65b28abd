"""How much is stored. Bytes are those of the payloads, without the database's own overhead."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson

from agentseek.core.db.sql import execute, marks
from checkpoints.tables import BLOBS, CHECKPOINTS, WRITES, chunks

_BARE_CHECKPOINT = "length(header) + length(channels) + length(CAST(metadata AS text))"
_PAYLOADS = {
    CHECKPOINTS: f"{_BARE_CHECKPOINT} + length(inline)",
    WRITES: "length(value)",
    BLOBS: "length(data)",
}


@dataclass(frozen=True)
class Stats:
    total_checkpoints: int
    total_writes: int
    total_threads: int
    total_bytes: int


def stats(alias: str) -> Stats:
    sql = f"""
        SELECT count(*), (SELECT count(*) FROM {WRITES} WHERE NOT is_remnant AND value IS NOT NULL),
            count(DISTINCT thread_id), {_total_bytes("TRUE")}
        FROM {CHECKPOINTS} WHERE NOT is_remnant"""
    return Stats(*execute(alias, sql)[0])


def stored_bytes(alias: str, thread_ids: Iterable[str]) -> int:
    total = 0
    for some in chunks(thread_ids):
        sql = f"SELECT {_total_bytes(f'thread_id IN ({marks(some)})')}"
        total += execute(alias, sql, some * len(_PAYLOADS))[0][0]
    return total


def storage(alias: str, thread_id: str) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    checkpoints = {"count": 0, "bytes": 0}
    sql = f"""
        SELECT is_remnant, {_PAYLOADS[CHECKPOINTS]}, length(inline), channels
        FROM {CHECKPOINTS} WHERE thread_id = %s"""
    for is_remnant, size, inline_size, channels in execute(alias, sql, [thread_id]):
        # Small values are compressed together, so each is charged its share.
        inline = {name: raw for name, blob_id, raw in orjson.loads(channels) if not blob_id}
        whole = sum(inline.values()) or 1
        shares = {name: inline_size * raw // whole for name, raw in inline.items()}
        counts.update(shares.keys())
        sizes.update(shares)
        checkpoints["count"] += not is_remnant
        checkpoints["bytes"] += size - sum(shares.values())
    sql = (
        f"SELECT channel, count(*), sum(length(data)) FROM {BLOBS} WHERE thread_id = %s GROUP BY 1"
    )
    for channel, count, size in execute(alias, sql, [thread_id]):
        counts[channel] += count
        sizes[channel] += size
    sql = f"SELECT count(value), coalesce(sum(length(value)), 0) FROM {WRITES} WHERE thread_id = %s"
    [(write_count, write_bytes)] = execute(alias, sql, [thread_id])
    return {
        "total_bytes": checkpoints["bytes"] + sizes.total() + write_bytes,
        "checkpoints": checkpoints,
        "channel_values": {
            "count": counts.total(),
            "bytes": sizes.total(),
            "by_channel": {x: {"count": counts[x], "bytes": sizes[x]} for x in sorted(counts)},
        },
        "pending_writes": {"count": write_count, "bytes": write_bytes},
    }


def _total_bytes(where: str) -> str:
    return " + ".join(
        f"(SELECT coalesce(sum({size}), 0) FROM {table} WHERE {where})"
        for table, size in _PAYLOADS.items()
    )

"""The safety poll: a few queries for all of a process's readers, in case a notice was lost."""

from itertools import count
from uuid import UUID

from django.utils import timezone
from langchain_core.utils.iter import batch_iterate

from agentseek.core.db import sql
from agentseek.core.db.bridge import db
from agentseek.core.options import options
from runs.models import ACTIVE, BRIEF_LOG, Event, Run
from runs.streaming.hub import Watch, hub
from runs.streaming.log import newest_seq
from threads.models import Thread

_CHUNK = 1000
# More readers than this take turns, so that idle streams cost little.
_AT_ONCE, _MAX_TURNS = 200, 10
_ticks = count()


async def poll_watches() -> None:
    watches, tick = hub.watches(), next(_ticks)
    turns = min(len(watches) // _AT_ONCE + 1, _MAX_TURNS)
    if watches := [watch for watch in watches if (watch.thread_id.int + tick) % turns == 0]:
        for watch in await db(_behind, watches):
            watch.loop.call_soon_threadsafe(watch.nudge)


def _behind(watches: list[Watch]) -> list[Watch]:
    logged: dict[UUID | None, int] = {}
    for ids in batch_iterate(_CHUNK, {watch.run_id for watch in watches if watch.run_id}):
        runs = Run.objects.filter(pk__in=ids).annotate(newest=newest_seq())
        rows = runs.values_list("pk", "status", "is_head", "newest", "seq_base")
        logged |= {
            pk: (seq - base) * head for pk, status, head, seq, base in rows if status in ACTIVE
        }
    threads: dict[UUID, tuple[int, int]] = {}
    for ids in batch_iterate(_CHUNK, {watch.thread_id for watch in watches if not watch.run_id}):
        threads |= _positions(ids)
    for ids in batch_iterate(
        _CHUNK, {x.run_id for x in watches if x.run_id and x.run_id not in logged}
    ):
        _keep_logs(ids)

    def is_behind(watch: Watch) -> bool:
        if watch.run_id:
            events = logged.get(watch.run_id)
            return events is None or (watch.next_id is not None and events > watch.next_id)
        seq, revision = threads.get(watch.thread_id, (0, None))
        return revision != watch.revision or (watch.seq is not None and seq > watch.seq)

    return list(filter(is_behind, watches))


def _positions(thread_ids: list[UUID]) -> dict[UUID, tuple[int, int]]:
    """Each thread's last `seq` and its revision. Plain SQL: most idle streams are of threads."""
    statement = f"""SELECT thread_id, revision, (
            SELECT last_seq FROM {Event._meta.db_table} e WHERE e.thread_id = t.thread_id
            ORDER BY last_seq DESC LIMIT 1)
        FROM {Thread._meta.db_table} t WHERE thread_id IN ({sql.marks(thread_ids)})"""
    rows = sql.execute(options().database, statement, [key.hex for key in thread_ids])
    return {sql.as_uuid(key): (seq or 0, revision) for key, revision, seq in rows}


def _keep_logs(run_ids: list[UUID]) -> None:
    """A slow client is still reading these logs, although their runs have ended."""
    soon, later = timezone.now() + BRIEF_LOG / 2, timezone.now() + BRIEF_LOG
    Run.objects.filter(pk__in=run_ids, log_expires_at__lt=soon).update(log_expires_at=later)

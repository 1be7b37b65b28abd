"""A few queries for all of a process's readers, in case a notification was lost."""

from itertools import count
from uuid import UUID

from langchain_core.utils.iter import batch_iterate

from agentseek.core.db.bridge import db
from runs.lifecycle.deletion import extend_logs
from runs.models import ACTIVE, Run
from runs.streaming.hub import Listener, hub
from runs.streaming.log import newest_seq
from threads.models import Thread

_CHUNK = 1000
# More readers than this take turns, so that idle streams cost little.
_AT_ONCE, _MAX_TURNS = 200, 10
_ticks = count()


async def poll_for_listeners() -> None:
    listeners, tick = hub().listeners(), next(_ticks)
    turns = min(len(listeners) // _AT_ONCE + 1, _MAX_TURNS)
    quiet = [x for x in listeners if not x.has_heard and (x.thread_id.int + tick) % turns == 0]
    for listener in listeners:
        listener.has_heard = False
    if quiet:
        for listener in await db(_behind, quiet):
            listener.loop.call_soon_threadsafe(listener.wake)


def _behind(listeners: list[Listener]) -> list[Listener]:
    run_ids = {listener.run_id for listener in listeners if listener.run_id}
    thread_ids = {listener.thread_id for listener in listeners if not listener.run_id}
    # How many events each active run has logged.
    logged: dict[UUID, int] = {}
    for ids in batch_iterate(_CHUNK, run_ids):
        runs = Run.objects.filter(pk__in=ids).annotate(newest=newest_seq())
        rows = runs.values_list("pk", "status", "is_head", "newest", "seq_base")
        logged |= {
            pk: (seq - base) * head for pk, status, head, seq, base in rows if status in ACTIVE
        }
    # Each thread's last `seq` and its revision.
    threads: dict[UUID, tuple[int, int]] = {}
    for ids in batch_iterate(_CHUNK, thread_ids):
        found = Thread.objects.filter(pk__in=ids).annotate(newest=newest_seq())
        threads |= {row[0]: row[1:] for row in found.values_list("pk", "newest", "revision")}
    for ids in batch_iterate(_CHUNK, run_ids - logged.keys()):
        extend_logs(ids)

    def is_behind(listener: Listener) -> bool:
        if listener.run_id:
            events = logged.get(listener.run_id)
            return events is None or (listener.next_id is not None and events > listener.next_id)
        seq, revision = threads.get(listener.thread_id, (0, None))
        return revision != listener.revision or (listener.seq is not None and seq > listener.seq)

    return list(filter(is_behind, listeners))

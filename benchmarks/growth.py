"""Whether anything gets slower as the tables, a queue, a chat or a run's log grow.

python -m benchmarks.growth [tables] [queues] [chat] [events]
"""

import argparse
import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import orjson
import psycopg

from benchmarks.harness import Api, check, connected, deployed
from tests.support.rows import clone
from tests.support.server import Deployment

_SWEEPS = """
import statistics, timeit
from runs.models import Run
from runs.worker.reaper import Reaper
from runs.streaming import log

def sweep():
    Reaper().reap(), expire_logs(200), list(Run.objects.orphaned()[:100])
    list(Run.objects.claimable().values_list("pk")[:100])

print(f"sweep {statistics.median(timeit.repeat(sweep, number=1, repeat=30)) * 1000:.1f} ms")
"""


async def median_ms(work: Callable[[], Awaitable[Any]], times: int = 60) -> str:
    samples = []
    for _ in range(times):
        started = time.perf_counter()
        await work()
        samples.append(time.perf_counter() - started)
    return f"{statistics.median(samples) * 1000:.1f} ms"


async def one_run(api: Api, thread: str) -> None:
    events = await api.stream(thread, "loop", "values", left=1, pause=0)
    check(events[-1][1]["left"] == 0, "wrong result")


async def full_scans(deployment: Deployment) -> int:
    """How often Postgres has read all threads or all runs, for any query at all."""
    # An idle connection takes up to ten seconds to report its counts.
    await asyncio.sleep(11)
    query = "SELECT sum(seq_scan) FROM pg_stat_user_tables WHERE relname ~ '_(thread|run)$'"
    with psycopg.connect(deployment.environment["DATABASE_URL"]) as connection:
        [(count,)] = connection.execute(query)
    return int(count)


async def tables(api: Api, deployment: Deployment) -> None:
    pattern = await api.thread()
    await one_run(api, pattern)
    query, have = {"metadata": {"owner": "7"}, "limit": 20}, 0
    for size in (10_000, 100_000):
        numbers, mine = f"generate_series({have + 1}, {size}) n", f"o.thread_id = '{pattern}'"
        shared = {
            "thread_id": "md5(n::text)::uuid",
            "created_at": "now() - n * interval '1 minute'",
        }
        with psycopg.connect(deployment.environment["DATABASE_URL"], autocommit=True) as connection:
            # Each owner has a hundred threads, whatever the size.
            owner = {"metadata": "o.metadata || jsonb_build_object('owner', (n / 100)::text)"}
            table = "agentseek_threads_thread"
            clone(connection, table, f"{numbers}, {table} o WHERE {mine}", shared | owner)
            table, own = (
                "agentseek_runs_run",
                {"run_id": "gen_random_uuid()", "log_expires_at": "NULL"},
            )
            source = f"{numbers}, generate_series(1, 10) r, {table} o WHERE {mine}"
            clone(connection, table, source, shared | own)
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")
        have, before = size, await full_scans(deployment)
        run = await median_ms(partial(one_run, api, await api.thread()))
        search = await median_ms(partial(api.call, "/threads/search", query))
        sweep = await asyncio.to_thread(deployment.shell, _SWEEPS)
        print(f"{size:,} threads with ten runs each: run {run}, search {search}, {sweep}")
        print("Full scans meanwhile:", await full_scans(deployment) - before)


async def queues(api: Api, deployment: Deployment) -> None:
    free, crowded = await api.thread(), await api.thread()
    print("A run, with nothing queued:", await median_ms(partial(one_run, api, free)))
    slow = {"assistant_id": "loop", "input": {"left": 1, "pause": 3600}}

    async def crowd() -> None:
        for _ in range(250):
            await api.call(f"/threads/{crowded}/runs", slow)

    await asyncio.gather(*(crowd() for _ in range(8)))
    for _ in range(5):
        await api.call("/runs/batch", [slow | {"after_seconds": 3600}] * 1000)
    beside = await median_ms(partial(one_run, api, free))
    print("Beside 2,000 runs queued on one thread and 5,000 delayed ones:", beside)


async def chat(api: Api, deployment: Deployment) -> None:
    thread = await api.thread()
    turn = partial(api.stream, thread, "conversation", "updates", messages=[("user", "Go on.")])
    for turns in range(1, 2001):
        if turns % 100 in range(1, 96):
            await turn()
        elif turns % 100 == 0:
            # These five are the rest of the hundred.
            took = await median_ms(turn, times=5)
            if turns in (200, 1000, 2000):
                state = await median_ms(partial(api.call, f"/threads/{thread}/state"), times=5)
                size = orjson.loads(await api.call(f"/threads/{thread}/storage"))["total_bytes"]
                print(
                    f"{turns:,} turns: a turn {took}, the state {state}, {size / 1e6:.1f} MB stored"
                )


async def events(api: Api, deployment: Deployment) -> None:
    for count in (10_000, 100_000):
        thread, started = await api.thread(), time.perf_counter()
        seen = await api.stream(thread, "ticker", "custom", left=count, pause=0)
        live = time.perf_counter() - started
        check([data for _, data in seen] == [*range(count)], "wrong events")
        [run] = orjson.loads(await api.call(f"/threads/{thread}/runs"))
        replay = partial(api.call, f"/threads/{thread}/runs/{run['run_id']}/stream")
        print(
            f"{count:,} events: live {live:.2f} s, replayed in {await median_ms(replay, times=3)}"
        )


PARTS = {part.__name__: part for part in (tables, queues, chat, events)}


async def measure(deployment: Deployment, names: list[str]) -> None:
    async with connected(deployment.url) as api:
        for name in names:
            await PARTS[name](api, deployment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []])
    names = parser.parse_args().parts or list(PARTS)
    with deployed() as deployment:
        asyncio.run(measure(deployment, names))


if __name__ == "__main__":
    main()

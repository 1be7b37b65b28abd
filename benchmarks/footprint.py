"""Memory and idle cost of one `serve` and one `runworker`.

python -m benchmarks.footprint [--runs 20000]
"""

import argparse
import asyncio
import resource
import time

import psutil
import psycopg
import redis

from benchmarks.harness import Api, check, connected, deployed
from tests.support.server import Deployment


def processes_of(deployment: Deployment) -> list[psutil.Process]:
    """The server, the executing process and its supervisor."""
    serve, supervisor = (psutil.Process(process.pid) for process in deployment.processes)
    return [serve, *supervisor.children(), supervisor]


def memory(deployment: Deployment) -> str:
    sizes = [process.memory_info().rss / 1e6 for process in processes_of(deployment)]
    return "serve {:.0f} MB, worker {:.0f} MB, supervisor {:.0f} MB".format(*sizes)


async def at_rest(deployment: Deployment, seconds: float = 10) -> str:
    processes = processes_of(deployment)[:2]
    # Starting, or opening the streams, is not yet rest.
    await asyncio.sleep(3)
    for process in processes:
        process.cpu_percent()
    await asyncio.sleep(seconds)
    serve, worker = (process.cpu_percent() for process in processes)
    with psycopg.connect(deployment.environment["DATABASE_URL"]) as connection:
        [(count,)] = connection.execute("SELECT sum(numbackends) - 1 FROM pg_stat_database")
    with redis.Redis.from_url(deployment.environment["REDIS_URL"]) as client:
        clients = len(client.client_list()) - 1
    cpu = f"CPU of a core: serve {serve:.1f}%, worker {worker:.1f}%"
    return f"{memory(deployment)}; {cpu}; {count} Postgres and {clients} Redis connections"


async def run(api: Api, thread: str, pause: float = 0) -> None:
    events = await api.stream(thread, "loop", "values", left=1, pause=pause)
    check(events[-1][1]["left"] == 0, "wrong result")


async def measure(deployment: Deployment, runs: int) -> None:
    async with connected(deployment.url) as api:
        print("Idle:", await at_rest(deployment))
        threads = [await api.thread() for _ in range(2000)]

        sleepers = asyncio.gather(*(run(api, thread, pause=6) for thread in threads[:500]))
        await asyncio.sleep(5.5)
        print("500 runs and their streams:", memory(deployment))
        await sleepers

        streams = [await api.session.get(f"/threads/{thread}/stream") for thread in threads]
        print("2,000 idle streams:", await at_rest(deployment))
        for stream in streams:
            stream.close()

        async def user(threads: list[str]) -> None:
            for number in range(runs // 4 // 40):
                await run(api, threads[number % len(threads)])

        for quarter in range(1, 5):
            started = time.monotonic()
            await asyncio.gather(*(user(threads[n::40]) for n in range(40)))
            rate = runs / 4 / (time.monotonic() - started)
            print(f"After {quarter * runs // 4:,} more runs ({rate:.0f}/s):", memory(deployment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20_000)
    runs = parser.parse_args().runs
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
    with deployed() as deployment:
        asyncio.run(measure(deployment, runs))


if __name__ == "__main__":
    main()

"""Whether the tables level off and latency holds, under a steady load with short retention.

python -m benchmarks.steady [--minutes 30] [--rate 20]
"""

import argparse
import asyncio
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import psycopg

from benchmarks.harness import PROJECT, Api, check, connected, cpu_seconds, deployed
from tests.support.server import Deployment

TABLES = {"log": "runs_event", "runs": "runs_run", "threads": "threads_thread"}
RETENTION = {"checkpointer": {"ttl": {"default_ttl": 1, "sweep_interval_minutes": 0.25}}}


async def one_run(api: Api) -> float:
    thread, started = await api.thread(), time.monotonic()
    events = await api.stream(thread, "speaker", "messages-tuple", "values", left=5, pause=0)
    check(len(events) >= 5, "a token is missing")
    return time.monotonic() - started


def sizes(deployment: Deployment) -> str:
    query = "SELECT pg_table_size(%(name)s) / 1e6, pg_indexes_size(%(name)s) / 1e6"
    with psycopg.connect(deployment.environment["DATABASE_URL"]) as connection:
        return " | ".join(
            "{:.1f} + {:.1f}".format(
                *connection.execute(query, {"name": f"agentseek_{x}"}).fetchone()
            )
            for x in TABLES.values()
        )


async def measure(deployment: Deployment, minutes: int, rate: float) -> None:
    print("| Minute | p50 (ms) | p99 (ms) | Postgres (ms a run) |", end="")
    print("".join(f" {name} + indexes (MB) |" for name in TABLES))
    postgres = deployment.services["Postgres"]
    async with connected(deployment.url) as api:
        for minute in range(1, minutes + 1):
            started, before, runs = time.monotonic(), cpu_seconds(postgres), []
            for number in range(int(60 * rate)):
                await asyncio.sleep(started + number / rate - time.monotonic())
                runs.append(asyncio.create_task(one_run(api)))
            times = [seconds * 1000 for seconds in await asyncio.gather(*runs)]
            p50, p99 = statistics.median(times), statistics.quantiles(times, n=100)[-1]
            cpu = (cpu_seconds(postgres) - before) * 1000 / len(runs)
            print(
                f"| {minute} | {p50:.0f} | {p99:.0f} | {cpu:.1f} | {sizes(deployment)} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--rate", type=float, default=20, help="runs a second")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = shutil.copytree(PROJECT, Path(folder, "project")) / "langgraph.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | RETENTION))
        with deployed(project=config.parent, RUN_EVENTS_TTL_SECONDS="30") as deployment:
            asyncio.run(measure(deployment, given.minutes, given.rate))


if __name__ == "__main__":
    main()

"""What 100,000 sleeping threads cost, and how late a wake-up is beside them.

python -m benchmarks.sleepers [--embedded]

It fails if they add 1% of a core, slow a run's start by a quarter, or a wake-up is a second late.
"""

import argparse
import random
import statistics
import time
from datetime import datetime

import httpx

from benchmarks.harness import check, connection_to, cpu_seconds, deployed, query
from tests.support.rows import clone
from tests.support.server import Deployment

SLEEPERS, IDLE_SECONDS, RUNS, WAKE_UPS, AT_ONCE = 100_000, 40, 150, 200, 1000
_TABLES = ("agentseek_threads_thread", "agentseek_runs_run", "agentseek_runs_wait")


def sleep_until(http: httpx.Client, moment: float) -> str:
    thread = http.post("/threads", json={}).json()["thread_id"]
    body = {"assistant_id": "sleeper", "input": {"until": moment}}
    http.post(f"/threads/{thread}/runs/wait", json=body).raise_for_status()
    return thread


def fill(deployment: Deployment) -> None:
    """Copies of one sleeping thread, each with its run and its wait."""
    is_postgres = "DATABASE_URL" in deployment.environment
    key = "md5(n::text)::uuid" if is_postgres else "printf('%032x', n)"
    numbers = f"""(WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s
        WHERE n < {SLEEPERS}) SELECT n FROM s) numbers"""
    changes = {"thread_id": key, "run_id": key, "id": "-n", "log_expires_at": "NULL"}
    with connection_to(deployment) as connection:
        for table in _TABLES:
            clone(connection, table, f"(SELECT * FROM {table} LIMIT 1) o, {numbers}", changes)
    if is_postgres:
        # Or the idle cost would include the one vacuum that follows so large an insert.
        with connection_to(deployment) as connection:
            connection.autocommit = True
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")


def idle_percent(deployment: Deployment) -> float:
    """Of one core, for all processes and services."""
    pids = [*(process.pid for process in deployment.processes), *deployment.services.values()]
    time.sleep(8)
    before = sum(map(cpu_seconds, pids))
    time.sleep(IDLE_SECONDS)
    return (sum(map(cpu_seconds, pids)) - before) / IDLE_SECONDS * 100


def milliseconds_to_claim(pair: list[Deployment]) -> list[float]:
    """For each deployment, from a run's creation to its claim. They take turns."""
    body = {"assistant_id": "loop", "input": {"left": 1, "pause": 0}, "on_completion": "keep"}
    with pair[0].http() as first, pair[1].http() as second:
        for http in [first, second] * RUNS:
            http.post("/runs/wait", json=body).raise_for_status()
    sql = "SELECT created_at, started_at FROM agentseek_runs_run WHERE graph_id = 'loop'"
    times = [[[datetime.fromisoformat(str(x)) for x in row] for row in query(d, sql)] for d in pair]
    return [statistics.median((b - a).total_seconds() * 1000 for a, b in some) for some in times]


def lateness(http: httpx.Client, moments: list[float]) -> list[float]:
    """The seconds from each sleep's time until its node went on, in order of size."""
    threads = [sleep_until(http, moment) for moment in moments]
    check(time.time() < min(moments), "the first sleep was over before the last had begun")
    time.sleep(max(moments) - time.time() + 2)
    late = []
    for thread in threads:
        while (found := http.get(f"/threads/{thread}").json())["status"] != "idle":
            check(found["status"] != "error", "a wake-up failed")
            time.sleep(1)
        late.append(found["values"]["late"])
    return sorted(late)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true")
    embedded = parser.parse_args().embedded
    with deployed(embedded) as empty, deployed(embedded) as full, full.http() as http:
        sleep_until(http, time.time() + 86400)
        fill(full)
        idle = [idle_percent(one) for one in (empty, full)]
        print("Idle, without and with the sleepers: {:.2f}% and {:.2f}% of a core".format(*idle))
        claims = milliseconds_to_claim([empty, full])
        print("From creation to claim: {:.1f} and {:.1f} ms".format(*claims))
        start = time.time() + WAKE_UPS * 0.1
        late = lateness(http, [start + random.uniform(0, 20) for _ in range(WAKE_UPS)])
        summary = f"{statistics.median(late):.3f} s late, and at most {late[-1]:.3f} s"
        print(f"{WAKE_UPS} wake-ups in 20 s: {summary}", flush=True)
        burst = lateness(http, [time.time() + AT_ONCE * 0.08] * AT_ONCE)
        print(f"{AT_ONCE} due in the same instant: the last went on after {burst[-1]:.1f} s")
    is_cheap = idle[1] - idle[0] < 1 and claims[1] < 1.25 * claims[0]
    raise SystemExit(not (is_cheap and late[0] >= 0 and late[-1] <= 1))


if __name__ == "__main__":
    main()

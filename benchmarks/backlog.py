"""Whether choosing and claiming a run gets slower beside a backlog of 100,000.

python -m benchmarks.backlog [--analyzed-before]

In the first rounds Postgres plans with no statistics, or with those from before the backlog.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psycopg
from django.utils import timezone

from tests.support.in_process import InProcess, set_up_django
from tests.support.rows import clone
from tests.support.services import Postgres, new_database

BACKLOG, ROUNDS, CLAIMS = 100_000, 4, 40
# The backlog's size, and its tenant as SQL of the row's number `n`.
CASES = {
    "none": (0, "''"),
    "one tenant at its cap": (BACKLOG, "'capped'"),
    "10,000 tenants": (BACKLOG, "'tenant ' || n % 10000"),
}


def create(tenant: str) -> None:
    from agentseek.core.auth.access import Caller
    from agentseek.core.users import User
    from runs.lifecycle.enqueue import enqueue
    from runs.schemas import RunCreate
    from runs.submission import Submission

    enqueue(
        [Submission.of(Caller(User({"identity": tenant})), None, RunCreate(assistant_id="count"))]
    )


def claim_times(count: int, keeps: bool = False) -> list[float]:
    """As a worker with one free slot does it. Each run ends before the next is claimed."""
    from agentseek.core.db.writer import writer
    from runs.lifecycle.claim import Claim
    from runs.lifecycle.scheduling import Scheduler
    from runs.models import Run

    scheduler, times = Scheduler(), []
    for _ in range(count):
        create("capped" if keeps else "another")
        started = time.perf_counter()
        [choice] = scheduler.next_runs(1)
        claimed = writer().write_sync(Claim(*choice, "worker"))
        times.append(time.perf_counter() - started)
        if not keeps:
            ended = {"status": "success", "ended_at": timezone.now(), "is_head": False}
            Run.objects.filter(pk=claimed.run.pk).update(**ended)
    return times


def fill(url: str, size: int, tenant: str) -> None:
    """Copies of one run, each on a thread of its own."""
    key = "md5(n::text)::uuid"
    source = f"(SELECT * FROM {{}} ORDER BY created_at LIMIT 1) o, generate_series(1, {size}) n"
    threads, runs = "agentseek_threads_thread", "agentseek_runs_run"
    pending = {"status": "'pending'", "attempt": "0", "worker": "''", "tenant": tenant}
    with psycopg.connect(url) as connection:
        clone(connection, threads, source.format(threads), {"thread_id": key})
        clone(connection, runs, source.format(runs), {"run_id": key, "thread_id": key, **pending})


def run_sql(url: str, statement: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--analyzed-before", action="store_true")
    given = parser.parse_args()
    set_up_django()
    with ExitStack() as stack:
        postgres = Postgres()
        stack.callback(postgres.remove)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = {name: new_database(postgres.url) for name in CASES}
        config = {"agentseek": {"limits": {"concurrent_runs": 3}}}
        times: dict[str, list[float]] = {name: [] for name in CASES}
        for number in range(ROUNDS):
            for name, url in urls.items():
                with InProcess(folder, "faults", config, DATABASE_URL=url) as project:
                    if number == 0:
                        project.migrate()
                        claim_times(3, keeps=True)
                        if given.analyzed_before:
                            claim_times(300)
                            run_sql(url, "VACUUM ANALYZE")
                        run_sql(
                            url, "ALTER TABLE agentseek_runs_run SET (autovacuum_enabled = off)"
                        )
                        fill(url, *CASES[name])
                    if number == ROUNDS // 2:
                        run_sql(url, "ANALYZE")
                    times[name] += claim_times(CLAIMS)
        for name, samples in times.items():
            median, base = statistics.median(samples), statistics.median(times["none"])
            worst = max(statistics.median(samples[n * CLAIMS :][:CLAIMS]) for n in range(ROUNDS))
            print(f"{name}: {median * 1000:.1f} ms, {median / base:.2f}x", end="; ")
            print(f"the slowest round {worst * 1000:.1f} ms")


if __name__ == "__main__":
    main()

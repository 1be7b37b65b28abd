"""How long the admin's lists take to open on Postgres, with many threads.

    python -m benchmarks.admin_lists [--threads 100000] [--postgres postgresql://user@host:port]

Without --postgres it starts a server of its own. It makes a new database, and fills it by copying
one real conversation's rows. The exit status is 1 if a page's median is over the limit.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from typing import Any

import httpx
import psycopg

from tests.support.rows import clone
from tests.support.server import Deployment
from tests.support.services import Postgres, new_database

LIMIT_MS = 300
THREADS, RUNS = "agentseek_threads/thread/", "agentseek_runs/run/"
PAGES = {
    "Overview": "",
    "Approvals": "agentseek/approvals/",
    "Threads": THREADS,
    "Threads, page 1,000": f"{THREADS}?p=1000",
    "Threads by status": f"{THREADS}?status__exact=error",
    "Threads by graph and date": f"{THREADS}?graph=support&within=week",
    "Threads of an unused graph": f"{THREADS}?graph=talker",
    "Threads by the start of an id": f"{THREADS}?q=c4ca4238",
    "Threads by key=value": f"{THREADS}?q=customer=c-77",
    "Threads by a value under any key": f"{THREADS}?q=c-77",
    "Runs": RUNS,
    "Runs by status": f"{RUNS}?status__exact=error",
    "Runs of an unused graph": f"{RUNS}?graph=talker",
    "Runs by a thread's id": f"{RUNS}?q=c4ca4238",
    "Runs by key=value": f"{RUNS}?q=customer=c-77",
    "Assistants": "agentseek_assistants/assistant/",
    "Crons": "agentseek_runs/cron/",
    "Store items": "agentseek_store/item/",
    "Store items by a part of a value": "agentseek_store/item/?q=espresso",
    "Deliveries": "agentseek_runs/delivery/",
    "Workers": "agentseek_runs/worker/",
    "Checkpoints": "agentseek_checkpoints/checkpoint/",
    "Writes": "agentseek_checkpoints/write/",
}
SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client
(client := Client()).force_login(User.objects.create_superuser("benchmark"))
print(client.session.session_key)
"""

# For each table, the columns in which copy number `n` of `total` differs from the original row.
_THREAD_ID = "md5(n::text)::uuid"
_TIME = "now() - interval '30 days' * n / total"
_LABELS = "metadata || jsonb_build_object('customer', 'c-' || mod(n, 5000))"
_STATUS = "CASE mod(n, 50) WHEN 0 THEN 'error' WHEN 1 THEN 'interrupted' ELSE '{}' END"
_TIMES = {"created_at": _TIME, "updated_at": _TIME}
COPIES = {
    "threads_thread": _TIMES
    | {"thread_id": _THREAD_ID, "state_updated_at": _TIME}
    | {"metadata": _LABELS, "status": _STATUS.format("idle")},
    "runs_run": _TIMES
    | {"run_id": "gen_random_uuid()", "thread_id": _THREAD_ID, "log_expires_at": "NULL"}
    | {"metadata": _LABELS, "status": _STATUS.format("success")},
    "runs_delivery": {"delivery_id": "gen_random_uuid()", "created_at": _TIME}
    | {"status": "'delivered'", "next_attempt_at": "NULL", "payload": "NULL"},
    "store_item": _TIMES | {"id": "gen_random_uuid()", "key": "n::text"},
    "checkpoints_checkpoint": {"id": "n + 1000", "thread_id": f"{_THREAD_ID}::text"},
    "checkpoints_write": {"id": "n + 1000", "thread_id": f"{_THREAD_ID}::text"},
}


def converse(server: Deployment) -> None:
    api, hook = server.client(), f"{server.url}/ok"
    asked = {"messages": [{"role": "user", "content": "Please refund order A-1042."}]}
    api.runs.wait(api.threads.create()["thread_id"], "support", input=asked, webhook=hook)
    api.store.put_item(["users", "ada"], "preferences", {"language": "en"})
    api.crons.create("report", schedule="0 0 29 2 *")


def multiply(database: psycopg.Connection[Any], count: int) -> None:
    numbers = f"(VALUES ({count:d})) size (total), generate_series(1, total) n"
    for name, own in COPIES.items():
        table = f"agentseek_{name}"
        clone(database, table, f"(TABLE {table} LIMIT 1) o, {numbers}", own)
    database.execute("VACUUM ANALYZE")


def median_ms(http: httpx.Client, path: str) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        http.get(f"/admin/{path}").raise_for_status()
        times.append(1000 * (time.perf_counter() - start))
    # The first also compiles templates.
    return statistics.median(times[1:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--postgres", help="a server's URL, without a database name")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        if not (postgres := arguments.postgres):
            own = Postgres()
            stack.callback(own.remove)
            postgres = own.url
        url, folder = new_database(postgres), stack.enter_context(tempfile.TemporaryDirectory())
        server = stack.enter_context(
            Deployment(folder, "admin", forks=False, DATABASE_URL=url)
        ).start()
        converse(server)
        with psycopg.connect(url, autocommit=True) as database:
            multiply(database, arguments.threads)
        session = server.shell(SIGN_IN).splitlines()[-1]
        http = stack.enter_context(server.http(cookie=f"agentseek_session={session}"))
        times = {name: median_ms(http, path) for name, path in PAGES.items()}
    print(f"| Page, with {arguments.threads:,} threads | Median ms |\n|---|---:|")
    print("\n".join(f"| {name} | {ms:.0f} |" for name, ms in times.items()))
    return int(max(times.values()) > LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())

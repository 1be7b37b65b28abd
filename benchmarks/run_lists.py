"""How long the list of runs takes to open with each filter and order, among many runs.

    python -m benchmarks.run_lists [--runs 1000000] [--postgres]

It fills a new database by copying one real run. The runs cover 30 days, two assistants' versions
each have half, a fifth have thumbs, and one in a hundred has rejections.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack

from tests.support.in_process import InProcess, set_up_django
from tests.support.rows import clone
from tests.support.services import Postgres, new_database

OF_A_VERSION = "assistant={assistant}&assistant_version=2"
THIS_WEEK = OF_A_VERSION + "&within=week"
QUERIES = {
    "No filter": "",
    "A version": OF_A_VERSION,
    "A version that has no run": "assistant={assistant}&assistant_version=9",
    "Its failures": OF_A_VERSION + "&status__in=error,timeout",
    "Its Stops": OF_A_VERSION + "&status__exact=interrupted&cancel_reason__in=requested",
    "Thumbs down this week": "score=thumbs&score_below=1&within=week",
    "The same, worst first": "score=thumbs&score_below=1&within=week&worst=score",
    "A rare score, worst first": THIS_WEEK + "&score=thumbs&score_below=0&worst=score",
    "With thumbs": OF_A_VERSION + "&score=thumbs",
    "With a key that none has": "score=tone",
    **{
        f"Worst by {worst}, {name}": f"{query}&worst={worst}" + "&score=thumbs" * (worst == "score")
        for worst in ("time", "cost", "rejections", "score")
        for name, query in (("a week", THIS_WEEK), ("all", OF_A_VERSION))
    },
}
_SPELLINGS = {
    "postgresql": {
        "numbers": "generate_series(1, {count:d}) n",
        "key": "gen_random_uuid()",
        "ago": "now() - interval '1 second' * ({})",
        "object": "jsonb_build_object",
    },
    "sqlite": {
        "numbers": "(WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c"
        " WHERE n < {count:d}) SELECT n FROM c)",
        "key": "lower(hex(randomblob(16)))",
        "ago": "strftime('%Y-%m-%d %H:%M:%f', 'now', -({}) || ' seconds')",
        "object": "json_object",
    },
}


def multiply(connection, count):
    sql, database = _SPELLINGS[connection.vendor], connection.connection
    age = f"2592000.0 * ({count} - n) / {count} + 60"
    counts = "'unknown_calls', 0, 'unpriced_calls', 0, 'estimated_calls', 0, 'input_tokens', n"
    changes = {
        "run_id": sql["key"],
        "assistant_version": "1 + n % 2",
        "status": "CASE n % 51 WHEN 0 THEN 'error' WHEN 1 THEN 'interrupted' ELSE 'success' END",
        "cancel_reason": "CASE n % 51 WHEN 1 THEN 'requested' ELSE '' END",
        "rejections": "CASE WHEN n % 101 = 0 THEN 1 + n % 3 END",
        "usage": f"{sql['object']}('calls', 2, {counts}, 'cost_nano_usd', n * 997 % 1000003)",
        "log_expires_at": "NULL",
        **dict.fromkeys(("created_at", "started_at"), sql["ago"].format(age)),
        "ended_at": sql["ago"].format(f"{age} - n * 991 % 50021 / 1000.0"),
    }
    one = "(SELECT * FROM agentseek_runs_run LIMIT 1) o"
    clone(database, "agentseek_runs_run", f"{one}, {sql['numbers'].format(count=count)}", changes)
    one = "(SELECT * FROM agentseek_runs_feedback LIMIT 1) o"
    number = "CAST(r.usage ->> 'input_tokens' AS integer)"
    score = f"CASE WHEN {number} % 7 = 0 THEN 0 ELSE 1 END"
    changes = {"feedback_id": sql["key"], "run_id": "r.run_id", "score": score}
    source = f"{one}, agentseek_runs_run r WHERE {number} % 5 = 0 AND r.run_id <> o.run_id"
    clone(database, "agentseek_runs_feedback", source, changes)
    if connection.vendor == "postgresql":
        database.execute("VACUUM ANALYZE")


def median_ms(browser, query):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        assert browser.get(f"/admin/agentseek_runs/run/?{query}").status_code == 200
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    set_up_django()
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client

    from runs.models import Run

    with ExitStack() as stack:
        variables, folder = {}, stack.enter_context(tempfile.TemporaryDirectory())
        if arguments.postgres:
            stack.callback((postgres := Postgres("--fsync=off")).remove)
            variables["DATABASE_URL"] = new_database(postgres.url)
        api = stack.enter_context(InProcess(folder, "admin", **variables)).start().client()
        asked = {"messages": [{"role": "user", "content": "Hello."}]}
        api.runs.wait(api.threads.create()["thread_id"], "support", input=asked)
        (run := Run.objects.get()).feedback.create(key="thumbs", score=1)
        multiply(connection, arguments.runs)
        (browser := Client(SERVER_NAME="localhost")).force_login(User.objects.create_superuser("a"))
        print(f"| List, with {arguments.runs:,} runs | Median ms |\n|---|---:|")
        for name, query in QUERIES.items():
            ms = median_ms(browser, query.format(assistant=run.assistant_id))
            print(f"| {name} | {ms:.0f} |", flush=True)


if __name__ == "__main__":
    main()

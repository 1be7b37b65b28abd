"""What a run costs the database. Statements are most of its time, so their number is pinned."""

import inspect
import json

from tests.support import rows as support_rows

RECORDING = """
import re
from django.db.backends.signals import connection_created

def record(note):
    '''Call it with each round trip's statements. A prepared one counts when it is executed.'''
    def watch(connection, **_):
        prepared = {}

        def wrapper(execute, sql, *rest):
            prepared.update(re.findall(r"(?s)PREPARE (\\w+) .*? AS (.*?);\\n", sql))
            sent = [x for x in sql.split(";\\n") if not x.startswith("PREPARE")]
            note([prepared[x.split()[1]] if x.startswith("EXECUTE") else x for x in sent])
            return execute(sql, *rest)

        connection.execute_wrappers.append(wrapper)

    connection_created.connect(watch, weak=False)
"""

COUNTING = """
import asyncio, json, re
from recording import record
from agentseek.core.auth.access import SERVER
from agentseek.core.db.writer import Operation
from agentseek.process.startup import prepare
from runs import service
from runs.worker.executor import Executor
from runs.schemas import RunCreate
from threads import service as threads
from threads.schemas import ThreadCreate

statements, trips = [], []

def note(sent):
    trips.append(sent)
    for one in sent:
        if table := re.search(r"agentseek_[a-z]+_(\\w+)", one):
            statements.append(f"{one.split()[0]} {table[1]}")

async def measure():
    executor, counts = Executor(), {}
    for name, steps in [(0, 1), (1, 1), (11, 11), ("again", 1)]:
        if name != "again":
            thread = await threads.create(SERVER, ThreadCreate())
        body = RunCreate(assistant_id="count", input={"steps": steps})
        statements.clear(), trips.clear()
        run, reader = await service.create_and_follow(await service.submit(SERVER, thread.pk, body))
        await executor.offer(run.pk)
        assert sum([len(frames) async for frames in reader.frames()]) == steps + 2
        counts[name], counts[f"trips {name}"] = list(statements), len(trips)
    print(json.dumps(counts))

prepare(migrates=True)
# On a slow machine, work that nobody waits for would be committed early and apart.
Operation.linger = 60
record(note)
asyncio.run(measure())
"""
SAVING = ["SELECT thread", "INSERT checkpoint", "INSERT write", "INSERT event"]


def test_a_first_streamed_run_takes_sixteen_statements_and_each_further_step_four(
    deploy, mode, services_for
):
    database = {name: x for name, x in services_for(mode).items() if name == "DATABASE_URL"}
    files = {"counting.py": COUNTING, "recording.py": RECORDING}
    project = deploy("faults", files=files, PYTHONPATH=".", **database)

    counts = json.loads(project.shell("import counting").splitlines()[-1])

    assert counts["1"] == [
        *["SELECT thread", "SELECT tenant", "SELECT assistant", "INSERT run", "UPDATE thread"],
        "WITH run" if database else "UPDATE run",
        *[*SAVING[:3], "INSERT tracepage", *SAVING[3:]],
        *["UPDATE run", "UPDATE thread", "UPDATE run", "INSERT runoutcome", "INSERT observation"],
    ]
    # How many steps also save the trace depends on how long they take.
    one, eleven = ([x for x in counts[n] if x != "INSERT tracepage"] for n in ("1", "11"))
    assert len(eleven) == len(one) + 10 * len(SAVING)
    if database:
        assert (counts["trips 1"], counts["trips 11"]) == (4, 14)
        # The claim brings the checkpoint that a later run starts from.
        assert (counts["again"], counts["trips again"]) == (counts["1"], 4)


def test_the_projects_webhook_costs_a_run_one_statement_and_no_round_trip(deploy, postgres_url):
    files = {"counting.py": COUNTING, "recording.py": RECORDING}
    config = {"agentseek": {"webhook": {"url": "https://hooks.test"}}}
    project = deploy("faults", config, files=files, PYTHONPATH=".", DATABASE_URL=postgres_url)

    counts = json.loads(project.shell("import counting").splitlines()[-1])

    assert counts["1"][16:] == ["INSERT delivery"]
    assert counts["trips 1"] == 4


IDLING = """
import asyncio, json, re
from recording import record
from agentseek.process.startup import prepare
from agentseek.process.runtime import Runtime

asked = []

def note(sent):
    asked.append(sorted(set(re.findall(r"agentseek_[a-z]+_(\\w+)", " ".join(sent)))))

async def twenty_looks():
    asked.clear()
    while sum("cron" in tables for tables in asked) < 20:
        await asyncio.sleep(0.05)

async def measure():
    async with Runtime(serves=True).running():
        # Every periodic task takes a first turn, however long its period.
        await twenty_looks()
        await twenty_looks()
        print(json.dumps(asked))

prepare(migrates=True)
record(note)
asyncio.run(measure())
"""


def test_an_idle_process_makes_a_few_queries_a_tick(deploy, mode, services_for):
    variables = {name: x for name, x in services_for(mode).items() if name == "DATABASE_URL"}
    variables |= {"PYTHONPATH": ".", "LEASE_SECONDS": "1"}
    project = deploy("faults", files={"idling.py": IDLING, "recording.py": RECORDING}, **variables)

    asked = json.loads(project.shell("import idling").splitlines()[-1])

    assert len(asked) <= 20 * 5


BACKLOG = """
from django.db import connection, transaction
from django.utils.timezone import now
from rows import clone
from agentseek.core.auth.access import SERVER
from agentseek.process.startup import prepare
from runs.lifecycle.enqueue import enqueue
from runs.submission import Submission
from runs.ending import Ending
from runs.lifecycle.finish import finish_pending
from runs.lifecycle.claim import Claim
from runs.models import Run
from runs.schemas import RunCreate

def add(count):
    body = RunCreate(assistant_id="count", after_seconds=3600)
    return enqueue([Submission.of(SERVER, None, body) for _ in range(count)])

def rows_read():
    cursor.execute('''SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relname ~ '^agentseek_runs?_' ''')
    return cursor.fetchone()[0]

prepare(migrates=True)
cursor = connection.cursor()
cursor.execute("ALTER TABLE agentseek_runs_run SET (autovacuum_enabled = false)")
add(300)
# Many ended runs to a thread, and enough of them that no plan reads the table.
Run.objects.update(status="success", is_head=False, ended_at=now())
source = "agentseek_runs_run o, generate_series(1, 30)"
clone(connection.connection, "agentseek_runs_run", source, {"run_id": "gen_random_uuid()"})
cursor.execute("VACUUM ANALYZE")
claim = Claim(add(300)[0].pk, None, "worker")
with transaction.atomic():
    before = rows_read()
    Claim.apply("default", [claim])
    run = claim.result.run
    print(run.status, rows_read() - before)
    assert run.thread.runs.active().count() == 1
    finish_pending("default", [Ending(run, "success")])
    read = rows_read() - before
    print(Run.objects.get(pk=run.pk).status, read)
    transaction.set_rollback(True)
"""


def test_a_run_reads_no_backlog_that_came_after_postgres_last_counted(deploy, postgres_url):
    files = {"backlog.py": BACKLOG, "rows.py": inspect.getsource(support_rows)}
    project = deploy("faults", files=files, PYTHONPATH=".", DATABASE_URL=postgres_url)

    claimed, ended = project.shell("import backlog").splitlines()[-2:]

    status, rows = claimed.split()
    assert status == "running"
    assert 0 < int(rows) < 10
    status, rows = ended.split()
    assert status == "success"
    assert 0 < int(rows) < 30

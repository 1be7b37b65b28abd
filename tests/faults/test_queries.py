"""What a run costs the database. Statements are most of its time, so their number is pinned."""

import json

COUNTING = """
import asyncio, json, re
from django.db.backends.signals import connection_created
from agentseek.core.access import SERVER
from agentseek.core.db.writer import Operation
from agentseek.startup import prepare
from runs import service
from runs.execution.executor import Executor
from runs.schemas import RunCreate
from threads import service as threads
from threads.schemas import ThreadCreate

statements, trips = [], []

def note(execute, sql, *rest):
    trips.append(sql)
    for one in sql.split(";\\n"):
        if table := re.search(r"agentseek_[a-z]+_(\\w+)", one):
            statements.append(f"{one.split()[0]} {table[1]}")
    return execute(sql, *rest)

async def measure():
    executor, counts = Executor(), {}
    for steps in (1, 1, 11):
        thread = await threads.create(SERVER, ThreadCreate())
        body = RunCreate(assistant_id="count", input={"steps": steps})
        statements.clear(), trips.clear()
        run, reader = await service.create_and_follow(await service.draft(SERVER, thread.pk, body))
        await executor.offer(run.pk)
        assert sum([len(frames) async for frames in reader.frames()]) == steps + 2
        counts[steps], counts[f"trips {steps}"] = list(statements), len(trips)
    print(json.dumps(counts))

prepare(migrates=True)
# On a slow machine, work that nobody waits for would be committed early and apart.
Operation.linger = 60
count = lambda connection, **_: connection.execute_wrappers.append(note)
connection_created.connect(count)
asyncio.run(measure())
"""
SAVING = ["SELECT thread", "INSERT checkpoint", "INSERT write", "INSERT event"]


def test_a_first_streamed_run_takes_twelve_statements_and_each_further_step_four(
    deploy, mode, services_for
):
    database = {name: x for name, x in services_for(mode).items() if name == "DATABASE_URL"}
    project = deploy("faults", files={"counting.py": COUNTING}, PYTHONPATH=".", **database)

    counts = json.loads(project.shell("import counting").splitlines()[-1])

    assert counts["1"] == [
        *["SELECT thread", "SELECT assistant", "INSERT run", "UPDATE thread"],
        "UPDATE run",
        *SAVING,
        *["UPDATE run", "UPDATE thread", "UPDATE run"],
    ]
    assert len(counts["11"]) == len(counts["1"]) + 10 * len(SAVING)
    if database:
        assert (counts["trips 1"], counts["trips 11"]) == (4, 14)


IDLING = """
import asyncio, json, re
from django.db.backends.signals import connection_created
from agentseek.startup import prepare
from runs.engine import Engine

asked = []

def note(execute, sql, *rest):
    asked.append(sorted(set(re.findall(r"agentseek_[a-z]+_(\\w+)", sql))))
    return execute(sql, *rest)

async def twenty_looks():
    asked.clear()
    while sum("cron" in tables for tables in asked) < 20:
        await asyncio.sleep(0.05)

async def measure():
    await (engine := Engine(serves=True)).start()
    # Every chore takes a first turn whatever there is.
    await twenty_looks()
    await twenty_looks()
    print(json.dumps(asked))
    await engine.stop()

prepare(migrates=True)
count = lambda connection, **_: connection.execute_wrappers.append(note)
connection_created.connect(count)
asyncio.run(measure())
"""


def test_an_idle_process_asks_for_all_its_work_in_one_statement(deploy, mode, services_for):
    variables = {name: x for name, x in services_for(mode).items() if name == "DATABASE_URL"}
    variables |= {"PYTHONPATH": ".", "LEASE_SECONDS": "1"}
    project = deploy("faults", files={"idling.py": IDLING}, **variables)

    asked = json.loads(project.shell("import idling").splitlines()[-1])

    about_crons = {" ".join(tables) for tables in asked if "cron" in tables}
    assert about_crons == {"cron delivery run thread worker"}
    # Each renewal of the lease is followed by a read of the worker's runs.
    assert asked.count(["run"]) <= asked.count(["worker"]) + 1
    assert ["thread"] not in asked


BACKLOG = """
from django.db import connection, transaction
from django.utils.timezone import now
from agentseek.core.access import SERVER
from agentseek.startup import prepare
from runs import queue
from runs.drafts import Draft
from runs.ending import Ending, end_unheld
from runs.leases import Claim
from runs.models import Run
from runs.schemas import RunCreate

def add(count):
    body = RunCreate(assistant_id="count", after_seconds=3600)
    return queue.enqueue([Draft.of(SERVER, None, body) for _ in range(count)])

def rows_read():
    cursor.execute('''SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relname ~ '^agentseek_runs?_' ''')
    return cursor.fetchone()[0]

prepare(migrates=True)
cursor = connection.cursor()
cursor.execute("ALTER TABLE agentseek_runs_run SET (autovacuum_enabled = false)")
add(300)
# Many ended runs to a thread, and enough of them that no plan reads the table.
cursor.execute("SELECT * FROM agentseek_runs_run LIMIT 0")
others = ", ".join(f'"{column.name}"' for column in cursor.description if column.name != "run_id")
Run.objects.update(status="success", is_head=False, ended_at=now())
cursor.execute(f'''INSERT INTO agentseek_runs_run (run_id, {others})
    SELECT gen_random_uuid(), {others} FROM agentseek_runs_run, generate_series(1, 30)''')
cursor.execute("VACUUM ANALYZE")
claim = Claim(add(300)[0].pk, "worker")
with transaction.atomic():
    before = rows_read()
    Claim.apply("default", [claim])
    run = claim.result.run
    print(run.status, rows_read() - before)
    assert run.thread.runs.active().count() == 1
    end_unheld("default", [Ending(run, "success")])
    read = rows_read() - before
    print(Run.objects.get(pk=run.pk).status, read)
    transaction.set_rollback(True)
"""


def test_a_run_reads_no_backlog_that_came_after_postgres_last_counted(deploy, postgres_url):
    files = {"backlog.py": BACKLOG}
    project = deploy("faults", files=files, PYTHONPATH=".", DATABASE_URL=postgres_url)

    claimed, ended = project.shell("import backlog").splitlines()[-2:]

    status, rows = claimed.split()
    assert status == "running"
    assert 0 < int(rows) < 10
    status, rows = ended.split()
    assert status == "success"
    assert 0 < int(rows) < 30

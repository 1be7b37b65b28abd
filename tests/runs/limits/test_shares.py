"""The scheduler and the claim: in a seeded simulation, and with real workers."""

import random
from collections import Counter
from itertools import accumulate

import psycopg
import pytest

from agentseek import set_limits
from agentseek.core.auth.access import Caller
from agentseek.core.db.writer import writer
from agentseek.core.users import User
from agentseek.process.startup import load_project
from runs.lifecycle.claim import Claim
from runs.lifecycle.enqueue import enqueue
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import HANDED_OVER
from runs.lifecycle.scheduling import Scheduler
from runs.models import Run
from runs.schemas import RunCreate
from runs.submission import Submission
from tests.runs.limits.conftest import GRAPHS
from tests.support.in_process import InProcess
from tests.support.services import eventually

TENANTS, SLOTS = ["", "ann", "Bob", "cy", "d'Or", "é"], 2


def arrive(tenant, priority, count):
    caller, body = Caller(User({"identity": tenant})), RunCreate(assistant_id="quick")
    runs = enqueue([Submission.of(caller, None, body) for _ in range(count)])
    Run.objects.filter(pk__in=[run.pk for run in runs]).update(priority=priority)


@pytest.mark.parametrize(("database", "seed"), [("sqlite", 1), ("sqlite", 2), ("postgres", 3)])
@pytest.mark.slow
def test_no_tenant_starves_and_no_cap_is_passed(tmp_path, request, database, seed):
    url = request.getfixturevalue("postgres_url") if database == "postgres" else ""
    with InProcess(tmp_path, graphs=GRAPHS, DATABASE_URL=url) as project:
        project.migrate()
        load_project()
        simulate(random.Random(seed))


def simulate(chance):
    workers, caps = {name: Scheduler() for name in "abc"}, {}
    running = Run.objects.filter(status="running")
    # For each worker, tenant and priority: how often the worker has passed it over in a row.
    passed_over, started = Counter(), 0
    arrive("ann", 0, 60)
    for _ in range(250):
        event, tenant = chance.random(), chance.choice(TENANTS)
        held = list(running.order_by("created_at").values_list("pk", "attempt", "worker"))
        if event < 0.3:
            arrive(tenant, chance.choice([0, 0, 0, -1, 3]), chance.choice([1, 1, 5]))
        elif event < 0.35:
            caps[tenant] = chance.choice([None, 1, 2])
            set_limits(tenant, concurrent_runs=caps[tenant])
        elif event < 0.4:
            lost = chance.choice("abc")
            requeue_lost([run[:2] for run in held if run[2] == lost], HANDED_OVER, None)
        elif held:
            Run.objects.filter(pk=chance.choice(held)[0]).delete()
        # They all choose before any claims, as workers do that look at the same moment.
        chosen = {
            name: workers[name].next_runs(SLOTS - running.filter(worker=name).count())
            for name in chance.sample("abc", chance.choice([1, 1, 2]))
        }
        for position, (name, choices) in enumerate(chosen.items()):
            for choice in choices:
                going = Counter(running.values_list("tenant", flat=True))
                pending = Run.objects.filter(status="pending").values_list("priority", "tenant")
                able = {(p, x) for p, x in pending if going[x] < (caps.get(x) or 99)}
                if (claimed := writer().write_sync(Claim(*choice, name))) is None:
                    assert position, "only a race may lose a claim"
                    continue
                started, turn = started + 1, (claimed.run.priority, claimed.run.tenant)
                assert turn in able, "a cap was passed"
                if position == 0:
                    assert (turn[0], going[turn[1]]) == min((p, going[x]) for p, x in able)
                idle = {(p, x) for p, x in able if p == turn[0] and not going[x]} - {turn}
                for other in ((turn[0], x) for x in TENANTS):
                    passed_over[name, other] = passed_over[name, other] + 1 if other in idle else 0
                assert max(passed_over.values()) < len(TENANTS), "a tenant starves"
    assert started > 80


def test_a_capped_tenants_suspect_gets_its_next_slot_and_holds_up_no_other_tenants(tmp_path):
    with InProcess(tmp_path, graphs=GRAPHS) as project:
        project.migrate()
        load_project()
        set_limits("ann", concurrent_runs=1)
        for tenant in ("ann", "Bob"):
            arrive(tenant, 0, 1)
        Run.objects.update(attempt=2, group_size=1)
        arrive("ann", 0, 3)
        scheduler = Scheduler()
        going = writer().write_sync(Claim(*scheduler.next_runs(1)[0], "a")).run

        assert [choice.capped_tenant for choice, _ in scheduler.waiting_suspects()] == ["Bob"]
        going.delete()
        assert scheduler.next_runs(5) == []
        assert [choice.capped_tenant for choice, _ in scheduler.waiting_suspects()] == [
            "ann",
            "Bob",
        ]


AUTH = """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate(authorization):
    return authorization
"""


@pytest.fixture
def cluster(deploy, services_for):
    def make(slots, **limits):
        config = {"auth": {"path": "./auth.py:auth"}, "agentseek": {"limits": limits}}
        variables = {"N_WORKERS": slots, "LEASE_SECONDS": 4, **services_for("cluster")}
        return deploy("faults", config, {"auth.py": AUTH}, **variables).start(workers=2)

    return make


def rows(project, query):
    with psycopg.connect(project.environment["DATABASE_URL"]) as connection:
        return connection.execute(query.replace("RUNS", "agentseek_runs_run")).fetchall()


def flood(project, user, count, seconds):
    body = {"assistant_id": "count", "input": {"steps": 1, "seconds": seconds}}
    project.client(authorization=user).runs.create_batch([body | {"on_completion": "keep"}] * count)


def test_with_two_workers_a_flood_lets_another_tenants_run_by(cluster):
    project = cluster(slots=2)
    flood(project, "alice", 80, 1)
    eventually(lambda: len(rows(project, "SELECT 1 FROM RUNS WHERE status = 'success'")) >= 4)

    project.client(authorization="bob").runs.wait(None, "count", input={"steps": 1})

    ahead = """SELECT 1 FROM RUNS a, RUNS b WHERE (a.tenant, b.tenant) = ('alice', 'bob')
        AND a.started_at BETWEEN b.created_at AND b.started_at"""
    assert rows(project, "SELECT count(*) FROM RUNS WHERE tenant = 'bob'") == [(1,)]
    assert len(rows(project, ahead)) <= 4


def test_two_workers_keep_to_a_cap_exactly_and_a_killed_one_leaks_no_slot(cluster):
    project = cluster(slots=10, concurrent_runs=3)

    def peak_of(user, count):
        done = f"FROM RUNS WHERE status = 'success' AND tenant = '{user}'"
        eventually(lambda: len(rows(project, f"SELECT 1 {done}")), count, patience=90)
        times = f"SELECT started_at, 1 {done} AND attempt = 1 UNION ALL SELECT ended_at, -1 {done}"
        changes = sorted(rows(project, f"{times} AND attempt = 1"))
        return max(accumulate(change for _, change in changes))

    flood(project, "alice", 30, 0.2)
    assert peak_of("alice", 30) == 3

    flood(project, "bob", 18, 1)
    holders = "SELECT worker FROM RUNS WHERE status = 'running'"
    eventually(lambda: len(rows(project, holders)), 3)
    name = rows(project, holders)[0][0]
    next(x for x in project.processes if f"-{x.pid}-" in name).kill()
    eventually(lambda: [x == name for (x,) in rows(project, holders)], [False] * 3)
    assert peak_of("bob", 18) <= 3

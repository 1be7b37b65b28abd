"""Caps, rates and budgets, through the API."""

import logging
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from agentseek import Invalid, LimitExceeded, set_limits, start_run, suspend_tenant
from agentseek.console.runs import reruns
from agentseek.console.runs.page import why_waiting
from agentseek.core.config.file import parse_config
from agentseek.core.errors import ConfigError
from runs.crons.models import Cron
from runs.limits.models import RecentCreate, RefusalCount
from runs.models import Run
from tests.runs.tracing.support import HELLO, finished_run
from tests.support.api import race, refused
from tests.support.services import eventually
from threads.models import Thread


def create(client, graph="held", **more):
    return client.runs.create(None, graph, input=HELLO, on_completion="keep", **more)


def count(tenant, status):
    return Run.objects.filter(tenant=tenant, status=status).count()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    is_postgres = request.param == "postgres"
    return {"DATABASE_URL": request.getfixturevalue("postgres_url")} if is_postgres else {}


def test_a_tenant_behind_a_flood_takes_the_next_free_slot(site, released):
    served = site(variables={"N_WORKERS": 3})
    alice, bob = served.client(authorization="alice"), served.client(authorization="bob")
    flood = [create(alice) for _ in range(12)]
    eventually(lambda: count("alice", "running"), 3)

    create(bob)
    released.add(flood[0]["thread_id"])

    eventually(lambda: count("bob", "running"), 1)
    assert (count("alice", "running"), count("alice", "pending")) == (2, 9)


@pytest.mark.slow
def test_a_capped_tenants_runs_wait_and_an_override_needs_no_restart(site, released, database_url):
    served = site(variables=database_url, concurrent_runs=2)
    alice = served.client(authorization="alice")
    runs = [create(alice) for _ in range(6)]

    finished_run(served.client(authorization="bob"), "quick")
    eventually(lambda: count("alice", "running"), 2)
    assert "concurrent_runs" in why_waiting(None, Run.objects.get(pk=runs[-1]["run_id"]))
    set_limits("alice", concurrent_runs=4)
    eventually(lambda: count("alice", "running"), 4)
    suspend_tenant("alice")
    with refused(403, "suspended"):
        create(alice)
    released.add("all")
    eventually(lambda: count("alice", "success"), 4)
    finished_run(served.client(authorization="bob"), "quick")
    assert count("alice", "pending") == 2
    suspend_tenant("alice", suspended=False)
    eventually(lambda: count("alice", "success"), 6)


@pytest.mark.slow
def test_a_full_queue_refuses_every_way_in_and_stores_nothing(site, database_url):
    served = site(variables=database_url, queued_runs=3)
    alice, http = served.client(authorization="alice"), served.http(authorization="alice")
    asked = finished_run(alice, "question")["thread_id"]
    keyed = {"after_seconds": 3600, "headers": {"Idempotency-Key": "first"}}
    first = create(alice, **keyed)

    outcomes = race(8, lambda _: create(alice, after_seconds=3600))

    assert outcomes.count(429) == 6
    body, thread = {"assistant_id": "quick", "input": HELLO}, first["thread_id"]
    call = {"name": "quick", "arguments": HELLO}
    refusals = [
        http.post("/runs/wait", json=body),
        http.post("/runs/batch", json=[body]),
        http.post("/v1/chat/completions", json={"model": "quick", **HELLO}),
        http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}),
    ]
    for response in refusals:
        assert (response.status_code, response.headers["retry-after"]) == (429, "5"), response.text
        assert "queued_runs" in response.text
    cron = alice.crons.create_for_thread(thread, "quick", schedule="0 9 29 2 *")["cron_id"]
    Cron.objects.update(next_run_date=timezone.now())
    eventually(lambda: "queued_runs" in Cron.objects.get(pk=cron).last_error)
    assert (Run.objects.count(), Thread.objects.count()) == (4, 4)
    eventually(
        lambda: [(x.reason, x.count) for x in RefusalCount.objects.all()], [("queued_runs", 11)]
    )
    assert create(alice, **keyed)["run_id"] == first["run_id"]
    assert alice.runs.wait(asked, "question", command={"resume": "yes"})["messages"]
    finished_run(served.client(authorization="bob"), "quick")


def test_the_rate_is_over_a_sliding_minute_and_counts_runs_that_are_gone(site):
    site(runs_per_minute=2)
    start_run("quick", HELLO)
    run = start_run("quick", HELLO, after_seconds=3600)
    Run.objects.filter(pk=run.pk).delete()

    def age_the_first(seconds):
        first = RecentCreate.objects.filter(pk=RecentCreate.objects.earliest("at").pk)
        first.update(at=timezone.now() - timedelta(seconds=seconds))

    age_the_first(40)
    with pytest.raises(LimitExceeded) as caught:
        start_run("quick", HELLO)
    age_the_first(61)
    start_run("quick", HELLO)

    assert caught.value.limit == "runs_per_minute"
    assert 10 < caught.value.retry_after <= 20
    with pytest.raises(LimitExceeded):
        start_run("quick", HELLO)


@pytest.mark.parametrize(
    ("limit", "amount"),
    [("tokens_per_run", 300), ("tokens_per_day", 300), ("usd_per_month", 0.00006)],
)
def test_a_run_stops_at_a_budget_keeps_its_replies_and_goes_on_later(site, limit, amount):
    alice = site(**{limit: amount}).client(authorization="alice")

    run = finished_run(alice, "ten_replies")

    thread = run["thread_id"]
    assert (run["status"], run["error"]["error"]) == ("error", "BudgetExceeded")
    assert limit in run["error"]["message"]
    assert (run["usage"]["calls"], len(alice.threads.get(thread)["values"]["messages"])) == (3, 4)
    if limit != "tokens_per_run":
        with refused(429, limit):
            create(alice, "quick")
    set_limits("alice", **{limit: amount * 100})
    again = reruns.retry(Run.objects.get(pk=run["run_id"]))
    assert len(alice.runs.join(thread, str(again.pk))["messages"]) == 11
    assert alice.runs.get(thread, str(again.pk))["usage"]["calls"] == 7


def test_a_run_whose_last_step_reaches_its_budget_succeeds(site):
    alice = site(tokens_per_run=1150).client(authorization="alice")

    assert finished_run(alice, "ten_replies")["status"] == "success"


@pytest.mark.slow
def test_a_loop_in_one_node_is_stopped_and_its_neighbours_reply_is_kept(site):
    alice = site(tokens_per_run=500).client(authorization="alice")

    run = finished_run(alice, "parallel")

    assert run["error"]["error"] == "BudgetExceeded"
    assert run["usage"]["calls"] in (5, 6)
    assert len(alice.threads.get_state(run["thread_id"])["values"]["messages"]) == 2


@pytest.mark.slow
def test_a_queued_run_of_a_tenant_that_has_spent_its_budget_calls_no_model(site):
    alice = site(tokens_per_day=300).client(authorization="alice")
    queued = create(alice, "ten_replies", after_seconds=3600)

    finished_run(alice, "ten_replies")
    Run.objects.filter(pk=queued["run_id"]).update(run_at=timezone.now())

    eventually(lambda: count("alice", "error"), 2)
    assert Run.objects.get(pk=queued["run_id"]).spent.calls == 0


@pytest.mark.slow
def test_a_tenants_first_budget_stops_its_runs_that_are_going_and_no_others(site):
    server = site()
    alice, bob = (server.client(authorization=name) for name in ("alice", "bob"))
    run, _ = create(alice, "endless"), create(bob, "endless")
    eventually(lambda: count("alice", "running") + count("bob", "running"), 2)

    set_limits("alice", tokens_per_day=300)

    eventually(lambda: count("alice", "error"), 1)
    assert alice.runs.get(run["thread_id"], run["run_id"])["error"]["error"] == "BudgetExceeded"
    assert count("bob", "running") == 1


def test_a_call_with_no_price_is_logged_and_one_with_no_usage_is_estimated(site, caplog):
    alice = site(usd_per_month=1).client(authorization="alice")

    assert finished_run(alice, "unpriced")["usage"]["estimated_calls"] == 1

    [warning] = [x.getMessage() for x in caplog.records if x.levelno == logging.WARNING]
    assert "'home-made' has no price" in warning


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"limits": {"concurrent_runs": 0}}, "agentseek.limits.concurrent_runs"),
        ({"limits": {"queued_runs": "5"}}, "agentseek.limits.queued_runs"),
        ({"limits": {"tokens_per_day": True}}, "agentseek.limits.tokens_per_day"),
        ({"limits": {"runs_per_hour": 5}}, "agentseek.limits.runs_per_hour"),
        ({"limits": {"usd_per_month": 5}, "tracing": False}, "agentseek.limits: a budget"),
    ],
)
def test_a_wrong_limit_stops_the_start_and_is_named(keys, named, tmp_path):
    with pytest.raises(ConfigError, match=named):
        parse_config({"graphs": {"a": "a:a"}, "agentseek": keys}, tmp_path / "langgraph.json")


def test_a_wrong_override_is_refused(site):
    site(config={"agentseek": {"tracing": False}})

    for wrong in ({"concurrent_runs": -1}, {"speed": 1}, {"tokens_per_day": 5}):
        with pytest.raises(Invalid):
            set_limits("alice", **wrong)


def test_a_locked_run_does_not_hold_up_its_tenants_others(site, released, postgres_url):
    alice = site(variables={"DATABASE_URL": postgres_url}, concurrent_runs=1).client(
        authorization="alice"
    )
    create(alice)
    eventually(lambda: count("alice", "running"), 1)
    locked, _ = create(alice, "quick"), create(alice, "quick")

    with transaction.atomic():
        Run.objects.select_for_update().get(pk=locked["run_id"])
        released.add("all")
        eventually(lambda: count("alice", "success"), 2)

    eventually(lambda: count("alice", "success"), 3)

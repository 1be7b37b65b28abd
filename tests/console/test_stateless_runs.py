"""What an operator sees of stateless runs. Time passes by moving rows' dates back."""

import re
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import openai
import pytest
from django.db.models import F
from django.utils.timezone import now

from agentseek.core.db.bridge import atomic
from runs import retention
from runs.crons.models import Cron
from runs.models import Run
from runs.tracing import history
from runs.tracing.models import DeletedRun
from tests.console.support import RUNS, THREADS, Site, rows_of, say, text_of
from tests.gateways.support import rpc
from tests.runs.tracing.support import auth, graph_of
from tests.support.in_process import InProcess
from tests.support.queries import queries
from tests.support.services import eventually
from tests.support.tables import tables_naming
from threads.models import Thread

outage = {"is_on": True}


def think(state):
    return {"messages": [("ai", "a private thought " * 5000)]}


def look_up(state):
    if outage["is_on"]:
        raise ConnectionError("the index is down")


@pytest.fixture(scope="module")
def served(tmp_path_factory, database, services_for):
    folder, graphs = tmp_path_factory.mktemp("stateless"), {"agent": graph_of(think, look_up)}
    with InProcess(folder, graphs=graphs, auth=auth, **services_for(database)) as deployment:
        yield Site(deployment.start())


@pytest.fixture
def site(served):
    Cron.objects.all().delete()
    Thread.objects.all().delete()
    DeletedRun.objects.all().delete()
    outage["is_on"] = True
    return served


def http_of(site):
    http = site.deployment.http()
    http.headers["authorization"] = site.api.http.client.headers["authorization"]
    return http


def let_pass(**time):
    eventually(lambda: not Run.objects.active().exists())
    passed = timedelta(**time)
    Run.objects.update(
        **{x: F(x) - passed for x in ("created_at", "started_at", "ended_at", "log_expires_at")}
    )
    Thread.objects.update(discard_at=F("discard_at") - passed)
    retention.discard_threads(100)


def by_sdk(site, text="Find my order", **options):
    site.api.runs.wait(None, "agent", input=say(text), raise_error=False, **options)


def by_mcp(site):
    rpc(http_of(site), "/mcp", "tools/call", name="agent", arguments=say("Find my order"))


def by_openai(site):
    url = f"{site.deployment.url}/v1"
    client = openai.OpenAI(base_url=url, api_key="ada", max_retries=0)
    with client, suppress(openai.APIStatusError):
        client.chat.completions.create(model="agent", **say("Find my order"))


def by_cron(site):
    cron = site.api.crons.create("agent", schedule="0 0 29 2 *", input=say("Find my order"))
    Cron.objects.filter(pk=cron["cron_id"]).update(next_run_date=now())
    eventually(Run.objects.exists)


@pytest.mark.parametrize("call", [by_sdk, by_mcp, by_openai, by_cron])
def test_a_failure_is_kept_for_a_week_without_its_state(site, call):
    call(site)
    let_pass(minutes=1)
    run = Run.objects.get()

    assert tables_naming(run.pk, run.thread_id) - {"cron"} == {"thread", "run", "tracepage"}
    assert (run.thread.values, run.thread.searchable_values, run.thread.preview) == (None, None, "")
    assert "1 failed (100.0%)" in text_of(site.get(""))
    assert rows_of(site.get(THREADS)) == []
    let_pass(days=6, hours=23)
    assert rows_of(site.get(f"{RUNS}?status__exact=error")) == [str(run.pk)]
    page = text_of(site.page(RUNS, run.pk))
    assert re.search("ConnectionError in look_up.*Trace.*think.*Find my order", page)
    assert "private thought" not in page
    let_pass(hours=1)
    assert tables_naming(run.pk, run.thread_id) - {"cron"} == set()


@pytest.mark.parametrize(("status", "kept"), [("timeout", 1), ("interrupted", 0), ("success", 0)])
def test_of_the_other_endings_only_a_timeout_is_kept(site, status, kept):
    by_sdk(site)
    Run.objects.update(status=status)

    let_pass(minutes=1)

    assert Run.objects.count() == Thread.objects.count() == kept


def test_no_route_finds_a_kept_failure_or_its_thread(site):
    http, body = http_of(site), {"assistant_id": "agent", "input": say("Hi")}
    key = {"Idempotency-Key": uuid4().hex}
    http.post("/runs/wait", json=body, headers=key)
    let_pass(minutes=1)
    run = Run.objects.get()

    def answers(thread_id, run_id):
        """Of every route that names a thread or a run."""
        found = {}
        for path, methods in http.get("/openapi.json").json()["paths"].items():
            if "{thread_id}" in path or "{run_id}" in path:
                url = path.format(thread_id=thread_id, run_id=run_id, checkpoint_id=uuid4())
                sent = body | {"schedule": "0 0 29 2 *"} if "/runs" in path else {}
                for method in methods:
                    with http.stream(method, url, json=None if method == "get" else sent) as reply:
                        found[method, path] = reply.status_code
        return found

    found = answers(run.thread_id, run.pk)

    assert found == answers(uuid4(), uuid4())
    assert list(found.values()).count(404) > 25
    assert http.post("/runs/search", json={}).json() == []
    assert http.post("/threads/search", json={}).json() == []
    assert http.post("/runs/wait", json=body, headers=key).status_code == 410
    assert Run.objects.get() == run


def test_a_kept_failure_is_retried_once_with_its_input_and_its_owner(site):
    by_sdk(site)
    let_pass(days=3)
    failed, outage["is_on"] = Run.objects.get(), False

    site.act(RUNS, failed.pk, "retry", "retry_run")

    retry = Run.objects.exclude(pk=failed.pk)
    eventually(lambda: retry.get().status, "success")
    assert retry.get().spec.input == say("Find my order")
    assert retry.get().thread.metadata["owner"] == failed.thread.metadata["owner"]
    let_pass(minutes=1)
    again = text_of(site.request("POST", f"{RUNS}{failed.pk}/do/retry/"))
    assert "retried already" in again
    assert "which is no longer kept" in again
    assert not retry.exists()


def test_the_figures_count_the_runs_whose_rows_are_gone(site):
    by_sdk(site)
    outage["is_on"] = False
    by_sdk(site), by_sdk(site)
    thread, _ = site.ran("agent", say("Hi"))
    Run.objects.update(started_at=F("ended_at") - timedelta(seconds=42))
    before = text_of(site.get(""))

    site.api.threads.delete(thread)
    let_pass(minutes=1)

    after = text_of(site.get(""))
    for text in (before, after):
        assert re.search(
            r"last day 4 1 failed \(25.0%\) Median duration 42.*3 success 1 error", text
        )
    assert "The lists lack" not in before
    assert "The lists lack 3 of these runs" in after
    assert history.purge(100) == 0
    DeletedRun.objects.update(created_at=now() - timedelta(days=1, seconds=1))
    assert "last day 1 1 failed" in text_of(site.get(""))
    history.purge(100)
    assert not DeletedRun.objects.exists()


def test_a_sweep_takes_no_more_queries_for_more_failures_and_then_leaves_them_alone(site):
    def sweeping(count):
        for _ in range(count):
            by_sdk(site)
        # The server's own sweep cannot see these changes before this one is over.
        with atomic():
            fresh = Run.objects.exclude(log_expires_at=None)
            Thread.objects.filter(runs__in=fresh).update(discard_at=now())
            assert fresh.update(log_expires_at=now()) == count
            return queries(retention.discard_threads, 100)

    assert sweeping(2) == sweeping(8)
    assert Run.objects.count() == 10
    assert not Thread.objects.filter(discard_at__lte=now() + timedelta(days=6)).exists()
    assert queries(retention.discard_threads, 100) == 1

import asyncio
import threading
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import orjson
import pytest
from django.utils.timezone import now
from langchain_core.caches import InMemoryCache

from agentseek import erase_user
from agentseek.core.config.file import parse_config
from agentseek.core.db.packing import pack, unpack
from agentseek.core.db.writer import Writer
from agentseek.core.errors import ConfigError
from runs.models import Run
from runs.tracing import ledger
from runs.tracing.models import ErasedRun, ModelCall, TracePage
from runs.tracing.trace import SaveCall, SaveTrace
from tests.runs.tracing.support import (
    HELLO,
    Model,
    ask,
    auth,
    finished_run,
    graph_of,
    trace_of,
    usage,
)
from tests.support.services import eventually


async def ask_and_hang(state):
    await Model().ainvoke("hi")
    await asyncio.Event().wait()


@pytest.mark.slow
def test_what_was_spent_is_counted_whether_or_not_the_run_was_kept(serve, services_for, mode):
    variables = {k: v for k, v in services_for(mode).items() if k == "DATABASE_URL"}
    graphs = {"agent": graph_of(ask), "hangs": graph_of(ask_and_hang)}
    client = serve(graphs=graphs, **variables).client()

    client.runs.wait(None, "agent", input=HELLO)
    for calls, action in enumerate(("interrupt", "rollback"), 2):
        thread_id = client.threads.create()["thread_id"]
        run = client.runs.create(thread_id, "hangs", input=HELLO)
        eventually(lambda calls=calls: usage(client)[0]["calls"] == calls)
        assert [x["status"] for x in trace_of(client, run)["spans"]] == ["running", "success"]
        client.runs.cancel(thread_id, run["run_id"], wait=True, action=action)

    rows = usage(client, group_by=["graph_id", "model"])
    assert [(x["graph_id"], x["model"], x["input_tokens"], x["cost_usd"]) for x in rows] == [
        ("agent", "gpt-4o-mini", 100, 0.000027),
        ("hangs", "gpt-4o-mini", 200, 0.000054),
    ]
    client.runs.wait(None, "agent", input=HELLO)
    before = ledger.usage_of_tenants(["", "nobody"])
    ledger.add_up()
    assert ledger.usage_of_tenants(["", "nobody"]) == before
    assert (before[""].today.total_tokens, before[""].this_month.cost_usd) == (480, 0.000108)
    assert before["nobody"].today.calls == 0


def test_a_call_without_usage_or_a_price_is_never_taken_for_free(serve):
    async def mixed(state):
        cached = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
        cached["input_token_details"] = {"cache_read": 800}
        await Model(model="silent", usage=None).ainvoke("hi")
        await Model(model="home-made").ainvoke("hi")
        await Model(model="tuned", usage=cached).ainvoke("hi")
        await Model(model="gpt-4o", usage=cached).ainvoke("hi")
        remembering = Model(cache=InMemoryCache())
        await remembering.ainvoke("hi")
        await remembering.ainvoke("hi")

    prices = {"tuned": {"input": 10, "output": 100, "cache_read": 1}}
    server = serve(config={"agentseek": {"prices": prices}}, graphs={"mixed": graph_of(mixed)})
    client = server.client()

    trace = trace_of(client, finished_run(client, "mixed"))

    names = "model", "estimated_calls", "unpriced_calls", "input_tokens", "cost_usd"
    assert [tuple(x[name] for name in names) for x in usage(client, group_by=["model"])] == [
        ("gpt-4o", 0, 0, 1000, 0.0016),
        ("gpt-4o-mini", 0, 0, 100, 0.000027),
        ("home-made", 0, 1, 100, None),
        ("silent", 1, 1, 5, None),
        ("tuned", 0, 0, 1000, 0.0038),
    ]
    silent, unpriced = trace["spans"][1:3]
    assert [(x["estimated"], x["unpriced"]) for x in (silent, unpriced)] == [
        (True, True),
        (False, True),
    ]
    assert silent["cost_usd"] is unpriced["cost_usd"] is None


def test_a_trace_and_a_total_that_an_earlier_release_stored_still_open(serve):
    client = serve(graphs={"agent": graph_of(ask)}).client()
    run = finished_run(client, "agent")
    page, stored = TracePage.objects.get(), Run.objects.get().usage
    spans = orjson.loads(unpack(bytes(page.data)))
    del stored["estimated_calls"], spans[1][-1]["estimated"], spans[1][-1]["unpriced"]
    spans[1][-1]["cost_usd"] = None
    page.data = pack(orjson.dumps(spans))
    page.save()
    Run.objects.update(usage=stored)

    trace = trace_of(client, run)

    assert trace["usage"] == run["usage"]
    assert (trace["spans"][1]["estimated"], trace["spans"][1]["unpriced"]) == (False, True)


@pytest.mark.parametrize("price", [{"input": 1}, {"input": -1, "output": 1}, "free"])
def test_a_wrong_price_stops_the_start(price, tmp_path):
    config = {"graphs": {"a": "./a.py:a"}, "agentseek": {"prices": {"tuned": price}}}
    with pytest.raises(ConfigError, match=r"agentseek\.prices\.tuned"):
        parse_config(config, tmp_path / "langgraph.json")


def test_a_caller_sees_their_own_usage_and_can_filter_it(serve):
    server = serve(graphs={"agent": graph_of(ask)}, auth=auth)
    ann, bob = (server.client(authorization=name) for name in ("ann", "bob"))
    run = finished_run(ann, "agent")
    finished_run(bob, "agent")
    today = datetime.now(UTC).date()
    tomorrow = str(today + timedelta(days=1))

    [row] = usage(ann, group_by=list(ledger.DIMENSIONS), since=str(today), until=str(today))

    assert row == run["usage"] | {
        "tenant": "ann",
        "user": "ann",
        "graph_id": "agent",
        "model": "gpt-4o-mini",
        "assistant_id": run["assistant_id"],
        "day": str(today),
    }
    assert Run.objects.get(pk=run["run_id"]).tenant == "ann"
    for search in ({"user": "bob"}, {"tenant": "bob"}, {"since": tomorrow}, {"offset": 1}):
        assert usage(ann, group_by=["day"], **search) == []
    http = server.http(authorization="bob")
    assert http.get(f"/threads/{run['thread_id']}/runs/{run['run_id']}/trace").status_code == 404
    for wrong in ({"group_by": ["thread"]}, {"since": "soon"}, {"tennant": "x"}, {"model": "\0"}):
        assert http.post("/usage/search", json=wrong).status_code == 422


@pytest.mark.slow
def test_erasing_a_user_keeps_the_totals_even_of_a_call_that_ends_afterwards(serve):
    is_called, may_end = threading.Event(), threading.Event()

    class Slow(Model):
        def _generate(self, *args, **kwargs):
            is_called.set()
            may_end.wait(30)
            return super()._generate(*args, **kwargs)

    def blocked(state):
        Slow().invoke("hi")

    server = serve(graphs={"agent": graph_of(ask), "slow": graph_of(blocked)}, auth=auth)
    ann = server.client(authorization="ann")
    finished_run(ann, "agent")
    usage(ann)
    ann.runs.create(ann.threads.create()["thread_id"], "slow", input=HELLO)
    assert is_called.wait(30)

    erase_user("ann")
    eventually(lambda: ModelCall.objects.filter(unknown_calls=1).exists())
    may_end.set()
    eventually(lambda: ModelCall.objects.filter(unknown_calls=-1).exists())

    assert usage(ann, group_by=["user"]) == []
    spent = ledger.usage_of_tenants(["ann", ledger.ERASED])
    assert spent["ann"] == ledger.TenantUsage()
    kept = spent[ledger.ERASED].this_month
    assert (kept.calls, kept.unknown_calls, kept.input_tokens) == (2, 0, 200)
    assert set(ModelCall.objects.values_list("user", "tenant")) == {(ledger.ERASED,) * 2}


def test_spans_and_usage_ride_on_the_commits_that_a_run_makes_anyway(serve, monkeypatch):
    batches, commit = [], Writer._commit

    def note_and_commit(self, batch, *more):
        batches.append(batch)
        return commit(self, batch, *more)

    monkeypatch.setattr(Writer, "_commit", note_and_commit)
    client = serve(graphs={"agent": graph_of(("one", ask), ("two", ask))}).client()

    assert finished_run(client, "agent")["usage"]["calls"] == 2

    assert [x for x in batches if {type(y) for y in x} <= {SaveCall, SaveTrace}] == []
    # As after a commit whose answer was lost.
    ledger.add_up()
    SaveCall.apply("default", [y for x in batches for y in x if isinstance(y, SaveCall)])
    assert usage(client)[0]["calls"] == 2


def test_old_marks_of_erased_runs_go_although_there_are_old_calls_too(serve):
    finished_run(serve(graphs={"agent": graph_of(ask)}).client(), "agent")
    eventually(ModelCall.objects.exists)
    long_ago = now() - timedelta(days=2)
    ModelCall.objects.update(added_at=long_ago)
    ErasedRun.objects.create(run_id=uuid4(), erased_at=long_ago)

    ledger.purge(10)

    assert (ModelCall.objects.count(), ErasedRun.objects.count()) == (0, 0)

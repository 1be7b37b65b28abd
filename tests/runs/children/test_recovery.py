"""A parent that is retried finds its child."""

import asyncio
from datetime import timedelta
from threading import Event
from uuid import uuid4

import pytest
from django.utils.timezone import now
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode
from langgraph_sdk import get_client
from langgraph_sdk.errors import ConflictError

from agentseek.core.auth.run_calls import HEADER
from runs.lifecycle.deletion import expire_logs
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import HANDED_OVER
from runs.models import Run
from runs.retention import discard_threads
from runs.worker.call_keys import _with_lasting_config, _without_made_up_ids
from tests.runs.children.support import (
    executed_children,
    limited,
    open_gate,
    reach,
    result_of,
    running,
    start,
)
from tests.runs.tracing.support import HELLO, graph_of
from tests.support.api import refused
from tests.support.services import eventually
from threads.models import Thread


def retry(parents):
    """As if their worker had been lost. Returns once their next attempts have begun."""
    runs = Run.objects.filter(pk__in=[run_id for _, run_id in parents])
    tokens = list(runs.values_list("pk", "attempt"))

    def have_begun():
        # This passes over a run whose thread is locked just now.
        requeue_lost(tokens, HANDED_OVER)
        return not runs.filter(attempt=1).exists()

    eventually(have_begun)


def stateless_threads_after_an_hour():
    """How many of those that have ended the sweepers leave."""
    past, ended = now() - timedelta(hours=1), Thread.objects.exclude(discard_at=None)
    Run.objects.filter(status="success").update(log_expires_at=past)
    ended.update(discard_at=past)
    expire_logs(100)
    discard_threads(100)
    return ended.count()


def test_a_replay_finds_its_children_whether_they_are_going_or_have_ended(
    serve, database, services_for
):
    key = {"LANGGRAPH_AES_KEY": "k" * 32} if database == "sqlite" else {}
    served = serve("children", LEASE_SECONDS=2, **services_for(database), **key)
    ways = ("wait", "stream", "join", "batch", "several", "remote", "by_url", "sync", "start_run")
    parents = [start(served, way, gate="go") for way in ways]
    parents += [start(served, way, "exit", last_gate=way) for way in ways]
    for way in ways:
        reach(served, way)
    eventually(lambda: running("child"), 12)
    threads = Thread.objects.count()
    assert stateless_threads_after_an_hour() == 9

    retry(parents)
    for gate in ("go", *ways):
        open_gate(served, gate)

    assert [result_of(served, ids) for ids in parents] == [42] * len(parents)
    assert len(executed_children(served)) == 24
    assert set(Run.objects.values_list("status", flat=True)) == {"success"}
    assert Thread.objects.count() <= threads
    # Nobody needs them now.
    eventually(stateless_threads_after_an_hour, 0)


def test_a_replay_never_takes_the_child_of_another_call(serve):
    hanging = []

    async def child_id(given):
        return (await get_client().runs.create(None, "child", input=given))["run_id"]

    @tool
    async def delegate(config: RunnableConfig):
        """Equal calls, of which the first attempt's third never returns."""
        found = await child_id(HELLO)
        if config["metadata"]["run_attempt"] == 1 and config["metadata"]["langgraph_node"] == "b":
            hanging.append(await child_id({"messages": ["first attempt"]}))
            await asyncio.Event().wait()
        if config["metadata"]["langgraph_node"] == "b":
            found += " " + await child_id({"messages": ["second attempt"]})
        return found

    def calls(*ids):
        asked = [{"name": "delegate", "args": {}, "id": one} for one in ids]
        return lambda state: {"messages": [AIMessage("", tool_calls=asked)]}

    tools = ToolNode([delegate])
    agent = graph_of(("two", calls("1", "2")), ("a", tools), ("one", calls("1")), ("b", tools))
    graphs = {"parent": graph_of(("agent", agent)), "child": graph_of(("idle", lambda state: {}))}
    client = serve(graphs=graphs, LEASE_SECONDS=2).client()
    run = client.runs.create(None, "parent", input=HELLO)
    eventually(lambda: len(hanging), 1)

    retry([ids := (run["thread_id"], run["run_id"])])

    replies = [x["content"] for x in client.runs.join(*ids)["messages"] if x["type"] == "tool"]
    children = map(str, Run.objects.filter(graph_id="child").values_list("pk", flat=True))
    assert sorted([*" ".join(replies).split(), *hanging]) == sorted(children)


def key_of(given):
    return _without_made_up_ids(_with_lasting_config(["/runs", {"input": given}]))


@pytest.mark.parametrize(
    ("make", "is_same"),
    [
        (lambda n: {"type": "human", "content": "Hi", "id": str(uuid4())}, True),
        (lambda n: {"role": "assistant", "content": "Hi", "id": f"lc_run--{uuid4()}-0"}, True),
        (lambda n: {"type": "refund", "content": "Hi", "id": str(uuid4())}, False),
        (lambda n: {"type": "remove", "content": "", "id": str(uuid4())}, False),
        (lambda n: {"role": "user", "content": "Hi", "id": n}, False),
        (lambda n: {"role": "user", "content": "Hi", "id": f"ticket-{n}"}, False),
        (lambda n: {"configurable": {}, "metadata": n}, False),
        (lambda n: {"config": {"configurable": {}, "metadata": n}}, False),
    ],
)
def test_inputs_are_the_same_only_if_they_differ_in_made_up_ids(make, is_same):
    assert (key_of([make(17)]) == key_of([make(18)])) == is_same


def test_a_replay_takes_neither_a_cancelled_child_nor_anothers_thread(
    serve, database, services_for
):
    own, taken, refused_threads, children = str(uuid4()), str(uuid4()), [], []

    async def parent(state, config):
        client = get_client()
        for thread_id in (own, taken):
            try:
                await client.threads.create(thread_id=thread_id, if_exists="raise")
            except ConflictError:
                refused_threads.append(thread_id)
        child = await client.runs.create(None, "child", input=HELLO)
        children.append(ids := (child["thread_id"], child["run_id"]))
        if config["metadata"]["run_attempt"] == 1:
            await client.runs.cancel(*ids)
            has_cancelled.set()
        await asyncio.Event().wait()

    async def child(state):
        await asyncio.Event().wait()

    has_cancelled, graphs = Event(), {"parent": graph_of(parent), "child": graph_of(child)}
    client = serve(graphs=graphs, LEASE_SECONDS=2, **services_for(database)).client()
    client.threads.create(thread_id=taken)
    run = client.runs.create(None, "parent", input=HELLO)
    eventually(has_cancelled.is_set)

    retry([(run["thread_id"], run["run_id"])])

    eventually(lambda: len(set(children)), 2)
    assert refused_threads == [taken, taken]
    # The first attempt cleans up late.
    with refused(404, "no pending or running run"):
        client.runs.cancel(*children[1], headers={HEADER: f"{run['run_id']}.1."})
    client.http.post("/runs/cancel", json={"status": "all"})


@pytest.mark.parametrize(("kind", "how"), [("cluster", "kill"), ("embedded", "stop")])
def test_a_family_outlives_its_process(deploy, services_for, kind, how):
    variables = {"LEASE_SECONDS": 2, "DRAIN_SECONDS": 0.2, **services_for(kind)}
    served = deploy("children", config=limited(concurrent_runs=2), **variables).start()
    parents = [start(served, way, gate="go") for way in ("by_url", "join")]
    eventually(lambda: len(executed_children(served)), 2)

    getattr(served.processes[-1], how)()
    served.worker() if kind == "cluster" else served.serve(port=served.port)
    open_gate(served, "go")

    assert [result_of(served, ids) for ids in parents] == [42, 42]
    assert len(set(executed_children(served))) == 2


@pytest.mark.slow
def test_a_child_that_kills_its_process_is_blamed_and_its_parent_is_told(deploy):
    served = deploy("children", config=limited(concurrent_runs=1), LEASE_SECONDS=2).start()
    parent = start(served, is_deadly=True)

    for _ in range(3):
        served.server.popen.wait(30)
        served.serve(wait=False)
    served.server.ready()

    assert len(set(executed_children(served))) == 1
    # The message is the child's, which the parent's node did not catch.
    assert result_of(served, parent)["__error__"]["message"].startswith("WorkerLost")

"""Who is whose child, what a child may not do, and what parents and children share."""

import asyncio
import json
from contextlib import suppress
from uuid import uuid4

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import RetryPolicy
from langgraph_sdk import get_client, get_sync_client

from agentseek import set_limits, sleep
from agentseek.core.auth.run_calls import HEADER
from runs.family import MAX_DEPTH
from runs.models import Run
from tests.console.support import RUNS, Site, text_of
from tests.runs.tracing.support import HELLO, answering, ask, auth, finished_run, graph_of
from tests.support.api import refused
from tests.support.in_process import InProcess
from tests.support.services import eventually
from threads.models import Thread


def calling(graph_id, times=1):
    async def call(state):
        for _ in range(times):
            await get_client().runs.wait(None, graph_id, input=HELLO)

    return call


def thread_of(config):
    return config["configurable"]["thread_id"]


async def remote_on_own_thread(state, config):
    await RemoteGraph("ask", client=get_client()).ainvoke(HELLO, config)


async def wait_on_own_thread(state, config):
    await get_client().runs.wait(thread_of(config), "ask", input=HELLO)


async def join_on_own_thread(state, config):
    run = await get_client().runs.create(thread_of(config), "ask", input=HELLO)
    await get_client().runs.join(thread_of(config), run["run_id"])


async def pass_own_thread_down(state, config):
    await get_client().runs.wait(None, "call_back", input={"messages": [thread_of(config)]})


async def call_back(state):
    await get_client().runs.wait(state["messages"][0].content, "ask", input=HELLO)


async def follow_up(state, config):
    if len(state["messages"]) < MAX_DEPTH + 3:
        await get_client().runs.create(thread_of(config), "follow_up", input=HELLO)


async def forever(state):
    await asyncio.Event().wait()


async def start_one_and_wait_for_another(state):
    await get_client().runs.create(None, "forever", input=HELLO)
    await calling("wait_forever")(state)


async def give_up(state):
    with suppress(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            async for _ in get_client().runs.stream(
                None, "forever", input=HELLO, on_disconnect="cancel"
            ):
                timeout.reschedule(0)


async def nap(state):
    sleep(0.01)


async def poll(graph_id):
    thread_id = (await get_client().threads.create())["thread_id"]
    await get_client().runs.create(thread_id, graph_id, input=HELLO)
    while (await get_client().threads.get(thread_id))["status"] != "idle":
        await asyncio.sleep(0.05)


async def poll_a_sleeper(state):
    await poll("sleeper")


async def poll_forever(state):
    await poll("forever")


async def fail(state):
    raise ValueError("No.")


async def block_the_loop(state):
    client = get_sync_client()
    assert client.http.client.base_url == "http://api"
    client.threads.count()


NODES = (
    *(ask, remote_on_own_thread, wait_on_own_thread, join_on_own_thread, pass_own_thread_down),
    *(call_back, follow_up, forever, start_one_and_wait_for_another, give_up, fail, block_the_loop),
    *(poll_a_sleeper, poll_forever),
)
_retrying = RetryPolicy(initial_interval=0, jitter=False, max_attempts=2, retry_on=Exception)
_try_twice = StateGraph(MessagesState).add_node("call", calling("fail"), retry_policy=_retrying)
GRAPHS = {node.__name__: graph_of(node) for node in NODES} | {
    "sleeper": graph_of(nap, ask),
    "endless": graph_of(calling("endless")),
    "wait_forever": graph_of(calling("forever")),
    "middle": graph_of(ask, calling("ask", times=2)),
    "top": graph_of(calling("middle"), ask),
    "spendthrift": graph_of(calling("ask", times=9)),
    "try_twice": _try_twice.add_edge(START, "call").compile(),
}


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    folder, variables = tmp_path_factory.mktemp("family"), services_for(database)
    config = {"webhooks": {"url": {"disable_loopback": False, "require_https": False}}}
    with InProcess(folder, None, config, None, GRAPHS, auth, N_WORKERS=4, **variables) as served:
        yield served.start()


@pytest.fixture
def user():
    return str(uuid4())


@pytest.fixture
def client(server, user):
    yield (client := server.client(authorization=user))
    client.http.post("/runs/cancel", json={"status": "all"})


@pytest.fixture
def runs(user):
    return Run.objects.filter(tenant=user).order_by("created_at")


@pytest.mark.parametrize(
    ("graph_id", "whose"),
    [
        ("remote_on_own_thread", "its own"),
        ("wait_on_own_thread", "its own"),
        ("join_on_own_thread", "its own"),
        ("pass_own_thread_down", "an ancestor's"),
    ],
)
def test_a_wait_that_could_never_end_is_refused_and_leaves_no_run(client, runs, graph_id, whose):
    message = finished_run(client, graph_id)["error"]["message"]

    assert f"cannot wait for a run on {whose} thread" in message
    assert '{"thread_id": None}' in message
    assert not runs.filter(graph_id="ask").exists()


def test_follow_ups_on_a_runs_own_thread_are_no_deeper_than_the_first(client, runs):
    finished_run(client, "follow_up")

    eventually(lambda: runs.filter(status="success").count(), MAX_DEPTH + 3)
    assert [run.parent_run_id for run in runs[1:]] == [run.pk for run in runs][:-1]


def test_a_graph_that_starts_itself_is_stopped(client, runs):
    assert f"nested {MAX_DEPTH} deep" in finished_run(client, "endless")["error"]["message"]
    assert runs.count() == 1 + MAX_DEPTH


def test_a_retry_policy_starts_a_new_child(client, runs):
    finished_run(client, "try_twice")

    assert runs.filter(graph_id="fail").count() == 2


def test_a_client_cannot_name_anothers_run_nor_pass_the_cap_with_its_own(server, client, user):
    set_limits(user, concurrent_runs=1)
    going = client.runs.create(None, "forever", input=HELLO)["run_id"]
    eventually(lambda: Run.objects.get(pk=going).status, "running")
    header = {HEADER: f"{going}.1.key"}

    own = client.runs.create(None, "ask", input=HELLO, headers=header)
    other = finished_run(server.client(authorization="other", **header), "ask")

    assert (other["status"], other["parent_run_id"]) == ("success", None)
    assert Run.objects.get(pk=own["run_id"]).status == "pending"
    assert Run.objects.get(pk=going).children_usage is None
    with refused(422, "Leave it out"):
        client.threads.create(headers={HEADER: "nonsense"})


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_cancel_reaches_the_children_that_are_waited_for_and_no_others(client, runs, action):
    parent = client.runs.create(None, "start_one_and_wait_for_another", input=HELLO)
    eventually(lambda: runs.filter(status="running").count(), 4)

    client.runs.cancel(parent["thread_id"], parent["run_id"], action=action)

    below = runs.exclude(parent_run=None).values_list("graph_id", "status", "cancel_reason")
    stopped = [(name, "interrupted", "parent_ended") for name in ("wait_forever", "forever")]
    eventually(lambda: list(below.all()), [("forever", "running", ""), *stopped])


def test_a_cancel_spares_a_child_that_is_only_polled(client, runs):
    parent = client.runs.create(None, "poll_forever", input=HELLO)
    eventually(runs.exclude(lent_to=None).exists)

    client.runs.cancel(parent["thread_id"], parent["run_id"], wait=True)

    assert runs.get(graph_id="forever").cancel_requested_at is None


def test_the_wake_up_of_a_child_is_a_child(client, runs):
    run = finished_run(client, "poll_a_sleeper")

    assert [str(x.parent_run_id) for x in runs[1:]] == [run["run_id"]] * 2
    assert run["total_usage"]["calls"] == 1


def test_a_parent_that_leaves_a_stream_cancels_the_child_if_it_asked_to(client, runs):
    assert finished_run(client, "give_up")["status"] == "success"

    assert runs.get(graph_id="forever").cancel_reason == "client_disconnected"


def test_the_total_has_all_descendants_and_outlasts_their_rows(client, runs):
    run = finished_run(client, "top")
    Thread.objects.filter(pk__in=runs.exclude(parent_run=None).values("thread_id")).delete()

    run = client.runs.get(run["thread_id"], run["run_id"])

    assert (run["usage"]["calls"], run["usage"]["input_tokens"]) == (1, 100)
    assert (run["total_usage"]["calls"], run["total_usage"]["input_tokens"]) == (4, 400)
    assert run["total_usage"]["cost_usd"] == pytest.approx(4 * run["usage"]["cost_usd"])


def test_a_webhook_has_the_usage_and_the_total(client):
    told = []
    with answering(lambda _, body: told.append(json.loads(body)) or ("text/plain", b"")) as url:
        finished_run(client, "top", webhook=url)
        eventually(lambda: len(told), 1)

    assert (told[0]["usage"]["calls"], told[0]["total_usage"]["calls"]) == (1, 4)


def test_a_runs_page_shows_its_family_and_its_total(server, client, runs):
    site, top = Site(server), finished_run(client, "top")["run_id"]
    middle, first, second = (str(run.pk) for run in runs[1:])

    text = text_of(site.page(RUNS, middle))

    assert (
        f"Family {top[:8]} top Success 400 in, 80 out ↳ This run middle Success 300 in, 60 out"
        f" ↳ {first[:8]} ask Success 100 in, 20 out ↳ {second[:8]} ask Success"
    ) in text
    assert "Tokens, with children 300 in, 60 out Cost, with children $0.000081" in text
    assert first in site.get(f"{RUNS}?parent_run={middle}").text
    Run.objects.filter(pk=top).delete()
    assert f"Family {top[:8]} No longer kept" in text_of(site.page(RUNS, middle))


@pytest.mark.parametrize("graph_id", ["spendthrift", "top"])
def test_tokens_per_run_counts_the_children(client, user, graph_id):
    set_limits(user, tokens_per_run=300)

    run = finished_run(client, graph_id)

    assert "tokens_per_run: the run's family has used 360 of 300" in run["error"]["message"]
    assert run["total_usage"]["calls"] == 3


def test_the_sync_client_refuses_to_block_the_server(client):
    assert "use `get_client()`" in finished_run(client, "block_the_loop")["error"]["message"]

"""The JS SDK, `@langchain/langgraph-sdk`, in Node."""

import json
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import StateGraph

from agentseek import Run
from tests.support.services import eventually

pytestmark = pytest.mark.processes

EMPTY = {"log": []}


class Log(TypedDict):
    log: Annotated[list, operator.add]


steps = (
    StateGraph(Log)
    .add_sequence([("one", lambda _: {"log": ["one"]}), ("two", lambda _: {"log": ["two"]})])
    .set_entry_point("one")
    .compile()
)


@pytest.fixture
def server(serve):
    return serve(graphs={"steps": steps})


@pytest.fixture
def client(server):
    return server.client()


@pytest.fixture
def thread(client):
    return client.threads.create(metadata={"a": 1})["thread_id"]


@pytest.fixture
def call(server, node):
    return lambda method, *arguments: node("sdk.mjs", server.url, method, json.dumps(arguments))


def test_a_run_in_a_batch_stops_before_the_node_that_it_names(call, client, thread):
    run = {"assistantId": "steps", "threadId": thread, "input": EMPTY, "interruptBefore": ["two"]}

    [created] = call("runs.createBatch", [run])

    assert client.runs.join(thread, created["run_id"]) == {"log": ["one"]}
    assert client.threads.get_state(thread)["next"] == ["two"]


def test_a_cancel_records_that_the_run_was_taken(call, client, thread):
    run = client.runs.create(thread, "steps", input=EMPTY, after_seconds=600)["run_id"]

    call("runs.cancel", thread, run, True, "interrupt", {"reason": "taken"})

    cancelled = client.runs.get(thread, run)
    assert (cancelled["status"], cancelled["cancel_reason"]) == ("interrupted", "taken:requested")


def test_patch_state_merges_the_threads_metadata(call, client, thread):
    call("threads.patchState", thread, {"b": 2})

    assert client.threads.get(thread)["metadata"] == {"a": 1, "b": 2}


def test_a_page_that_rejoins_an_expired_log_ends_with_the_threads_state(serve, node):
    server = serve(graphs={"steps": steps}, RUN_EVENTS_TTL_SECONDS="0", LEASE_SECONDS="1")
    client = server.client()
    thread = client.threads.create()["thread_id"]
    run = client.runs.create(thread, "steps", input=EMPTY, stream_resumable=True)["run_id"]
    # Asking for the stream would keep its log for longer.
    eventually(Run.objects.filter(status="success", log_expires_at=None).exists)

    page = node("reconnect.mjs", server.url, thread, run)

    assert page == {"isLoading": False, "error": None, "values": {"log": ["one", "two"]}}

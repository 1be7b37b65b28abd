"""What all runs of a process share, and a run or a lock that would take all of it."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from django.db import transaction
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from typing_extensions import TypedDict

from agentseek import start_run
from agentseek.core.background import start_loop
from tests.support.api import refused
from tests.support.proxy import Proxy
from tests.support.services import eventually


class State(TypedDict, total=False):
    text: str


def graph_of(node):
    return StateGraph(State).add_node("work", node).add_edge(START, "work").compile()


QUICK = graph_of(lambda state: {"text": "done"})


class Door:
    """A sync node that waits here until the test lets it through."""

    def __init__(self):
        self.waiting, self.opened = [], threading.Event()

    def node(self, state):
        self.waiting.append(state)
        assert self.opened.wait(60)
        return {}


@pytest.fixture
def door():
    door = Door()
    yield door
    door.opened.set()


def quick_run(client):
    thread = client.threads.create()["thread_id"]
    assert client.runs.wait(thread, "quick", input={}) == {"text": "done"}


def statuses(client, thread):
    return [run["status"] for run in client.runs.list(thread)]


def test_an_open_transaction_holds_up_only_its_own_thread(serve, postgres_url, door):
    graphs = {"quick": QUICK, "held": graph_of(door.node)}
    client = serve(graphs=graphs, DATABASE_URL=postgres_url).client()
    busy, idle = (client.threads.create()["thread_id"] for _ in range(2))
    client.runs.create(busy, "held", input={})
    eventually(lambda: len(door.waiting), 1)

    with ThreadPoolExecutor(30) as pool, transaction.atomic():
        for thread in (busy, idle):
            start_run("quick", {}, thread=thread, multitask_strategy="enqueue")
        door.opened.set()
        posted = [pool.submit(client.runs.create, idle, "quick", input={}) for _ in range(8)]
        posted += [pool.submit(client.threads.update, idle, metadata={"a": 1}) for _ in range(8)]
        for _ in range(5):
            quick_run(client)
        assert not any(each.done() for each in posted)

    eventually(lambda: statuses(client, busy), ["success"] * 2)
    eventually(lambda: statuses(client, idle), ["success"] * 9)


def test_a_lock_on_the_event_log_makes_runs_wait_whatever_lock_timeout_says(serve, postgres_url):
    url = f"{postgres_url}?options=-c%20lock_timeout%3D100%20-c%20statement_timeout%3D300"
    client = serve(graphs={"quick": QUICK}, DATABASE_URL=url).client()
    thread = client.threads.create()["thread_id"]

    with psycopg.connect(postgres_url) as other:
        other.execute("LOCK TABLE agentseek_runs_event IN SHARE MODE")
        client.runs.create(thread, "quick", input={})
        other.execute("SELECT pg_sleep(2)")
        assert statuses(client, thread) == ["running"]

    eventually(lambda: statuses(client, thread), ["success"])


def test_small_runs_pass_large_ones_on_a_slow_link(serve, postgres_url):
    image = graph_of(lambda state: {"text": os.urandom(1_500_000).hex()})
    with closing(Proxy(postgres_url, bytes_a_second=5_000_000)) as proxy:
        client = serve(graphs={"quick": QUICK, "image": image}, DATABASE_URL=proxy.url).client()
        threads = [client.threads.create()["thread_id"] for _ in range(6)]

        for thread in threads:
            client.runs.create(thread, "image", input={}, stream_mode="custom")
        eventually(lambda: proxy.uploaded > 3e6)
        for _ in range(3):
            quick_run(client)
        unfinished = client.threads.count(status="busy")
        eventually(lambda: client.threads.count(status="idle"), 9, patience=120)

    assert unfinished >= 3
    # Each image is in a write, a checkpoint and the thread's summary. Nothing was sent twice.
    assert proxy.uploaded < 6 * 3e6 * 3.5


@pytest.mark.slow
def test_a_run_has_a_bounded_share_of_the_threads_for_sync_nodes(serve, door):
    builder = StateGraph(State).add_node("wait", door.node)
    wide = builder.add_conditional_edges(START, lambda _: [Send("wait", {})] * 300).compile()
    client = serve(graphs={"quick": QUICK, "wide": wide}, RUN_MAX_THREADS=20).client()
    thread = client.threads.create()["thread_id"]

    run = client.runs.create(thread, "wide", input={})["run_id"]
    eventually(lambda: len(door.waiting), 20)
    quick_run(client)
    client.runs.cancel(thread, run, wait=True)
    quick_run(client)
    door.opened.set()
    quick_run(client)

    assert len(door.waiting) == 20


def test_a_slow_sync_factory_holds_up_only_its_own_run(serve, door):
    def slow(config):
        if config["configurable"].get("is_slow"):
            door.node({})
        return QUICK

    def needs_the_loop():
        asyncio.get_running_loop()
        return QUICK

    client = serve(graphs={"quick": QUICK, "slow": slow, "looped": needs_the_loop}).client()
    thread = client.threads.create()["thread_id"]

    client.runs.create(thread, "slow", input={}, config={"configurable": {"is_slow": True}})
    eventually(lambda: len(door.waiting), 1)
    quick_run(client)
    door.opened.set()

    eventually(lambda: statuses(client, thread), ["success"])
    assert client.runs.wait(None, "looped", input={}) == {"text": "done"}


@pytest.mark.parametrize("what", ["state", "event"])
def test_what_is_too_large_to_store_fails_its_run_and_gives_its_size(serve, what):
    def large(state):
        text = os.urandom(100_000).hex()
        return {"text": text} if what == "state" else get_stream_writer()(text)

    graphs = {"quick": QUICK, "large": graph_of(large)}
    client = serve(graphs=graphs, MAX_STORED_BYTES=50_000).client()
    thread = client.threads.create()["thread_id"]

    *_, last = client.runs.stream(thread, "large", input={}, stream_mode="custom")

    assert (last.event, last.data["error"]) == ("error", "TooLargeToStore")
    assert "bytes, and MAX_STORED_BYTES is 50,000" in last.data["message"]
    assert statuses(client, thread) == ["error"]
    assert client.runs.wait(thread, "quick", input={}) == {"text": "done"}


def test_a_stateless_runs_thread_takes_no_other_work(serve, door):
    client = serve(graphs={"quick": QUICK, "held": graph_of(door.node)}).client()
    thread = client.runs.create(None, "held", input={})["thread_id"]

    with refused(409, "stateless run"):
        client.runs.create(thread, "quick", input={})
    with refused(409, "stateless run"):
        client.crons.create_for_thread(thread, "quick", schedule="0 9 * * *")
    door.opened.set()


@pytest.mark.slow
def test_a_background_loop_that_dies_is_logged_and_started_again(caplog):
    async def watch():
        lives, is_back = [], asyncio.Event()

        async def loop():
            lives.append(1)
            if len(lives) == 1:
                raise asyncio.CancelledError
            is_back.set()
            await asyncio.Future()

        task = start_loop("The test's loop", loop)
        await asyncio.wait_for(is_back.wait(), 30)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(watch())

    assert caplog.text.count("The test's loop died") == 1


def test_events_that_queue_up_behind_a_lock_are_numbered_without_a_gap(serve, postgres_url):
    async def count(state):
        for number in range(60):
            get_stream_writer()(number)
            await asyncio.sleep(0.02)

    client = serve(graphs={"count": graph_of(count)}, DATABASE_URL=postgres_url).client()
    thread = client.threads.create()["thread_id"]
    parts = client.runs.stream(thread, "count", input={}, stream_mode="custom")
    seen = [next(parts), next(parts)]

    with psycopg.connect(postgres_url) as other:
        other.execute("SELECT 1 FROM agentseek_threads_thread FOR UPDATE")
        other.execute("SELECT pg_sleep(0.7)")
    seen += parts

    assert [part.data for part in seen[1:]] == list(range(60))
    assert [int(part.id) for part in seen] == list(range(61))

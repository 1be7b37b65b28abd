"""Reads go on while writes wait for a lock, however many those are."""

import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import connection
from django.db.models import F
from django.utils import timezone
from langgraph.graph import START, StateGraph

from agentseek import DjangoSaver, once
from agentseek.core.db.bridge import atomic, db
from agentseek.store.models import Item
from tests.checkpoints.support import on, put
from tests.support.in_process import InProcess
from tests.support.services import eventually
from threads.models import Thread

WRITES = 40
entered, may_leave = threading.Event(), threading.Event()


@once
def pay_slowly():
    entered.set()
    assert may_leave.wait(60)


@pytest.fixture(scope="module")
def server(tmp_path_factory, database, services_for):
    graph = StateGraph(dict).add_node("pay", lambda _: pay_slowly()).add_edge(START, "pay")
    folder, graphs = tmp_path_factory.mktemp("lanes"), {"paying": graph.compile()}
    with InProcess(folder, graphs=graphs, **services_for(database)) as served:
        yield served.start()


@contextmanager
def in_a_once_body(client, thread):
    if connection.vendor != "sqlite":
        # There the body holds up nobody, so the row is locked as well.
        with in_a_transaction(client, thread):
            yield
        return
    entered.clear(), may_leave.clear()
    client.runs.create(None, "paying", input={})
    try:
        assert entered.wait(60)
        yield
    finally:
        may_leave.set()


@contextmanager
def in_a_transaction(client, thread):
    """As another process would hold the lock: this one's queue knows nothing of it."""
    with closing(connection.copy()) as other, other.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute(f"UPDATE {Thread._meta.db_table} SET event_seq = 0")
        yield


def lone_update(thread):
    return Thread.objects.filter(pk=thread).update(revision=F("revision") + 1)


def update_in_a_transaction(thread):
    with atomic():
        return lone_update(thread)


async def queued(*calls):
    """Start them in this order, and return once each has been handed to the bridge."""
    tasks = [asyncio.create_task(call) for call in calls]
    await asyncio.sleep(0)
    return tasks


async def results(tasks):
    return await asyncio.gather(*tasks)


@pytest.mark.parametrize("write", [lone_update, update_in_a_transaction])
@pytest.mark.parametrize("locked", [in_a_once_body, in_a_transaction])
def test_reads_are_served_while_writes_wait(server, client, http, thread, locked, write):
    with locked(client, thread):
        tasks = server.call(queued(*(db(write, thread) for _ in range(WRITES))))

        assert http.get("/ok").status_code == 200
        assert client.threads.get(thread)["thread_id"] == thread
        assert not any(task.done() for task in tasks)

    assert server.call(results(tasks)) == [1] * WRITES
    assert Thread.objects.get(pk=thread).revision == WRITES


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_write_passes_none_that_wait_for_sqlite(server, client, thread, database):
    order = []

    def write(name):
        with atomic():
            order.append(name)

    async def keep_writing():
        while order.count("waiting") < WRITES:
            await db(write, "later")

    with in_a_once_body(client, thread):
        tasks = server.call(queued(*(db(write, "waiting") for _ in range(WRITES))))
        # The bridge's queue is in order, so each write has been tried before this read.
        client.threads.get(thread)
        tasks += server.call(queued(keep_writing()))
    server.call(results(tasks))

    # The operating system chooses among the few that have a thread.
    assert order.index("later") > WRITES // 2


def test_a_read_that_also_writes_does_not_wait(client, http, thread):
    key = uuid4().hex
    client.store.put_item(["notes"], key, {"a": 1}, ttl=60)
    item, soon = Item.objects.filter(key=key), timezone.now() + timedelta(minutes=5)
    item.update(expires_at=soon)
    # A run that has ended leaves something for `/metrics` to add up.
    may_leave.set()
    client.runs.wait(None, "paying", input={})

    with in_a_transaction(client, thread):
        assert client.store.get_item(["notes"], key)["value"] == {"a": 1}
        assert http.get("/metrics").status_code == 200
        assert http.post("/usage/search", json={}).status_code == 200

    eventually(lambda: item.get().expires_at > soon)


async def test_a_savers_reads_are_served_while_its_deletions_wait(tmp_path):
    with DjangoSaver(file := tmp_path / "saver.sqlite3") as saver:
        config = put(saver, on("kept"), {"a": 1})
        with closing(sqlite3.connect(file)) as other:
            other.execute("BEGIN IMMEDIATE")
            tasks = await queued(*(saver.adelete_thread(str(n)) for n in range(10)))

            found = await asyncio.wait_for(saver.aget(config), 20)

            assert found["channel_values"] == {"a": 1}
        await results(tasks)

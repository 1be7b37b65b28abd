"""A large deletion commits in batches. A kill leaves a sound state, and a repeat ends it."""

import asyncio
import signal
import threading
from collections import Counter
from itertools import pairwise
from uuid import UUID, uuid4

import httpx
import pytest
from django.db import models
from django.db.models import signals
from django.utils import timezone

from agentseek.core.auth.access import SERVER
from agentseek.core.db import sweeps
from agentseek.core.db.bridge import bridge, db
from agentseek.core.db.lanes import WIDTHS, Lane
from assistants.models import Assistant
from checkpoints import deletion as checkpoint_deletion
from checkpoints.models import Blob, Checkpoint, Write
from runs import retention
from runs.lifecycle import deletion, large_threads
from runs.models import Event, Run
from runs.results import read_result
from runs.tracing.models import TracePage
from tests.runs.test_retention import orders  # noqa: F401 (a fixture)
from tests.support.api import refused
from tests.support.services import eventually
from tests.support.tables import tables_naming
from threads.models import Thread

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
# What counts as large is lowered, here and in the processes that are killed.
MOST_ROWS, STEP, TURNS = 8, 5, 10
GRAPH = f"""
import itertools, operator, os, signal
from typing import Annotated, TypedDict
from uuid import uuid4
from langgraph.graph import START, StateGraph

class State(TypedDict):
    log: Annotated[list, operator.add]

def note(state):
    # Large enough to be stored as a blob.
    return {{"log": ["".join(uuid4().hex for _ in range(300))]}}

graph = StateGraph(State).add_node(note).add_edge(START, "note").compile()

if fatal := os.environ.get("DIES_DELETING"):
    from django.db.models.signals import post_delete
    from agentseek.core.db import sweeps
    from checkpoints import deletion

    sweeps.MOST_ROWS, deletion._STEP = {MOST_ROWS}, {STEP}
    (number, model), deleted = fatal.split(), itertools.count(1)

    def die(sender, **_):
        if sender.__name__ == model and next(deleted) == int(number):
            os.kill(os.getpid(), signal.SIGKILL)

    post_delete.connect(die)
"""


@pytest.fixture
def site(serve, database, services_for, monkeypatch):
    monkeypatch.setattr(sweeps, "MOST_ROWS", MOST_ROWS)
    monkeypatch.setattr(checkpoint_deletion, "_STEP", STEP)
    config = {"graphs": {"notes": "./graph.py:graph"}}
    return serve(config=config, files={"graph.py": GRAPH}, **services_for(database))


@pytest.fixture
def client(site):
    return site.client()


def assistant_with_threads(client, count):
    key = client.assistants.create("notes")["assistant_id"]
    Thread.objects.bulk_create(Thread.new(uuid4(), {"assistant_id": key}) for _ in range(count))
    return key


def delete_with_threads(site, key):
    """The oldest SDK cannot ask for this."""
    site.http().delete(f"/assistants/{key}?delete_threads=true").raise_for_status()


def long_thread(client):
    thread = client.threads.create()["thread_id"]
    for _ in range(TURNS):
        client.runs.wait(thread, "notes", input={"log": []})
    return thread


def states(client, thread):
    history = client.threads.get_history(thread, limit=1000)
    return {x["checkpoint"]["checkpoint_id"]: x["values"] for x in history}


def die_during(site, row, method, path, **request):
    """A server that gets the request is killed as it deletes this row, such as "3 Run"."""
    site.stop_serving()
    own = site.url, site.port
    doomed = site.serve(DIES_DELETING=row)
    with pytest.raises(httpx.TransportError):
        site.http().request(method, path, **request)
    assert doomed.popen.wait(60) == -signal.SIGKILL
    site.url, site.port = own


@pytest.mark.processes
def test_an_assistants_deletion_is_finished_by_a_repeat_after_a_kill(site, client):
    key, other = assistant_with_threads(client, 350), long_thread(client)

    die_during(site, "250 Thread", "DELETE", f"/assistants/{key}?delete_threads=true")

    assert Thread.objects.last_run_by(key).count() == 150
    delete_with_threads(site.start(), key)
    assert not Assistant.objects.filter(pk=key).exists()
    assert [str(thread.pk) for thread in Thread.objects.all()] == [other]


@on_sqlite
@pytest.mark.processes
@pytest.mark.parametrize("finisher", ["sweeper", "prune"])
def test_a_large_thread_is_gone_at_once_and_its_rows_follow_a_kill(site, client, finisher):
    thread, other = long_thread(client), long_thread(client)
    before = states(client, other)
    client.crons.create_for_thread(thread, "notes", schedule="0 0 29 2 *")
    client.runs.create(thread, "notes", input={}, after_seconds=3600)

    die_during(site, "10 Checkpoint", "DELETE", f"/threads/{thread}")

    assert 0 < Checkpoint.objects.filter(thread_id=thread).count() < 3 * TURNS
    assert not Thread.objects.kept().filter(pk=thread).exists()
    assert not Run.objects.kept().filter(thread=thread).exists()
    assert not Run.objects.active().exists() and "cron" not in tables_naming(thread)
    if finisher == "prune":
        assert site.command("prune", "--older-than", "30d").returncode == 0
        assert tables_naming(thread) == set()
    client = site.start().client()
    eventually(lambda: tables_naming(thread), set())
    assert states(client, other) == before


@on_sqlite
@pytest.mark.processes
def test_a_prune_that_is_killed_leaves_a_shorter_history(site, client):
    thread = long_thread(client)
    before, body = states(client, thread), {"thread_ids": [thread], "strategy": "keep_latest"}

    die_during(site, "12 Checkpoint", "POST", "/threads/prune", json=body)

    left = states(client := site.start().client(), thread)
    assert len(left) == len(before) - 2 * STEP
    assert left == {key: before[key] for key in left}
    site.http().post("/threads/prune", json=body).raise_for_status()
    assert states(client, thread) == {max(before): before[max(before)]}


def test_other_writes_get_their_turn_during_a_deletion(site, client):
    key, seen = assistant_with_threads(client, 300), set()

    def write_before_the_next_batch(started):
        seen.add(Thread.objects.last_run_by(key).count())
        client.threads.create()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweeps, "give_way", write_before_the_next_batch)
        delete_with_threads(site, key)

    assert seen >= {200, 100}


@on_sqlite
def test_no_batch_takes_all_that_a_large_thread_has_in_a_table(site, client, monkeypatch):
    thread, counts = long_thread(client), []
    tables = (Event, Checkpoint, Write, Blob, TracePage, Run)

    def count(started=None):
        counts.append([table.objects.count() for table in tables])

    # The sweeper would help to empty the hidden thread, with batches of its own.
    site.stop_serving()
    count()
    monkeypatch.setattr(sweeps, "give_way", count)
    deletion.delete_threads(Thread.objects.filter(pk=thread))

    for table, left in zip(tables, zip(*counts, strict=True), strict=True):
        assert max(a - b for a, b in pairwise([*left, 0])) <= MOST_ROWS < left[0], table
    assert tables_naming(thread) == set()


@on_sqlite
def test_a_run_that_starts_during_a_prune_keeps_its_history(site, client, monkeypatch):
    thread = long_thread(client)
    before, forks = states(client, thread), []
    early = sorted(before)[2]

    def fork(started):
        if not forks:
            forks.append(client.runs.wait(thread, "notes", input={"log": []}, checkpoint_id=early))

    monkeypatch.setattr(sweeps, "give_way", fork)
    deletion.keep_latest(Thread.objects.filter(pk=thread))

    assert list(states(client, thread).values()) == forks
    assert forks[0]["log"][:-1] == before[early]["log"]


@on_sqlite
def test_a_large_thread_that_expires_leaves_nothing(site, client):
    thread = long_thread(client)
    Thread.objects.update(ttl_minutes=0, expires_at=timezone.now())

    site.call(retention.sweep_threads())

    # The server's own sweep may have taken the thread first.
    eventually(lambda: tables_naming(thread), set())


@on_sqlite
def test_a_hosts_receiver_sees_a_large_thread_whole_and_can_keep_it(site, client):
    thread = long_thread(client)
    before = states(client, thread)

    def keep(instance, **_):
        raise models.ProtectedError(f"It has {instance.runs.count()} runs.", set())

    signals.pre_delete.connect(keep, Thread)
    try:
        with refused(409):
            client.threads.delete(thread)
    finally:
        signals.pre_delete.disconnect(keep, Thread)

    assert states(client, thread) == before


def test_large_logs_expire_a_few_to_a_transaction(site, client, monkeypatch):
    long_thread(client)
    site.stop_serving()
    Run.objects.update(log_expires_at=timezone.now())
    largest = max(Counter(Event.objects.values_list("run_id")).values())
    left = [Event.objects.count()]
    monkeypatch.setattr(sweeps, "give_way", lambda _: left.append(Event.objects.count()))

    assert deletion.expire_logs(200) == TURNS

    assert not Event.objects.exists()
    assert max(a - b for a, b in pairwise([*left, 0])) <= max(MOST_ROWS, largest) < left[0]


def test_one_protected_thread_keeps_all_of_an_assistants(site, client, orders):  # noqa: F811
    key, large = assistant_with_threads(client, 250), long_thread(client)
    before = states(client, large)
    orders.create(thread=Thread.objects.last_run_by(key).order_by("pk").last())
    orders.create(thread_id=large)

    with refused(409):
        delete_with_threads(site, key)
    with refused(409):
        client.threads.delete(large)

    assert Thread.objects.kept().count() == 251
    assert states(client, large) == before


@on_sqlite
def test_a_run_of_a_thread_that_is_being_deleted_has_no_result(site, client):
    thread = long_thread(client)
    run = client.runs.create(thread, "notes", input={}, after_seconds=3600)["run_id"]

    large_threads.hide([UUID(thread)])

    assert b"RunDeleted" in site.call(read_result(SERVER, UUID(run)))


def test_beside_long_deletions_a_small_one_passes_and_none_is_dropped(site, client):
    small, large = assistant_with_threads(client, 2), assistant_with_threads(client, 150)
    may_end, lane = threading.Event(), bridge()._executors[Lane.DELETIONS]
    for _ in range(WIDTHS[Lane.DELETIONS]):
        lane.submit(may_end.wait, 60)
    queued = lane._work_queue.qsize

    async def give_up():
        eventually(queued, 0)
        everyone = [Thread.objects.all()]
        asked = asyncio.create_task(db(deletion.delete_assistant, large, models.Q(), everyone))
        while not queued():
            await asyncio.sleep(0.01)
        asked.cancel()

    delete_with_threads(site, small)
    site.call(give_up())
    may_end.set()

    eventually(Thread.objects.exists, False)

"""Deleting with the ORM, as a host project does."""

import asyncio
import threading
from typing import TypedDict
from uuid import UUID, uuid4

import pytest
from django.apps import apps
from django.contrib.auth.models import Group
from django.db import connection, models, transaction
from django.db.models import signals
from django.utils.timezone import now
from langgraph.graph import START, StateGraph

from agentseek import once, start_run
from assistants.models import Assistant
from runs import retention
from runs.crons.models import Cron
from runs.lifecycle.deletion import delete_threads
from runs.models import Event, Run
from runs.tracing.models import TracePage
from runs.webhooks.models import Delivery
from tests.runs.webhooks.receiver import Receiver
from tests.support.in_process import InProcess
from tests.support.queries import queries
from tests.support.services import eventually
from tests.support.tables import tables_naming
from threads.models import Thread

# Large enough to be stored as a blob.
TEXT = "".join(uuid4().hex for _ in range(3000))
started, stopped = threading.Event(), threading.Event()


class State(TypedDict, total=False):
    text: str
    hangs: bool


@once
def pay():
    return "paid"


def bill(state):
    return {"text": state.get("text", "") + pay()}


async def linger(state):
    if state.get("hangs"):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()


@pytest.fixture(scope="module")
def client(tmp_path_factory, database, services_for):
    graph = StateGraph(State).add_sequence([bill, linger]).add_edge(START, "bill").compile()
    config = {"webhooks": {"url": {"disable_loopback": False, "require_https": False}}}
    folder, variables = tmp_path_factory.mktemp("deleting"), services_for(database)
    with InProcess(folder, config=config, graphs={"billing": graph}, **variables) as site:
        yield site.start().client()


@pytest.fixture
def receiver():
    """It is down, so each webhook is still being tried."""
    with Receiver() as server:
        server.statuses = [503] * 100
        yield server


@pytest.fixture(scope="module")
def host(client):
    """A host's models: a proxy of Thread, and a kind of thread that goes with its group."""

    class Chat(Thread):
        __module__ = Thread.__module__

        class Meta:
            proxy = True

    class Ticket(Thread):
        __module__ = Thread.__module__
        group = models.ForeignKey(Group, models.CASCADE, "+")

    with connection.schema_editor() as editor:
        editor.create_model(Ticket)
    # The server may have been filling Django's cache of relations while the models were made.
    apps.clear_cache()
    yield Chat, Ticket
    with connection.schema_editor() as editor:
        editor.delete_model(Ticket)
    known = apps.all_models[Thread._meta.app_label]
    del known["chat"], known["ticket"], Thread.ticket
    apps.clear_cache()


def used_thread(client, text=TEXT, **options):
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "billing", input={"text": text}, **options)
    return thread


def hanging_run(client, thread, assistant="billing"):
    started.clear(), stopped.clear()
    run = client.runs.create(thread, assistant, input={"hangs": True})["run_id"]
    assert started.wait(60)
    return run


def by_a_cascade(thread, host):
    group = Group.objects.create(name=thread)
    host[1](thread_ptr_id=UUID(thread), group=group).save_base(raw=True)
    group.delete()


WAYS = {
    "instance": lambda thread, host: Thread.objects.get(pk=thread).delete(),
    "queryset": lambda thread, host: Thread.objects.filter(pk=thread).delete(),
    "proxy": lambda thread, host: host[0].objects.get(pk=thread).delete(),
    "cascade": by_a_cascade,
    "server": lambda thread, host: delete_threads(Thread.objects.filter(pk=thread)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_deleted_thread_leaves_nothing_and_its_run_stops(client, host, receiver, way):
    thread, other = (used_thread(client, webhook=receiver.url) for _ in range(2))
    client.crons.create_for_thread(thread, "billing", schedule="0 0 29 2 *")
    keys = [thread, hanging_run(client, thread), Run.objects.filter(thread=thread)[0].pk]
    usual = {"thread", "run", "event", "checkpoint", "write", "blob", "savedresult", "delivery"}
    assert tables_naming(*keys) >= usual | {"cron", "tracepage"}

    WAYS[way](thread, host)

    assert stopped.wait(60)
    assert tables_naming(*keys) == set()
    assert tables_naming(other) >= usual
    assert client.threads.get_state(other)["values"]["text"] == f"{TEXT}paid"


def test_deleting_many_threads_takes_no_more_queries_than_deleting_two(client):
    def deleting(count):
        ids = [used_thread(client, "short") for _ in range(count)]
        made = queries(Thread.objects.filter(pk__in=ids).delete)
        assert tables_naming(*ids) == set()
        return made

    assert deleting(12) == deleting(2) < 38


def test_a_deletion_that_is_rolled_back_takes_nothing(client):
    thread = used_thread(client)
    before = tables_naming(thread)

    with transaction.atomic():
        Thread.objects.filter(pk=thread).delete()
        assert tables_naming(thread) == set()
        transaction.set_rollback(True)

    assert tables_naming(thread) == before
    assert client.threads.get_state(thread)["values"]["text"] == f"{TEXT}paid"


def test_a_run_that_arrives_during_the_deletion_goes_too(client):
    thread = used_thread(client)

    def arrive(instance, **_):
        start_run("billing", {}, thread=instance, after_seconds=3600)

    signals.pre_delete.connect(arrive, Thread)
    try:
        Thread.objects.filter(pk=thread).delete()
    finally:
        signals.pre_delete.disconnect(arrive, Thread)

    assert tables_naming(thread) == set()


def test_a_stateless_runs_webhook_outlasts_the_discarding_of_its_thread(client, receiver):
    for _ in range(2):
        client.runs.wait(None, "billing", input={"text": "a"}, webhook=receiver.url)
    deleted, discarded = Run.objects.order_by("-created_at")[:2]

    deleted.thread.delete()
    Run.objects.filter(pk=discarded.pk).update(log_expires_at=now())
    Thread.objects.filter(pk=discarded.thread_id).update(discard_at=now())
    retention.discard_threads(100)

    assert tables_naming(deleted.pk) == set()
    assert tables_naming(discarded.thread_id) == {"delivery"}
    receiver.statuses = []
    delivery = Delivery.objects.filter(run_id=discarded.pk)
    delivery.retry()
    eventually(lambda: delivery.get().status, "delivered")


def test_deleting_an_ended_run_takes_its_log_and_webhook_and_keeps_the_state(client, receiver):
    thread = used_thread(client, webhook=receiver.url)
    run = Run.objects.filter(thread=thread)
    own = [x.objects.filter(run_id=run.get().pk) for x in (Event, Delivery, TracePage)]
    assert all(rows.exists() for rows in own)

    run.delete()

    assert not any(rows.exists() for rows in own)
    assert client.threads.get(thread)["values"]["text"] == f"{TEXT}paid"
    assert client.threads.get_state(thread)["values"]["text"] == f"{TEXT}paid"


def test_deleting_a_running_run_rolls_it_back_and_starts_the_next(client):
    thread = used_thread(client, "a")
    run = hanging_run(client, thread)
    following = client.runs.create(thread, "billing", input={})["run_id"]

    Run.objects.get(pk=run).delete()

    assert stopped.wait(60)
    eventually(lambda: client.threads.get(thread)["status"], "idle")
    assert client.runs.join(thread, following) == {"text": "apaidpaid"}


def test_deleting_an_assistant_takes_its_crons_and_rolls_back_its_active_runs(client):
    assistant = client.assistants.create("billing")["assistant_id"]
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, assistant, input={"text": "a"})
    hanging_run(client, thread, assistant)
    client.runs.create(thread, assistant, input={}, after_seconds=3600)
    client.crons.create(assistant, schedule="0 0 29 2 *")

    Assistant.objects.get(pk=assistant).delete()

    assert stopped.wait(60)
    assert [run["status"] for run in client.runs.list(thread)] == ["success"]
    assert client.threads.get(thread)["status"] == "idle"
    assert not Cron.objects.filter(assistant=assistant).exists()

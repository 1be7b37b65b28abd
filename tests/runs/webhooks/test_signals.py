"""`run_paused` and `run_ended`, which go through the same outbox as webhooks."""

import asyncio
import sys
import threading
from datetime import timedelta
from functools import partial
from uuid import uuid4

import pytest
from django.db import transaction
from django.utils.timezone import now
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from agentseek import cancel_run, run_ended, run_paused
from agentseek.core.db.bridge import atomic
from runs import retention
from runs.ending import Ending
from runs.models import Run
from runs.webhooks import receivers
from runs.webhooks.models import Delivery
from tests.support.in_process import InProcess
from tests.support.queries import queries
from tests.support.services import eventually
from threads.models import Thread
from threads.summary import Summary


async def act(state):
    if state.get("fails"):
        raise ValueError("boom")
    await asyncio.sleep(state.get("sleeps", 0))
    return {"answer": interrupt("Well?") if state.get("asks") else 42}


GRAPHS = {"acts": StateGraph(dict).add_node(act).set_entry_point("act").compile()}


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    variables = {"LEASE_SECONDS": 2, **services_for(database)}
    # Signals do not depend on webhooks.
    config = {"http": {"disable_webhooks": True}}
    with InProcess(
        tmp_path_factory.mktemp("signals"), None, config, None, GRAPHS, **variables
    ) as x:
        yield x.start()


@pytest.fixture
def connect(server):
    """Connects a receiver to both signals, until the test ends."""
    connected = []

    def connect(receiver):
        connected.append(receiver)
        for signal in (run_paused, run_ended):
            signal.connect(receiver, sender=Run)
        return receiver

    yield connect
    for receiver in connected:
        for signal in (run_paused, run_ended):
            signal.disconnect(receiver, sender=Run)
    Delivery.objects.all().delete()


@pytest.fixture
def heard(connect):
    heard = []

    @connect
    def listen(signal, run, **_):
        heard.append("paused" if signal is run_paused else run.status)

    return heard


def statuses():
    return sorted(Delivery.objects.values_list("status", flat=True))


def hurry():
    """Cut short the pause after a failed attempt."""
    Delivery.objects.pending_signals().exclude(last_error="").update(next_attempt_at=now())


def test_each_kind_of_ending_is_heard_once_and_a_rollback_is_not(client, thread, heard):
    client.runs.wait(thread, "acts", input={"asks": True})
    client.runs.wait(thread, "acts", command={"resume": "yes"})
    client.runs.wait(thread, "acts", input={"fails": True}, raise_error=False)
    for action in ("rollback", "interrupt"):
        pending = client.runs.create(thread, "acts", input={}, after_seconds=3600)
        client.runs.cancel(thread, pending["run_id"], action=action)
    running = client.runs.create(thread, "acts", input={"sleeps": 3600})
    eventually(lambda: Run.objects.get(pk=running["run_id"]).status, "running")
    client.runs.cancel(thread, running["run_id"], wait=True)

    eventually(statuses, ["delivered"] * 5)
    assert heard == ["paused", "success", "error", "interrupted", "interrupted"]


def test_a_run_that_has_used_up_its_workers_is_heard(client, thread, heard):
    run = client.runs.create(thread, "acts", input={}, after_seconds=3600)

    Run.objects.filter(pk=run["run_id"]).update(is_head=True, attempt=9, failures=9)

    eventually(lambda: heard, ["error"])


def test_a_signal_is_written_with_the_ending_or_not_at_all(client, thread, heard):
    run = client.runs.create(thread, "acts", input={}, after_seconds=3600)

    with transaction.atomic():
        cancel_run(run["run_id"])
        assert statuses() == ["pending"]
        transaction.set_rollback(True)

    assert (statuses(), heard) == ([], [])


def test_with_no_receiver_an_ending_costs_no_query(client, thread):
    client.runs.wait(thread, "acts", input={})

    ending = Ending(Run.objects.get(thread=thread), "success")
    assert queries(receivers.record_signals, [ending], now()) == 0
    assert statuses() == []


def test_only_the_receiver_that_raised_is_called_again_and_in_order(
    server, client, thread, connect, heard
):
    is_mended, late = threading.Event(), []

    @connect
    def flaky(signal, run, **_):
        if run.has_paused and not is_mended.is_set():
            sys.exit("the run's own words")
        late.append(str(run.pk))

    ids = [client.runs.create(thread, "acts", input={"asks": True})["run_id"]]
    client.runs.join(thread, ids[0])
    ids.append(client.runs.create(thread, "acts", command={"resume": "yes"})["run_id"])
    eventually(lambda: heard, ["paused", "success"])
    # Another thread's signal does not wait.
    ids.insert(0, client.runs.create(None, "acts", input={})["run_id"])
    eventually(lambda: late, ids[:1])
    assert Delivery.objects.exclude(last_error="").get().last_error.endswith("raised SystemExit.")
    is_mended.set()
    hurry()

    eventually(statuses, ["delivered"] * 6)
    assert (late, heard) == (ids, ["paused", "success", "success"])
    assert f"flaky raised for run {ids[1]}" in server.logs()


def test_a_clock_that_is_behind_does_not_reorder_a_threads_signals(client, thread, heard):
    client.runs.wait(thread, "acts", input={})
    run = Run.objects.get(thread=thread)
    eventually(statuses, ["delivered"])

    with transaction.atomic():
        receivers.record_signals(
            [Ending(run, "success", Summary("interrupted"))], now() + timedelta(minutes=1)
        )
        receivers.record_signals([Ending(run, "success")], now())

    eventually(lambda: heard, ["success", "paused", "success"])


def test_any_callable_can_be_a_receiver(client, connect):
    heard = []

    class Listener:
        def __call__(self, name="object", **_):
            heard.append(name)

    async def waits(**_):
        heard.append("async")

    connect(waits), connect(Listener()), connect(partial(Listener(), "partial"))
    connect(lambda **_: heard.append("first"))
    connect(lambda **_: heard.append("second"))
    client.runs.wait(None, "acts", input={})

    eventually(lambda: heard, ["object", "partial", "first", "second", "async"])


def test_a_slow_receiver_keeps_its_claim(client, connect):
    release = threading.Event()
    connect(lambda **_: release.wait(60))
    client.runs.wait(None, "acts", input={})
    eventually(lambda: Delivery.objects.get().attempts, 1)
    claimed_until = Delivery.objects.get().next_attempt_at

    eventually(lambda: Delivery.objects.get().next_attempt_at > claimed_until)
    release.set()

    eventually(lambda: Delivery.objects.values_list("status", "attempts").get(), ("delivered", 1))


def test_a_stateless_runs_thread_stays_until_its_signal_is_delivered(client, connect):
    is_mended, answers = threading.Event(), []

    @connect
    def flaky(run, **_):
        assert is_mended.is_set()
        answers.append(run.thread.values["answer"])

    def is_kept():
        Run.objects.filter(thread=thread).update(log_expires_at=None)
        Thread.objects.filter(pk=thread).update(discard_at=now())
        retention.discard_threads(100)
        return Thread.objects.filter(pk=thread).exists()

    def use_up_the_attempts():
        Delivery.objects.filter(attempts__lt=11).exclude(last_error="").update(attempts=11)
        hurry()
        return statuses()

    thread = client.runs.create(None, "acts", input={})["thread_id"]
    eventually(statuses, ["pending"])
    assert is_kept()
    eventually(use_up_the_attempts, ["failed"])
    eventually(lambda: Delivery.objects.get().last_error, "The receiver raised AssertionError.")
    assert is_kept()
    is_mended.set()
    Delivery.objects.retry()

    eventually(statuses, ["delivered"])
    assert (answers, is_kept()) == ([42], False)


def test_a_thread_does_not_expire_while_its_signal_is_being_tried(client, connect):
    connect(lambda **_: 1 / 0)
    thread = Thread.objects.filter(pk=client.threads.create(ttl=1)["thread_id"])
    client.runs.wait(str(thread.get().pk), "acts", input={})

    with atomic():
        thread.update(updated_at=now() - timedelta(hours=1), expires_at=now())
        retention.expire_threads(100)
        assert thread.exists()
        Delivery.objects.all().delete()
        retention.expire_threads(100)
    assert not thread.exists()


def test_a_process_without_the_receiver_leaves_its_signal_and_later_reports_it(server, connect):
    ids = dict.fromkeys(("run_id", "thread_id"), uuid4())
    gone = Delivery.objects.create(**ids, signal="run_ended", receiver="shop.renamed")

    assert receivers.claim([]) == []
    Delivery.objects.update(next_attempt_at=now() - timedelta(minutes=6))

    eventually(lambda: f"{gone}, attempt 1: No receiver of this name" in server.logs())
    assert statuses() == ["pending"]


# A receiver that kills its process while the file `fatal` exists.
RECEIVING = """
import asyncio, os, signal
from pathlib import Path
from langgraph.graph import StateGraph
from agentseek import run_ended

async def act(state):
    await asyncio.sleep(state.get("sleeps", 0))
    return {"answer": 42}

def hear(run, **_):
    if Path("fatal").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    print("heard", run.pk, run.status, run.thread.values, flush=True)

run_ended.connect(hear)
graph = StateGraph(dict).add_node(act).set_entry_point("act")
"""


@pytest.fixture
def receiving(tmp_path, mode, services_for):
    config = {"graphs": {"acts": "./receiving.py:graph"}}
    variables = {"LEASE_SECONDS": 2, **services_for(mode)}
    with InProcess(tmp_path, None, config, {"receiving.py": RECEIVING}, **variables) as site:
        yield site.migrate()
        print(site.logs())


def all_dead(site):
    return all(process.popen.poll() is not None for process in site.processes)


@pytest.mark.processes
def test_a_signal_outlives_each_process_that_is_killed_before_its_receiver_returns(receiving):
    site = receiving
    site.serve()
    if "REDIS_URL" in site.environment:
        site.worker()
    (site.folder / "fatal").touch()
    run = site.client().runs.create(None, "acts", input={}, after_seconds=1)
    eventually(lambda: all_dead(site), patience=60)
    assert (Run.objects.get().status, statuses()) == ("success", ["pending"])
    (site.folder / "fatal").unlink()

    site.serve().wait_for(f"heard {run['run_id']} success {{'answer': 42}}")

    eventually(statuses, ["delivered"])


@pytest.mark.processes
@pytest.mark.parametrize("mode", ["embedded"], indirect=True)
def test_a_cancel_in_a_script_and_a_timeout_are_heard_and_a_fatal_call_is_given_up(receiving):
    site = receiving
    site.serve(RUN_TIMEOUT_SECONDS=0.2)
    slow = site.client().runs.create(None, "acts", input={"sleeps": 3600})["run_id"]
    pending = site.client().runs.create(None, "acts", input={}, after_seconds=3600)["run_id"]
    script = f"import agentseek, receiving; agentseek.cancel_run({pending!r})"
    assert site.command("shell", "-c", script, PYTHONPATH=".").returncode == 0
    site.server.wait_for(f"heard {pending} interrupted").wait_for(f"heard {slow} timeout")
    eventually(statuses, ["delivered"] * 2)

    (site.folder / "fatal").touch()
    again = {"status": "pending", "attempts": 11, "next_attempt_at": now()}
    Delivery.objects.filter(run_id=slow).update(**again)

    eventually(lambda: all_dead(site))
    assert statuses() == ["delivered", "failed"]

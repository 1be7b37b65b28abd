"""A delayed run, a delayed answer or a cron erases no wait."""

from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

import agentseek
from agentseek.core import clock
from runs.crons import firing
from runs.crons.models import Cron
from runs.models import Run, paused_threads
from tests.runs.waits import graphs
from tests.support.api import refused, status_of
from tests.support.services import eventually
from threads.models import Thread

SKIP = {"given": "skip"}


def is_held(run_id):
    """Due, and yet no worker may take it."""
    eventually(lambda: Run.objects.get(pk=run_id).run_at <= clock.now())
    return Run.objects.filter(pk=run_id, is_head=False, attempt=0).active().exists()


def fire(server, client, thread):
    made = client.crons.create_for_thread(thread.id, thread.graph, schedule="0 0 1 1 *", input=SKIP)
    server.call(firing.fire(Cron.objects.get(pk=made["cron_id"])))
    return Cron.objects.get(pk=made["cron_id"])


@pytest.mark.parametrize("strategy", ["enqueue", "reject"])
def test_an_earlier_answer_cancels_tomorrows(client, start, strategy):
    thread = start("confirms")
    tomorrows = thread.create(command={"resume": "no"}, after_seconds=86400)
    with refused(409, "already answering"):
        thread.create(command={"resume": "later"}, after_seconds=2 * 86400)

    thread.answer("yes", multitask_strategy=strategy).comes_to(["yes"])

    assert status_of(client, thread.id, tomorrows) == "interrupted"


def test_an_answer_that_would_come_after_the_deadline_is_refused(start):
    with refused(409, "late"):
        start("asks").create(command={"resume": "yes"}, after_seconds=2 * 86400)


def test_a_delayed_run_waits_and_the_answer_overtakes_it(start):
    thread = start("confirms")

    assert is_held(thread.create(input=SKIP, after_seconds=0.01))

    assert paused_threads().filter(pk=thread.id).exists()
    thread.answer("yes").comes_to(["yes", "skipped"])


def test_a_run_that_was_delayed_before_the_pause_waits_too(new, gate):
    thread = new("beside_slow")
    thread.create(input={"log": []})
    delayed = thread.create(input=SKIP, after_seconds=0.01)
    gate.set()
    eventually(lambda: len(thread.waits), 1)

    assert is_held(delayed)

    thread.send("paid", 40).comes_to([40, "slow", "skipped", "slow"])


def test_a_delayed_run_waits_at_a_breakpoint(start):
    thread = start("breakpoint", **SKIP)

    assert is_held(thread.create(input=SKIP, after_seconds=0.01))

    agentseek.resume_run(thread.pk)
    thread.comes_to(["skipped"], "interrupted")
    assert not Run.objects.filter(thread=thread.id).active().exists()


def test_a_delayed_run_starts_when_the_run_that_asked_is_deleted(client, start):
    thread = start("confirms")
    [asking] = client.runs.list(thread.id)
    thread.create(input=SKIP, after_seconds=0.01)

    client.runs.delete(thread.id, asking["run_id"])

    thread.comes_to(["skipped"])


def test_a_failed_wake_up_is_kept_for_its_retry(server, client, start):
    thread = start("pays_then_works")
    delayed = thread.create(input={}, after_seconds=0.01)
    graphs.failures.append(ValueError())

    failed = thread.post("paid", 40).json()["run_id"]

    eventually(lambda: status_of(client, thread.id, failed), "error")
    assert is_held(delayed)
    assert "paused" in fire(server, client, thread).last_error
    assert thread.run(input=None).result["log"] == [40]


def test_a_delayed_run_that_cancels_the_wake_up_does_not_wait_for_it(client, start, gate):
    thread = start("pays_then_works")
    thread.post("paid", 40)
    assert graphs.reached.wait(30)

    delayed = thread.create(input={}, after_seconds=0.01, multitask_strategy="interrupt")

    eventually(lambda: status_of(client, thread.id, delayed), "success")


def test_the_upgrade_tells_a_pause_from_a_cancel(client, new, start, gate):
    cancelled = new("beside_slow")
    run_id = cancelled.create(input=SKIP)
    assert graphs.reached.wait(30)
    client.runs.cancel(cancelled.id, run_id, wait=True)
    ids = [start("confirms").pk, start("breakpoint").pk, cancelled.pk]
    Thread.objects.filter(pk__in=ids).update(has_paused=None)

    migration = import_module("runs.migrations.0031_paused_threads")
    migration.mark_paused_threads(apps, connection.schema_editor())

    assert [Thread.objects.get(pk=key).has_paused for key in ids] == [True, True, None]


def test_a_cron_skips_a_paused_thread_and_says_why(server, client, start):
    thread = start("confirms")

    assert "paused" in fire(server, client, thread).last_error

    assert (thread.asked, thread.status) == (["Sure?"], "interrupted")


def test_a_cancelled_run_is_no_pause(server, client, new, gate):
    thread = new("beside_slow")
    run_id = thread.create(input=SKIP)
    assert graphs.reached.wait(30)
    client.runs.cancel(thread.id, run_id, wait=True)
    gate.set()

    cron = fire(server, client, thread)

    assert cron.last_error == ""
    eventually(lambda: status_of(client, thread.id, str(cron.last_run_id)), "success")

"""What hooks into a run's ending cannot keep the run from ending."""

from dataclasses import replace

import pytest
from django.db import OperationalError

from agentseek.core.db import sql
from runs.lifecycle import hooks
from runs.models import Run
from runs.tracing.metrics import record_outcomes
from runs.webhooks.models import Delivery
from tests.runs.webhooks.receiver import Receiver
from tests.support.api import EMPTY
from tests.support.in_process import InProcess
from tests.support.services import eventually


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    config = {"http": {}, "webhooks": {"url": {"disable_loopback": False, "require_https": False}}}
    folder, variables = (
        tmp_path_factory.mktemp("main"),
        {"LEASE_SECONDS": 2, **services_for(database)},
    )
    with InProcess(folder, "main", config, **variables) as served:
        yield served.start()


@pytest.mark.parametrize(("is_cancelled", "status"), [(False, "success"), (True, "interrupted")])
def test_a_run_that_is_stored_with_a_bad_webhook_ends(server, client, thread, is_cancelled, status):
    run_id = client.runs.create(thread, "steps", input=EMPTY, after_seconds=3600)["run_id"]
    run = Run.objects.get(pk=run_id)
    run.kwargs = replace(run.spec, webhook="hooks/finished").as_kwargs()
    run.run_at = run.run_at if is_cancelled else run.created_at
    run.save(update_fields=["kwargs", "run_at"])

    if is_cancelled:
        client.runs.cancel(thread, run_id)

    eventually(lambda: client.runs.get(thread, run_id)["status"], status)
    assert client.threads.get(thread)["status"] == "idle"
    assert f"Run {run_id} has ended without record_webhooks" in server.logs()


def refused_statement(endings, now):
    sql.defer("default", "UPDATE no_such_table SET nothing = 1", [])


def bug(endings, now):
    record_outcomes(endings, now)
    raise KeyError("a bug")


@pytest.mark.parametrize("hook", [refused_statement, bug])
def test_a_hook_that_fails_costs_a_run_no_other_hook(server, client, thread, monkeypatch, hook):
    monkeypatch.setattr(hooks, "registered", (*hooks.registered, hook))

    with Receiver() as receiver:
        run = client.runs.create(thread, "steps", input=EMPTY, webhook=receiver.url)
        eventually(receiver.count, 1)

    assert client.runs.get(thread, run["run_id"])["status"] == "success"
    assert Delivery.objects.filter(thread_id=thread).count() == 1
    assert f"Run {run['run_id']} has ended without {hook.__name__}" in server.logs()


def test_a_passing_error_of_the_database_loses_no_webhook(client, thread, monkeypatch):
    errors, save = [OperationalError("The connection is lost.")] * 3, Delivery.save

    def save_after_an_outage(delivery, **keywords):
        if errors:
            raise errors.pop()
        save(delivery, **keywords)

    monkeypatch.setattr(Delivery, "save", save_after_an_outage)

    with Receiver() as receiver:
        client.runs.create(thread, "steps", input=EMPTY, webhook=receiver.url)
        eventually(receiver.count, 1)

    assert (errors, receiver.calls[0].body["status"]) == ([], "success")

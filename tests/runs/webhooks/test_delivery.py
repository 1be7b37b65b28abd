"""Webhooks from a running server. In a cluster the server and the worker both deliver."""

import json
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import transaction
from django.utils.timezone import now
from langgraph_sdk.errors import UnprocessableEntityError

from runs import retention
from runs.models import Run
from runs.webhooks import outbox
from runs.webhooks.models import Delivery
from tests.runs.webhooks.receiver import Receiver
from tests.support.in_process import InProcess
from tests.support.queries import queries
from tests.support.services import eventually
from threads.models import Thread

LOCAL = {"disable_loopback": False, "require_https": False}
CONFIG = {
    "http": {"app": "./hooks.py:app"},
    "webhooks": {
        "url": LOCAL | {"allowed_domains": ["127.0.0.1"]},
        "headers": {"X-Key": "Key ${{ env.LG_WEBHOOK_KEY }}"},
    },
}


@pytest.fixture(scope="module")
def site(tmp_path_factory, mode, services_for):
    variables = {"LG_WEBHOOK_KEY": "header-secret", "LEASE_SECONDS": 5, **services_for(mode)}
    deployment = InProcess(tmp_path_factory.mktemp("webhooks"), "scheduled", CONFIG, **variables)
    with deployment:
        yield deployment.start()


@pytest.fixture(scope="module")
def client(site):
    return site.client()


def start(client, webhook, stateless=False, **fields):
    thread = None if stateless else client.threads.create()["thread_id"]
    return client.runs.create(thread, "notes", webhook=webhook, **{"input": {"log": []}} | fields)


def deliveries(run):
    return Delivery.objects.filter(run_id=run["run_id"])


def delivery(run, *names):
    return deliveries(run).values_list(*names).first()


def test_the_receiver_gets_the_run_its_values_and_the_configured_headers(site, client, receiver):
    run = start(client, receiver.url, metadata={"a": 1})

    eventually(lambda: delivery(run, "status", "attempts"), ("delivered", 1))

    [call] = receiver.calls
    body, ended = call.body, client.runs.get(run["thread_id"], run["run_id"])
    assert {name: body[name] for name in ended} == ended | {"updated_at": body["updated_at"]}
    assert (body["status"], body["values"]["log"]) == ("success", ["noted"])
    assert body["run_started_at"] < body["run_ended_at"] < body["webhook_sent_at"]
    assert call.headers["X-Key"] == "Key header-secret"
    assert delivery(run, "payload", "secrets") == (None, None)


def test_a_failed_or_cancelled_run_is_reported_too(client, receiver):
    start(client, receiver.url, stateless=True, input={"fail": "boom"})
    waiting = start(client, receiver.url, after_seconds=3600)
    client.runs.cancel(waiting["thread_id"], waiting["run_id"])

    eventually(receiver.count, 2)

    assert {call.body["status"]: call.body["error"] for call in receiver.calls} == {
        "error": {"error": "ValueError", "message": "boom"},
        "interrupted": None,
    }


@pytest.mark.slow
def test_a_failing_receiver_is_called_again_and_no_credential_is_shown(site, client, receiver):
    receiver.statuses = [503]
    url = receiver.url.replace("//", "//ann:url-secret@") + "?token=in-query"

    run = start(client, url, context={"api_key": "graph-secret"})

    eventually(lambda: delivery(run, "status", "attempts"), ("delivered", 2))
    first, second = receiver.calls
    assert first.headers["Webhook-Id"] == second.headers["Webhook-Id"]
    assert first.body["webhook_sent_at"] < second.body["webhook_sent_at"]
    assert "answered 503. Trying again in 1 s." in site.logs()
    assert "-secret" not in site.logs() + json.dumps(second.body)
    assert "in-query" not in site.logs()


@pytest.mark.slow
def test_a_refused_call_is_given_up_until_someone_retries_it(site, client, receiver):
    receiver.statuses = [404]
    run = start(client, receiver.url)

    given_up = ("failed", "The receiver answered 404.", None)
    eventually(lambda: delivery(run, "status", "last_error", "next_attempt_at"), given_up)
    assert deliveries(run).retry() == 1

    eventually(lambda: delivery(run, "status", "attempts"), ("delivered", 2))
    assert deliveries(run).retry() == 0


@pytest.mark.slow
def test_the_twelfth_failure_is_the_last(site, client, receiver):
    receiver.statuses = [500] * 20
    run = start(client, receiver.url)

    def hurry():
        waiting = deliveries(run).filter(status="pending", attempts__lt=11)
        waiting.update(attempts=11, next_attempt_at=now())
        return delivery(run, "status", "attempts")

    eventually(hurry, ("failed", 12))


def test_a_slow_receiver_delays_no_other_and_each_call_is_made_once(site, client, receiver):
    with Receiver() as slow:
        slow.is_awake.clear()
        request = {"assistant_id": "notes", "input": {}, "webhook": slow.url}
        runs = site.http().post("/runs/batch", json=[request] * 20).json()
        eventually(Delivery.objects.filter(receiver=f"127.0.0.1:{slow.port}").count, 20)

        start(client, receiver.url)

        eventually(receiver.count, 1)
        assert slow.count() <= 8 * (len(site.processes) or 1)
        slow.is_awake.set()
        eventually(lambda: {delivery(run, "status") for run in runs}, {("delivered",)})
        assert sorted(x.body["run_id"] for x in slow.calls) == sorted(x["run_id"] for x in runs)


def test_one_receivers_backlog_hides_no_other_receivers_call(site):
    ids = dict.fromkeys(("run_id", "thread_id"), uuid4())
    with transaction.atomic():
        Delivery.objects.bulk_create(
            Delivery(**ids, receiver=name, next_attempt_at=now() - timedelta(days))
            for name, days in [("behind", 2)] * 150 + [("other", 1)]
        )
        claimed = [delivery.receiver for delivery in outbox.claim([])]
        transaction.set_rollback(True)

    assert (claimed.count("behind"), claimed.count("other")) == (8, 1)


def test_a_relative_url_reaches_the_custom_app(site, client):
    name = uuid4().hex

    run = start(client, f"/hook?name={name}")

    eventually(lambda: delivery(run, "status", "last_error"), ("delivered", ""))
    assert json.loads((site.folder / f"{name}.json").read_text())["run_id"] == run["run_id"]


def test_a_url_against_the_policy_creates_no_run(client):
    thread = client.threads.create()["thread_id"]

    with pytest.raises(UnprocessableEntityError, match="expected an http"):
        client.runs.create(thread, "notes", input={}, webhook="no url")

    assert client.runs.list(thread) == []


def test_purging_takes_old_deliveries_and_the_text_of_deleted_threads(site, client, receiver):
    receiver.statuses = [400] * 4
    kept, deleted, old = (start(client, receiver.url) for _ in range(3))
    stateless = start(client, receiver.url, stateless=True)
    runs = [kept, stateless, deleted, old]
    eventually(lambda: {delivery(run, "status") for run in runs}, {("failed",)})

    client.threads.delete(deleted["thread_id"])
    Run.objects.filter(pk=stateless["run_id"]).update(log_expires_at=now())
    Thread.objects.filter(pk=stateless["thread_id"]).update(discard_at=now())
    retention.discard_threads(100)
    deliveries(old).update(finished_at=now() - timedelta(days=8))
    outbox.purge(100)

    assert [bool(delivery(run, "status")) for run in runs] == [True, True, False, False]
    assert (queries(outbox.purge, 100), queries(outbox.claim, [])) == (1, 1)


@pytest.mark.processes
def test_a_call_outlives_a_stop_and_a_crash_and_holds_only_the_allowed_fields(tmp_path, receiver):
    webhooks = {"url": LOCAL, "allowed_fields": ["run_id", "status"]}
    receiver.is_awake.clear()
    with InProcess(tmp_path, "scheduled", {"webhooks": webhooks}) as site:
        site.serve()
        run = start(site.client(), receiver.url)
        eventually(receiver.count, 1)

        site.server.stop()
        assert Delivery.objects.due().count() == 1
        site.serve()
        eventually(receiver.count, 2)

        site.server.kill()
        receiver.is_awake.set()
        # As if the dead process's claim had run out.
        Delivery.objects.update(next_attempt_at=now())
        site.serve()
        eventually(lambda: Delivery.objects.get().status, "delivered")

    assert [x.body for x in receiver.calls] == [{"run_id": run["run_id"], "status": "success"}] * 3


def test_with_webhooks_disabled_the_run_runs_and_nothing_is_sent(serve, receiver):
    client = serve("scheduled", {"http": {"disable_webhooks": True}}).client()

    values = client.runs.wait(None, "notes", input={}, webhook=receiver.url)

    assert values["log"] == ["noted"]
    assert (Delivery.objects.count(), receiver.count()) == (0, 0)


def test_a_header_whose_variable_is_not_set_stops_the_start(deploy):
    server = deploy("scheduled", CONFIG).serve(wait=False)

    assert server.popen.wait(120) == 1
    assert "webhooks.headers.X-Key: the variable LG_WEBHOOK_KEY is not set" in server.log()
    assert "Traceback" not in server.log()


def test_headers_without_allowed_domains_stop_the_start(deploy):
    server = deploy("scheduled", {"webhooks": {"headers": {"X-Key": "hunter2"}}}).serve(wait=False)

    assert server.popen.wait(120) == 1
    assert "webhooks.url.allowed_domains: list the hosts" in server.log()
    assert "Traceback" not in server.log()


def test_a_call_that_was_queued_before_the_list_gets_no_headers(tmp_path, receiver):
    with InProcess(tmp_path, "scheduled", {"webhooks": {"url": LOCAL}}) as before:
        run = start(before.start().client(), receiver.url, after_seconds=3600)
    rules = {"url": LOCAL | {"allowed_domains": ["hooks.test"]}, "headers": {"X-Key": "hunter2"}}

    with InProcess(tmp_path, None, {"webhooks": rules}) as after:
        after.start().client().runs.cancel(run["thread_id"], run["run_id"])

        eventually(lambda: delivery(run, "status"), ("failed",))
        assert "allowed_domains" in deliveries(run).get().last_error
    assert receiver.count() == 0

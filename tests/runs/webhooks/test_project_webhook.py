"""`agentseek.webhook`: one signed webhook for all runs. It calls only the tests' own receivers."""

import asyncio
import json
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from django.db import transaction
from django.db.models import F, Subquery
from django.utils.timezone import now
from langgraph_sdk.errors import UnprocessableEntityError
from standardwebhooks import Webhook, WebhookVerificationError

from agentseek import erase_user
from agentseek.core.auth.access import SERVER
from agentseek.core.config.file import parse_config
from agentseek.core.db.sealed_fields import Sealed
from agentseek.core.errors import ConfigError
from runs.ending import Ending
from runs.models import Run
from runs.webhooks import outbox, project_webhook
from runs.webhooks.models import Delivery
from runs.webhooks.sender import Transport
from tests.runs.webhooks.receiver import Receiver
from tests.runs.webhooks.support import (
    GRAPHS,
    LOCAL,
    OLD_SECRET,
    SECRET,
    calls_for,
    questions_in,
    told,
    until_running,
)
from tests.support.in_process import InProcess
from tests.support.queries import queries
from tests.support.services import eventually
from threads.summary import Summary

SIGNED = {"AGENTSEEK_WEBHOOK_SECRET": SECRET}


def naming(url, **keys):
    return {"agentseek": {"webhook": {"url": url, **keys}}}


def verified(call, secret=SECRET):
    return Webhook(secret).verify(call.raw, dict(call.headers))


@pytest.fixture(scope="module")
def project_receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory, project_receiver):
    rules = {"url": LOCAL | {"allowed_domains": ["127.0.0.1"]}, "headers": {"X-Key": "for clients"}}
    config = naming("${{ env.LG_WEBHOOK_URL }}?token=in-query") | {"webhooks": rules}
    variables = services_for(database) | {
        "AGENTSEEK_WEBHOOK_SECRET": f"{SECRET}, {OLD_SECRET}",
        "LG_WEBHOOK_URL": project_receiver.url,
    }
    with InProcess(tmp_path_factory.mktemp("told"), None, config, None, GRAPHS, **variables) as x:
        yield x.start()


@pytest.fixture
def hook(server, project_receiver):
    yield project_receiver
    project_receiver.is_awake.set()
    eventually(Delivery.objects.filter(status="pending").count, 0)


def test_every_ending_is_of_one_kind_and_a_rollback_is_none(client, thread, hook):
    def kind_of(run):
        body = told(hook, run)
        assert body["timestamp"] == body["run_ended_at"]
        return body["type"], body["status"]

    def start(**fields):
        return client.runs.create(thread, "acts", **fields)

    assert kind_of(paused := start(input={"asks": True})) == ("run.paused", "success")
    assert questions_in(told(hook, paused)) == ["Refund $40?"]
    assert kind_of(start(command={"resume": "yes"})) == ("run.ended", "success")
    assert kind_of(start(input={}, interrupt_before=["act"])) == ("run.paused", "success")
    assert kind_of(start(input={"fails": True})) == ("run.failed", "error")
    client.runs.cancel(thread, (stopped := until_running(start(input={"sleeps": 3600})))["run_id"])
    assert kind_of(stopped) == ("run.ended", "interrupted")
    withdrawn = start(input={}, after_seconds=3600)
    client.runs.cancel(thread, withdrawn["run_id"], action="rollback")
    assert Delivery.objects.filter(thread_id=thread).count() == 5


def test_a_timeout_has_failed_and_a_changed_question_has_paused():
    assert Ending(Run(), "timeout").kind == "failed"
    assert Ending(Run(), "error", Summary(status="interrupted")).kind == "paused"
    assert Ending(Run(), "interrupted", Summary(status="interrupted")).kind == "ended"


def test_each_attempt_is_signed_anew_with_every_secret(server, client, hook):
    hook.statuses = [503]
    run = client.runs.create(None, "acts", input={"note": "ünï"})

    eventually(lambda: len(calls_for(hook, run)), 2)

    first, second = calls = calls_for(hook, run)
    for secret in (SECRET, OLD_SECRET):
        assert [verified(call, secret)["run_id"] for call in calls] == [run["run_id"]] * 2
    with pytest.raises(WebhookVerificationError):
        verified(first, "whsec_" + "A" * 44)
    assert first.headers.get_all("webhook-id") == [second.headers["webhook-id"]]
    assert int(first.headers["webhook-timestamp"]) < int(second.headers["webhook-timestamp"])
    assert (first.path, first.headers["X-Key"]) == ("/hook?token=in-query", None)
    assert "answered 503" in server.logs()
    shown = server.logs() + repr(list(Delivery.objects.values())) + str(first.headers)
    assert [x for x in (SECRET[6:], OLD_SECRET[6:], "in-query") if x in shown] == []


def test_a_runs_own_webhook_is_never_signed_even_at_the_projects_url(client, hook):
    url = hook.url.replace("//", "//ann:url-secret@") + "?token=in-query"
    run = client.runs.create(None, "acts", input={}, webhook=url)

    eventually(lambda: len(calls_for(hook, run)), 2)

    own, projects = sorted(calls_for(hook, run), key=lambda call: "type" in call.body)
    assert (own.headers["webhook-signature"], own.headers["X-Key"]) == (None, "for clients")
    assert own.headers["webhook-id"] != projects.headers["webhook-id"]
    assert verified(projects).keys() - own.body.keys() == {"type", "timestamp"}
    assert b"url-secret" not in projects.raw


def test_a_silent_receiver_holds_up_no_runs_own_webhook(server, client, hook, receiver):
    hook.is_awake.clear()
    before = hook.count()
    runs = server.http().post("/runs/batch", json=[{"assistant_id": "acts", "input": {}}] * 20)
    eventually(hook.count, before + 16)

    own = client.runs.create(None, "acts", input={}, webhook=receiver.url)

    assert told(receiver, own)["status"] == "success"
    assert hook.count() == before + 16
    hook.is_awake.set()
    assert {told(hook, run)["type"] for run in [*runs.json(), own]} == {"run.ended"}


def test_a_call_that_has_waited_a_day_is_given_up_unless_it_is_among_the_first(hook, monkeypatch):
    monkeypatch.setattr(project_webhook, "_SPARED", 2)
    ids = dict.fromkeys(("run_id", "thread_id"), uuid4())
    rows = Delivery.objects.filter(**ids).order_by("receiver")
    with transaction.atomic():
        Delivery.objects.bulk_create(
            Delivery(**ids, receiver=name, ending=kind, next_attempt_at=now() - timedelta(days))
            for name, kind, days in [
                *[("a", "ended", 5), ("b", "ended", 4), ("c", "ended", 3), ("d", "ended", 0.9)],
                ("own", None, 2),
            ]
        )
        assert project_webhook.give_up_backlog(100) == 1
        assert [x.receiver for x in rows.filter(status="failed")] == ["c"]
        assert [x.receiver for x in outbox.claim([])] == ["own"]
        rows.filter(status="failed").retry()
        assert sorted(x.receiver for x in project_webhook.claim([])) == ["a", "b", "c", "d"]
        transaction.set_rollback(True)


def test_a_failed_call_goes_with_its_thread(client, thread, hook):
    hook.statuses = [400] * 2
    runs = [client.runs.create(x, "acts", input={}) for x in (thread, None)]
    calls = Delivery.objects.filter(run_id__in=[run["run_id"] for run in runs])
    eventually(calls.filter(status="failed").count, 2)

    client.threads.delete(thread)

    assert [str(call.run_id) for call in calls] == [runs[1]["run_id"]]


def test_only_the_operator_is_trusted_and_gets_only_what_was_asked_for(serve, receiver):
    config = naming(receiver.url, endings=["failed"]) | {"webhooks": {"allowed_fields": ["run_id"]}}
    client = serve(None, config, graphs=GRAPHS, **SIGNED).client()

    with pytest.raises(UnprocessableEntityError, match="loopback"):
        client.runs.create(None, "acts", input={}, webhook=receiver.url)
    client.runs.wait(None, "acts", input={"asks": True})
    client.runs.wait(None, "acts", input={})
    failed = client.runs.create(None, "acts", input={"fails": True})

    assert told(receiver, failed).keys() == {"type", "timestamp", "run_id"}
    assert Delivery.objects.count() == 1


def test_a_path_reaches_the_custom_app_though_clients_webhooks_are_off(serve):
    config = naming("/hook?name=told") | {
        "http": {"app": "./hooks.py:app", "disable_webhooks": True}
    }
    server = serve("scheduled", config, **SIGNED)

    server.client().runs.wait(None, "notes", input={})

    eventually(lambda: [x.status for x in Delivery.objects.all()], ["delivered"])
    assert json.loads((server.folder / "told.json").read_text())["type"] == "run.ended"


def test_a_stateless_runs_call_is_erased_with_its_user(serve, receiver):
    receiver.statuses = [400]
    config = naming(receiver.url) | {"auth": {"path": "./owners.py:auth"}}
    client = serve("scheduled", config, **SIGNED).client(authorization="Bearer token-of-ada")
    client.runs.wait(None, "notes", input={})
    eventually(lambda: [(x.status, x.user_id) for x in Delivery.objects.all()], [("failed", "ada")])

    erase_user("ada")

    assert Delivery.objects.count() == 0


def test_a_run_that_cannot_be_decrypted_is_told_without_its_data(serve, receiver):
    key = {"LANGGRAPH_AES_KEY": "k" * 32}
    client = serve(None, naming(receiver.url), graphs=GRAPHS, **SIGNED, **key).client()
    thread = client.threads.create()["thread_id"]
    receiver.statuses = [400]
    paused = client.runs.create(thread, "acts", input={"asks": True})
    assert questions_in(told(receiver, paused)) == ["Refund $40?"]
    assert isinstance(Delivery.objects.values_list("payload", flat=True).get(), Sealed)
    run = client.runs.create(None, "acts", input={}, after_seconds=3600)

    another = Subquery(Run.objects.exclude(pk=run["run_id"]).values("kwargs"))
    Run.objects.filter(pk=run["run_id"]).update(kwargs=another, run_at=F("created_at"))

    body = told(receiver, run)
    assert (body["type"], body["error"]["error"]) == ("run.failed", "CannotOpen")
    assert body.keys().isdisjoint({"kwargs", "metadata", "values", "interrupts"})


def test_without_the_key_an_ending_makes_no_query(serve):
    serve(graphs=GRAPHS)
    endings = [Ending(Run(), "interrupted")]

    assert queries(project_webhook.record_project_webhook, endings, now()) == 0


async def test_calls_to_a_name_that_hangs_share_one_lookup(receiver):
    lookups, may_answer = [], asyncio.Event()

    async def resolve(host, port):
        lookups.append(host)
        await may_answer.wait()
        return ["127.0.0.1"]

    transport, url = Transport(None, resolve), httpx.URL(f"http://hooks.test:{receiver.port}")
    calls = [asyncio.create_task(transport.post(url, b"{}", {}, SERVER)) for _ in range(4)]
    await asyncio.sleep(0)
    calls.pop(0).cancel()
    may_answer.set()

    assert (await asyncio.gather(*calls), lookups) == ([200] * 3, ["hooks.test"])


URL = "https://hooks.test/hunter2"


@pytest.mark.parametrize(
    ("keys", "secret", "cause"),
    [
        (
            {"agentseek": {"webhook": URL}},
            SECRET,
            'agentseek.webhook: expected an object with a "u',
        ),
        ({"agentseek": {"webhook": {}}}, SECRET, "agentseek.webhook.url: Field required"),
        (naming(URL, endings=[]), SECRET, "agentseek.webhook.endings: .* at least 1"),
        (naming(URL, endings=["error"]), SECRET, "'paused', 'failed' or 'ended'"),
        (naming(URL, on=["paused"]), SECRET, "agentseek.webhook.on: Extra"),
        (naming(URL, secret="hunter2"), SECRET, "Set AGENTSEEK_WEBHOOK_SECRET in the environment"),
        ({"env": {"AGENTSEEK_WEBHOOK_SECRET": "hunter2"}}, "", "env: keep the secret out"),
        (naming("hooks.test/hunter2"), SECRET, "agentseek.webhook.url: expected an http"),
        (naming("/hunter2"), SECRET, "agentseek.webhook.url: a path needs an `http.app`"),
        (naming("${{ env.LG_WEBHOOK_UNSET }}"), SECRET, "LG_WEBHOOK_UNSET is not set"),
        (naming(URL), " ", "AGENTSEEK_WEBHOOK_SECRET is not set"),
        (naming(URL), "hunter2A" * 4, "secret 1 must be whsec_ and then 24 to 64 bytes"),
        (naming(URL), "whsec_hunter2A", "secret 1 must be"),
        (naming(URL), "whsec_" + "hunter2A" * 11, "secret 1 must be"),
        (naming(URL), f"{SECRET} whsec_" + "hunter2é" * 4, "secret 2 must be"),
    ],
)
def test_bad_config_is_refused_with_its_cause_and_no_secret(monkeypatch, keys, secret, cause):
    monkeypatch.setenv("AGENTSEEK_WEBHOOK_SECRET", secret)

    with pytest.raises(ConfigError, match=cause) as raised:
        config = parse_config({"graphs": {"g": "./g.py:g"}} | keys, Path("langgraph.json"))
        project_webhook.Endpoint(config, config.agentseek.webhook.url, None)
    assert "hunter2" not in str(raised.value)


def test_a_cluster_tells_of_a_workers_and_of_a_servers_endings(deploy, services_for, receiver):
    server = deploy("scheduled", naming(receiver.url), **SIGNED, **services_for("cluster"))
    client = server.start().client()
    client.runs.wait(None, "notes", input={})
    waiting = client.runs.create(None, "notes", input={}, after_seconds=3600)
    client.runs.cancel(waiting["thread_id"], waiting["run_id"])

    eventually(receiver.count, 2)

    heard = {verified(call)["status"]: call.body["cancel_reason"] for call in receiver.calls}
    assert heard == {"success": None, "interrupted": "requested"}


def test_a_missing_secret_stops_the_start(deploy, receiver):
    server = deploy("scheduled", naming(receiver.url)).serve(wait=False)

    assert server.popen.wait(120) == 1
    assert "AGENTSEEK_WEBHOOK_SECRET is not set" in server.log()
    assert "Traceback" not in server.log()

"""Handlers that raise on the empty context, or encrypt only the names that they know."""

import json
from uuid import uuid4

import pytest
from django.core.management import CommandError

from agentseek.core.db.sealed_fields import own_customer
from agentseek.core.encryption.models import KeyRecord
from agentseek.core.errors import ConfigError
from runs.crons.models import Cron
from runs.models import Run
from tests.console.support import RUNS, THREADS, question_on
from tests.encryption.support import (
    MARKER,
    OLD_KEY,
    admin_browser,
    chat,
    clinic,
    columns_with_marker,
    files_with_marker,
    last_reply,
    rekey,
    use_every_feature,
)
from tests.gateways.support import says
from tests.support.services import eventually
from threads.models import Thread

A, B = ({"X-Encryption-Context": json.dumps({"tenant_id": name})} for name in "ab")


def handlers(name="everything", **more):
    return {"encryption": {"path": f"./tenants.py:{name}"}, **more}


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
@pytest.mark.slow
def test_every_feature_works_with_only_the_customers_keys(tmp_path, database, receiver):
    described = {"clinic": {"path": "./clinic.py:graph", "description": "A clinic"}}
    config = handlers("by_user", auth={"path": "./tenants.py:auth"}, graphs=described)
    with clinic(tmp_path, database, config) as server:
        use_every_feature(server, receiver, authorization="a")

        assert columns_with_marker() == set()
        assert files_with_marker(tmp_path) == []
        assert "Sealed 0 rows" in rekey()
        assert "encryption handler encrypt.blob raised" not in server.logs()


def test_a_customers_thread_needs_no_context_again(tmp_path, database):
    metadata = {"patient": MARKER, "ward": 7}
    with clinic(tmp_path, database, handlers()) as server:
        thread = server.client(**A).threads.create(metadata=metadata)["thread_id"]
        chat(server.client(**A), f"ask {MARKER}", thread)

    with clinic(tmp_path, database, handlers()) as server:
        client, http = server.client(), server.http()
        assert http.post("/threads/count", json={"metadata": {"patient": "x"}}).status_code == 422
        assert client.threads.search(metadata={"ward": 7})[0]["metadata"]["patient"] == MARKER
        copy = http.post(f"/threads/{thread}/copy").json()["thread_id"]
        client.threads.update(thread, metadata={"note": MARKER})
        assert client.runs.wait(copy, "clinic", command={"resume": MARKER})["answer"] == MARKER
        inbox = (browser := admin_browser()).get("/admin/agentseek/approvals/")
        answer = question_on(inbox) | {"answer": MARKER, "format": "text"}
        browser.post(f"/admin/{THREADS}{thread}/do/answer/", answer)
        eventually(lambda: client.threads.get(thread)["values"].get("answer"), MARKER)
        pruned = http.post("/threads/prune", json={"thread_ids": [copy], "strategy": "keep_latest"})
        assert pruned.is_success
        client.threads.update_state(thread, {"answer": f"{MARKER}!"})
        later = client.runs.create(thread, "clinic", input=says(MARKER), after_seconds=3600)
        client.runs.cancel(thread, later["run_id"], wait=True)

        assert client.runs.get(thread, later["run_id"])["status"] == "interrupted"
        assert columns_with_marker() == set()


def test_a_stateless_runs_retry_is_the_same_customers(tmp_path, database):
    with clinic(tmp_path, database, handlers(), LANGGRAPH_AES_KEY=OLD_KEY) as server:
        server.client(**A).runs.wait(None, "clinic", input=says("fail now"), raise_error=False)
        failed = Run.objects.get()
        eventually(lambda: Thread.objects.get().discard_at is not None)

        admin_browser().post(f"/admin/{RUNS}{failed.pk}/do/retry/")

        retry = Run.objects.exclude(pk=failed.pk).get()
        assert own_customer(failed) is not None
        assert own_customer(retry) == own_customer(retry.thread) == own_customer(failed)


def test_what_has_no_context_is_refused_and_not_stored(tmp_path, database):
    with clinic(tmp_path, database, handlers()) as server:
        http, run = server.http(), {"assistant_id": "clinic", "input": says(MARKER)}
        [default] = server.client().assistants.search()
        refused = [
            http.post("/threads", json={}),
            http.post("/threads", json={"metadata": {"patient": MARKER}}),
            http.post("/runs/wait", json=run),
            http.post("/runs/crons", json=run | {"schedule": "0 0 1 1 *"}),
            http.put("/store/items", json={"namespace": ["a"], "key": "b", "value": {"c": MARKER}}),
            http.patch(
                f"/assistants/{default['assistant_id']}", json={"context": {"a": MARKER}}, headers=A
            ),
        ]
        said = {"mode": "message", "message": MARKER}
        played = admin_browser().post(f"/admin/agentseek/playground/{uuid4()}/do/send/", said)

        assert [(x.status_code, "encryption context" in x.text) for x in refused] == [
            (422, True)
        ] * 6
        assert "encryption context" in played.text
        assert columns_with_marker() == set()

    declared = json.dumps({"clinic": {"configurable": {"greeting": MARKER}}})
    with (
        pytest.raises(ConfigError, match=r"LANGGRAPH_CONFIG cannot be .* Set LANGGRAPH_AES_KEY"),
        clinic(tmp_path, database, handlers(), LANGGRAPH_CONFIG=declared),
    ):
        pass


@pytest.mark.slow
def test_the_key_of_the_settings_seals_what_has_no_context(tmp_path, database):
    with clinic(tmp_path, database) as server:
        earlier = chat(server.client(), MARKER)
    with (
        clinic(tmp_path, database, handlers(), serves=False),
        pytest.raises(CommandError, match=r"1 row of threads stayed .* Set LANGGRAPH_AES_KEY"),
    ):
        rekey()

    with clinic(tmp_path, database, handlers(), LANGGRAPH_AES_KEY=OLD_KEY) as server:
        chat(server.client(), MARKER)
        chat(server.client(**A), MARKER, earlier)

        assert "(LANGGRAPH_AES_KEY): still needed" in rekey()
        assert columns_with_marker() == set()

    with (
        pytest.raises(ConfigError, match="LANGGRAPH_AES_KEY is not set"),
        clinic(tmp_path, database, handlers()),
    ):
        pass


@pytest.mark.slow
def test_a_run_and_a_cron_that_have_no_key_still_record_why(tmp_path, database):
    def put_off(client):
        client.crons.create("clinic", schedule="0 0 1 1 *", input=says("hello"))
        client.runs.create(chat(client, "hello"), "clinic", input=says("x"), after_seconds=3600)

    with clinic(tmp_path, database) as server:
        put_off(server.client())
    with clinic(tmp_path, database, handlers()) as server:
        put_off(server.client(**B))
        KeyRecord.objects.update(wrapped=b"revoked")

    with clinic(tmp_path, database, handlers()):
        Run.objects.filter(status="pending").update(run_at="2020-01-01T00:00Z")
        Cron.objects.update(next_run_date="2020-01-01T00:00Z")

        eventually(Run.objects.filter(status="error").count, 2)
        eventually(Cron.objects.exclude(last_error="").count, 2)
        errors = {run.error["error"] for run in Run.objects.filter(status="error")}
        assert errors == {"ContextNeeded", "HandlerFailed"}
        earlier, revoked = (cron.last_error for cron in Cron.objects.order_by("created_at"))
        assert ("no encryption context" in earlier, "not available" in revoked) == (True, True)


@pytest.mark.parametrize("name", ["by_name", "by_field", "by_prefix", "by_own_name"])
def test_a_json_handler_guards_the_data_key_under_a_name_that_it_knows(tmp_path, database, name):
    variables = {"LANGGRAPH_AES_JSON_KEYS": "diagnosis"} if name == "by_own_name" else {}
    with clinic(tmp_path, database, handlers(name), **variables) as server:
        thread = chat(server.client(**A), MARKER)

    with clinic(tmp_path, database, handlers(name), **variables) as server:
        assert last_reply(server.client().threads.get(thread)["values"]) == f"You said {MARKER}"
        assert b"encrypted:" in bytes(KeyRecord.objects.get().wrapped)
        assert columns_with_marker() == set()


def test_a_json_handler_that_knows_no_usual_name_is_told_how_to_give_one(tmp_path, database):
    with clinic(tmp_path, database, handlers("by_own_name")) as server:
        refused = server.http(**A).post("/threads")

        assert (refused.status_code, "LANGGRAPH_AES_JSON_KEYS" in refused.text) == (503, True)


def test_a_json_handler_is_asked_about_inner_keys_too(tmp_path, database):
    metadata = {"people": [{"ssn": MARKER, "ward": 7}]}
    with clinic(tmp_path, database, handlers("by_name")) as server:
        server.client(**A).threads.create(metadata=metadata)

        [found] = server.client(**A).threads.search(metadata={"people": [{"ward": 7}]})
        assert found["metadata"] == metadata
        assert columns_with_marker() == set()

"""Keys that change or are wrong, values that are damaged, and searches that cannot be answered."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from django.core.management import CommandError
from django.db import connections
from django.db.models import Subquery

from agentseek.core.errors import ConfigError
from agentseek.process import rekeying
from checkpoints.models import Checkpoint
from runs.models import Run
from tests.console.support import THREADS
from tests.encryption.support import (
    NEW_KEY,
    OLD_KEY,
    WITH_KEY,
    admin_browser,
    chat,
    clinic,
    last_reply,
    rekey,
)
from tests.gateways.support import says
from tests.support.services import eventually
from threads.models import Thread

ROTATED = {"LANGGRAPH_AES_KEY": NEW_KEY, "LANGGRAPH_AES_FALLBACK_KEYS": OLD_KEY}


def refusal(tmp_path, database, **variables):
    with pytest.raises(ConfigError) as refused, clinic(tmp_path, database, **variables):
        pass
    return str(refused.value)


@pytest.mark.slow
def test_a_key_is_needed_until_rekey_has_moved_everything_off_it(tmp_path, database, monkeypatch):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        thread = server.client().threads.create(metadata={"patient": "Ada"})["thread_id"]
        chat(server.client(), "hello", thread)

    assert "LANGGRAPH_AES_KEY is not set" in refusal(tmp_path, database)
    with clinic(tmp_path, database, **ROTATED) as server:
        by_patient = {"metadata": {"patient": "Ada"}}
        assert server.http().post("/threads/search", json=by_patient).status_code == 422
        chat(server.client(), "again", thread)
        # As if it were killed half way.
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(rekeying.SaverTable, "changes", lambda *_: sys.exit())
            rekey()
    assert "LANGGRAPH_AES_KEY is wrong" in refusal(tmp_path, database, LANGGRAPH_AES_KEY=NEW_KEY)

    with clinic(tmp_path, database, serves=False, **ROTATED):
        printed = rekey()
    assert "(number 1 of LANGGRAPH_AES_FALLBACK_KEYS): no longer needed, 0 values" in printed
    assert "(LANGGRAPH_AES_KEY): still needed" in printed
    with clinic(tmp_path, database, LANGGRAPH_AES_KEY=NEW_KEY) as server:
        assert len(server.client().threads.get_state(thread)["values"]["messages"]) == 4
        # The setting no longer names that key of the metadata.
        assert server.client().threads.count(**by_patient) == 1


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_rekey_waits_for_a_row_that_a_server_holds(tmp_path, database):
    def is_waiting():
        return watcher.execute("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").fetchone()[
            0
        ]

    def rekey_and_disconnect():
        with closing(connections["default"]):
            return rekey()

    with clinic(tmp_path, database, **WITH_KEY) as server:
        chat(server.client(), "hello")
    with clinic(tmp_path, database, serves=False, **ROTATED), ThreadPoolExecutor() as pool:
        with psycopg.connect(database) as watcher:
            watcher.execute(f"SELECT FROM {Thread._meta.db_table} FOR NO KEY UPDATE")
            rekeying_now = pool.submit(rekey_and_disconnect)
            eventually(is_waiting)

        assert "no longer needed" in rekeying_now.result()


@pytest.mark.slow
def test_a_lost_key_can_be_abandoned(tmp_path, database):
    declared = '{"clinic": {"configurable": {"a": 1}}}'
    with clinic(tmp_path, database, LANGGRAPH_CONFIG=declared, **WITH_KEY) as server:
        lost = chat(server.client(), "hello")
    [name] = re.findall(r"key (\w{8}),", refusal(tmp_path, database, LANGGRAPH_AES_KEY=NEW_KEY))
    with clinic(tmp_path, database, serves=False, LANGGRAPH_AES_KEY=NEW_KEY):
        rekey("--abandon", name)

    with clinic(tmp_path, database, LANGGRAPH_AES_KEY=NEW_KEY) as server:
        chat(server.client(), "afresh")
        assert name in server.http().get(f"/threads/{lost}/state").json()["detail"]
        with pytest.raises(CommandError, match="1 row of threads cannot be opened"):
            rekey()
        server.client().threads.delete(lost)


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"LANGGRAPH_AES_KEY": "too short"}, "16, 24 or 32 bytes, and this one has 9"),
        ({"LANGGRAPH_AES_FALLBACK_KEYS": f"{OLD_KEY},too short"}, "FALLBACK_KEYS: a key must"),
        ({"LANGGRAPH_AES_JSON_KEYS": "patient"}, "needs LANGGRAPH_AES_KEY"),
        (WITH_KEY | {"LANGGRAPH_AES_JSON_KEYS": "graph_id"}, "must be able to search graph_id"),
    ],
)
def test_a_bad_setting_stops_the_start_and_shows_no_key(tmp_path, database, variables, said):
    message = refusal(tmp_path, database, **variables)

    assert said in message
    assert "too short" not in message


@pytest.mark.slow
def test_a_value_moved_to_another_thread_is_an_error_there_and_stays(tmp_path, database):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        client, http = server.client(), server.http()
        victim, thief = chat(client, "a secret"), chat(client, "hello")
        stolen = Checkpoint.objects.filter(thread_id=victim).latest("checkpoint_id").inline
        Checkpoint.objects.filter(thread_id=thief).update(inline=stolen)
        summary = Thread.objects.filter(pk=victim).values("packed_values", "preview").get()
        Thread.objects.filter(pk=thief).update(**summary)
        before = list(Checkpoint.objects.values())

        answers = [
            http.get(f"/threads/{thief}"),
            http.get(f"/threads/{thief}/state"),
            http.post(f"/threads/{thief}/history", json={}),
            http.post(f"/threads/{thief}/state", json={"values": {"answer": "x"}}),
            http.post(f"/threads/{thief}/copy"),
        ]
        ran = client.runs.wait(thief, "clinic", input=says("more"), raise_error=False)
        listed = {x["thread_id"]: x for x in client.threads.search()}

        assert [(x.status_code, "cannot be decrypted" in x.text) for x in answers] == [
            (500, True)
        ] * 5
        assert ran["__error__"]["error"] == "CannotOpen"
        assert list(Checkpoint.objects.values()) == before
        assert (listed[thief]["status"], "values" in listed[thief]) == ("error", False)
        assert last_reply(listed[victim]["values"]) == "You said a secret"
        browser = admin_browser()
        for path in ("", f"{thief}/change/"):
            assert "cannot be decrypted" in browser.get(f"/admin/{THREADS}{path}").text


@pytest.mark.slow
def test_a_run_whose_input_cannot_be_opened_fails_and_frees_its_thread(tmp_path, database):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        client = server.client()
        thread = chat(client, "hello")
        run = client.runs.create(thread, "clinic", input=says("x"), after_seconds=3600)["run_id"]
        another = Subquery(Run.objects.exclude(pk=run).values("kwargs"))
        Run.objects.filter(pk=run).update(kwargs=another, run_at=Run.objects.get(pk=run).created_at)

        assert client.runs.join(thread, run)["__error__"]["error"] == "CannotOpen"
        assert len(client.threads.get(chat(client, "again", thread))["values"]["messages"]) == 4


@pytest.mark.slow
def test_a_search_of_what_is_sealed_is_refused_and_any_other_works(tmp_path, database):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        client, http = server.client(), server.http()
        metadata = {"patient": "Ada", "ward": 7, "__sealed__": "sealed:mine"}
        thread = chat(client, "hello", client.threads.create(metadata=metadata)["thread_id"])
        by_patient = {"metadata": {"patient": "Ada"}}

        refused = [
            http.post("/threads/search", json={"values": {"answer": ""}}),
            http.post("/threads/count", json=by_patient),
            http.post("/assistants/search", json=by_patient),
            http.post("/runs/search", json=by_patient),
            http.post("/runs/crons/search", json=by_patient),
            http.post(f"/threads/{thread}/history", json={"metadata": {"ward": 7}}),
            http.post("/store/items/search", json={"namespace_prefix": [], "filter": {"a": 1}}),
        ]

        assert [(x.status_code, "encryption" in x.text) for x in refused] == [(422, True)] * 7
        [found] = client.threads.search(metadata={"ward": 7})
        assert found["metadata"].items() >= metadata.items()
        assert len(client.threads.get_history(thread, metadata={"source": "input"})) == 1
        assert "encryption seals it" in admin_browser().get(f"/admin/{THREADS}?q=patient=Ada").text

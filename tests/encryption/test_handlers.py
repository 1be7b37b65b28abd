"""The project's own handlers, which guard a data key for each customer."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import pytest
from asgiref.sync import async_to_sync

from agentseek.core.compat.sdk import ENCRYPTION
from agentseek.core.db.bridge import bridge
from agentseek.core.encryption import data_keys
from agentseek.core.encryption.models import KeyRecord
from agentseek.core.errors import ConfigError
from agentseek.core.labels import UNKNOWN_MAKER
from runs import makers
from runs.crons.firing import fire_now
from runs.crons.models import Cron
from runs.models import Run
from tests.encryption.support import (
    MARKER,
    WITH_HANDLERS,
    chat,
    clinic,
    columns_with_marker,
    last_reply,
    rekey,
)
from tests.gateways.support import says
from tests.support.features import needs
from tests.support.services import eventually


def of(tenant):
    return {"X-Encryption-Context": b64encode(json.dumps({"tenant": tenant}).encode()).decode()}


def calls(server):
    return [json.loads(line) for line in (server.folder / "calls").read_text().splitlines()]


@pytest.mark.slow
def test_a_thread_is_lost_with_its_customers_key_and_no_other_is(tmp_path, database, monkeypatch):
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        # The first context that a thread meets is the one that it keeps.
        acme = server.client().threads.create()["thread_id"]
        chat(server.client(**of("ACME")), "hello", acme)
        chat(server.client(**of("zenith")), "again", acme)
        zenith = chat(server.client(**of("zenith")), "hello")
        # Everybody runs a graph's own assistant, so that is no customer's.
        [default] = server.client().assistants.search()
        server.client(**of("acme")).assistants.update(default["assistant_id"], context={"a": 1})
        # One call to encrypt its key, one to try the result, and one to open what was stored.
        assert calls(server).count(["data_key", "key", "acme"]) == 3

    monkeypatch.setattr(data_keys, "FAILED_SECONDS", 0.5)
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        http, client = server.http(), server.client()
        (server.folder / "revoked-acme").touch()

        refused = [
            http.get(f"/threads/{acme}/state"),
            http.post(f"/threads/{acme}/runs", json={"assistant_id": "clinic"}),
            http.post("/threads", json={}, headers=of("acme")),
        ]

        assert [(x.status_code, "PermissionError" in x.text) for x in refused] == [(503, True)] * 3
        assert "emca" not in refused[0].text + server.logs()
        assert last_reply(client.threads.get(chat(client, "more", zenith))["values"]).endswith(
            "more"
        )
        (server.folder / "revoked-acme").unlink()
        eventually(lambda: http.get(f"/threads/{acme}/state").status_code, 200)


@pytest.mark.slow
def test_a_slow_or_failing_handler_holds_up_or_fails_only_its_own_run(tmp_path, database):
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        runs = {}
        for tenant in ("slow", "gone"):
            client = server.client(**of(tenant))
            thread = chat(client, "hello")
            run = client.runs.create(thread, "clinic", input=says(tenant), after_seconds=3600)
            runs[tenant] = thread, run["run_id"]

    with clinic(tmp_path, database, WITH_HANDLERS) as server, ThreadPoolExecutor(10) as pool:
        client = server.client()
        (server.folder / "slow-slow").touch()
        (server.folder / "revoked-gone").touch()
        Run.objects.filter(status="pending").update(run_at="2020-01-01T00:00Z")
        eventually((server.folder / "waiting").exists)
        # More of them than there are database threads.
        reads = [pool.submit(client.threads.get_state, runs["slow"][0]) for _ in range(8)]

        chat(server.client(**of("quick")), "hello")
        failed = Run.objects.filter(pk=runs["gone"][1], status="error")
        eventually(failed.exists)
        assert failed.get().error["error"] == "HandlerFailed"
        assert Run.objects.get(pk=runs["slow"][1]).status == "running"
        assert not any(read.done() for read in reads)

        (server.folder / "slow-slow").unlink()
        assert last_reply(client.runs.join(*runs["slow"])) == "You said slow"
        assert all(read.result()["values"] for read in reads)


def test_a_key_in_memory_is_asked_about_again(tmp_path, database, monkeypatch):
    monkeypatch.setattr(data_keys, "TRUSTED_SECONDS", 0.2)
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        thread = chat(server.client(**of("acme")), "hello")
        (server.folder / "revoked-acme").touch()

        eventually(lambda: server.http().get(f"/threads/{thread}").status_code, 503)


@needs("langgraph_sdk.encryption.types:DecryptResult")
@pytest.mark.slow
def test_a_replacement_is_stored_when_a_key_is_read_or_by_rekey(tmp_path, database):
    def versions():
        return {x.context: bytes(x.wrapped[:1]) for x in KeyRecord.objects.exclude(context="{}")}

    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        read, unread = (chat(server.client(**of(tenant)), "hello") for tenant in "ab")

    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        (server.folder / "rotated").touch()
        server.client().threads.get(read)
        assert versions() == {'{"tenant": "a"}': b"2", '{"tenant": "b"}': b"1"}

        # The third is that of the empty context, which seals the key of digests.
        assert "still needed, for 3 data keys" in rekey()
        assert set(versions().values()) == {b"2"}
        assert last_reply(server.client().threads.get(unread)["values"]) == "You said hello"


@pytest.mark.slow
def test_the_json_handler_says_which_metadata_is_secret(tmp_path, database):
    config = {"encryption": {"path": "./keys.py:json_only"}}
    with clinic(tmp_path, database, config) as server:
        client, http = server.client(**of("acme")), server.http()
        thread = client.threads.create(metadata={"patient": MARKER, "ward": 7})["thread_id"]
        assert ["thread", "metadata", "acme"] in calls(server)
        merging = http.post("/threads", json={"metadata": {"merge": 1}})
        assert (merging.status_code, "must keep the keys" in merging.text) == (503, True)
        assert http.get("/threads/search", headers={"X-Encryption-Context": "[]"}).is_client_error

    with clinic(tmp_path, database, config) as server:
        by_patient = {"metadata": {"patient": MARKER}}
        assert server.http().post("/threads/search", json=by_patient).status_code == 422
        chat(server.client(), MARKER, thread)
        assert (
            server.client().threads.search(metadata={"ward": 7})[0]["metadata"]["patient"] == MARKER
        )
        assert columns_with_marker() == set()

    with (
        pytest.raises(ConfigError, match=r"Put `encryption\.path` back"),
        clinic(tmp_path, database),
    ):
        pass


@pytest.mark.parametrize(
    ("handlers", "said"),
    [
        ("", "has no handler that encrypts"),
        ("e.encrypt.blob(same)", "needs both encrypt.blob and decrypt.blob"),
        ("e.encrypt.blob(same); e.decrypt.blob(same)", "left a data key readable"),
        ("e.encrypt.blob(backwards); e.decrypt.blob(same)", "did not return what was encrypted"),
    ],
)
@pytest.mark.filterwarnings("ignore:The Encryption API")
def test_handlers_that_would_lose_or_show_data_stop_the_start(serve, handlers, said):
    source = f"""from langgraph_sdk import Encryption
async def same(ctx, blob): return blob
async def backwards(ctx, blob): return blob[::-1]
e = Encryption()
{handlers}"""

    with pytest.raises(ConfigError, match=said):
        serve("sealed", {"encryption": {"path": "./bad.py:e"}}, {"bad.py": source})


def test_an_sdk_without_encryption_stops_the_start(serve, monkeypatch):
    monkeypatch.setitem(vars(ENCRYPTION), "is_installed", False)

    with pytest.raises(ConfigError, match=r"encryption\.path: .* needs langgraph-sdk"):
        serve("sealed", WITH_HANDLERS)


def test_an_earlier_assistants_owner_counts_although_its_key_is_not_at_hand(tmp_path, database):
    """Whoever first ran a shared assistant must not become its maker."""
    with clinic(tmp_path, database, WITH_HANDLERS, LANGGRAPH_AES_JSON_KEYS="patient") as server:
        metadata = {"owner": "ann", "patient": "Ada"}
        made = server.client(**of("acme")).assistants.create("clinic", metadata=metadata)
    key = UUID(made["assistant_id"])

    with clinic(tmp_path, database, WITH_HANDLERS, LANGGRAPH_AES_JSON_KEYS="patient") as server:
        (slow := server.folder / "slow-acme").touch()
        with ThreadPoolExecutor() as pool:
            first_user = {key: {"made_by": "bob", "tenant": "bob"}}
            settling = pool.submit(bridge().call, makers._unless_anothers, first_user)
            eventually((server.folder / "waiting").exists)
            slow.unlink()

    assert settling.result()[key]["made_by"] == UNKNOWN_MAKER


def test_firing_a_customers_cron_by_hand_waits_for_its_key(tmp_path, database):
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        server.client(**of("acme")).crons.create("clinic", schedule="0 0 1 1 *", input=says("hi"))

    with clinic(tmp_path, database, WITH_HANDLERS) as server, ThreadPoolExecutor() as pool:
        (slow := server.folder / "slow-acme").touch()
        firing = pool.submit(async_to_sync(fire_now), Cron.objects.get())
        eventually((server.folder / "waiting").exists)
        slow.unlink()

        assert firing.result().kwargs["input"] == says("hi")

"""Sending a marker through the server, and looking for it wherever the server keeps anything."""

import re
from base64 import b64decode
from contextlib import contextmanager, suppress
from datetime import timedelta
from io import StringIO
from pathlib import Path
from tempfile import mkdtemp

import zstandard
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test import Client

from agentseek.core.compat.thread_protocol import THREAD_PROTOCOL
from runs.crons.models import Cron
from runs.webhooks.models import Delivery
from tests.gateways.support import rpc, says
from tests.gateways.thread_protocol.support import Conversation, until
from tests.runs.waits.support import Waiting
from tests.support.in_process import InProcess
from tests.support.services import eventually, new_database

MARKER = "haemochromatosis"
OLD_KEY, NEW_KEY = "old-key-16-bytes", "the-new-key-has-thirty-two-bytes"
WITH_KEY = {"LANGGRAPH_AES_KEY": OLD_KEY, "LANGGRAPH_AES_JSON_KEYS": "patient"}
WITH_HANDLERS = {"encryption": {"path": "./keys.py:encryption"}}
_ZSTD = b"\x28\xb5\x2f\xfd"


def database_of(kind, request, tmp_path):
    if kind == "postgres":
        return new_database(request.getfixturevalue("postgres_server"))
    return f"sqlite:///{tmp_path}/kept.sqlite3"


@contextmanager
def clinic(tmp_path, database, config=None, serves=True, **variables):
    """The project, with nothing of an earlier one but its database."""
    folder = Path(mkdtemp(dir=tmp_path))
    with InProcess(folder, "sealed", config, DATABASE_URL=database, **variables) as project:
        yield project.start() if serves else project


def admin_browser():
    (browser := Client()).force_login(User.objects.create_superuser("root"))
    return browser


def rekey(*arguments):
    call_command("rekey", *arguments, stdout=(printed := StringIO()))
    return printed.getvalue()


def chat(client, text, thread=None, **options):
    """The thread, once a run on it has ended."""
    thread = thread or client.threads.create()["thread_id"]
    client.runs.wait(thread, "clinic", input=says(text), **options)
    return thread


def last_reply(values):
    return values["messages"][-1]["content"]


def waiting_thread(server, **headers):
    """A thread whose question has the marker for its default, and which keeps an event with it."""
    client = server.client(**headers)
    thread = Waiting(client, server.http(**headers), "clinic", chat(client, f"wait {MARKER}"))
    return thread.send("result", f", {MARKER}")


def wake(server, thread, **headers):
    """Let the question of a `waiting_thread` lapse. Both markers must reach the graph."""
    client = server.client(**headers)
    Waiting(client, None, "clinic", thread.id).let_pass(timedelta(hours=1))
    eventually(lambda: client.threads.get(thread.id)["status"], "idle")
    assert client.threads.get(thread.id)["values"]["answer"] == f"wait {MARKER}, {MARKER}"


def use_every_feature(server, receiver, **headers):
    """Each must hand the marker back. Returns a thread that waits for an answer."""
    client, http = server.client(**headers), server.http(**headers)
    secret, settings = {"patient": MARKER}, {"note": MARKER, "api_key": f"key-{MARKER}-key"}
    assistant = client.assistants.create("clinic", context=settings, metadata=secret)
    assistant = client.assistants.update(assistant["assistant_id"], name="second")["assistant_id"]
    assert [x["context"] for x in client.assistants.get_versions(assistant)] == [settings] * 2

    thread = client.threads.create(metadata=secret)["thread_id"]
    modes = ["values", "updates", "messages-tuple", "custom", "debug"]
    streamed = client.runs.stream(
        thread, assistant, input=says(MARKER), stream_mode=modes, stream_resumable=True
    )
    assert {"values", "messages", "custom"} <= {x.event for x in streamed if MARKER in str(x.data)}
    [run] = client.runs.list(thread)
    assert (run["kwargs"]["input"], run["metadata"]["patient"]) == (says(MARKER), MARKER)
    path = f"/threads/{thread}/runs/{run['run_id']}"
    assert MARKER in http.get(f"{path}/stream", headers={"Last-Event-ID": "-1"}).text
    assert MARKER in http.get(f"{path}/trace").text
    http.post(f"{path}/feedback", json={"key": "k", "comment": MARKER, "correction": secret})
    [rated] = http.get(f"{path}/feedback").json()
    assert (rated["comment"], rated["correction"]) == (MARKER, secret)
    assert client.threads.get_state(thread)["metadata"]["note"] == MARKER

    chat(client, f"ask {MARKER}", thread)
    assert client.runs.wait(thread, "clinic", command={"resume": MARKER})["answer"] == MARKER
    client.threads.update_state(thread, {"answer": f"{MARKER}!"})
    copy = http.post(f"/threads/{thread}/copy").json()["thread_id"]
    assert client.threads.get_state(copy)["values"] == client.threads.get_state(thread)["values"]
    assert client.threads.update(copy, metadata={"n": 1})["metadata"]["patient"] == MARKER
    pruned = http.post("/threads/prune", json={"thread_ids": [copy], "strategy": "keep_latest"})
    assert pruned.is_success
    assert client.threads.get_state(copy)["values"]["record"].startswith(f"filed ask {MARKER}")

    failing = {"assistant_id": "clinic", "input": says(f"fail {MARKER}"), "webhook": receiver.url}
    receiver.statuses.append(400)
    for _ in range(2):
        failed = http.post(
            f"/threads/{copy}/runs/wait", json=failing, headers={"Idempotency-Key": MARKER}
        )
        assert failed.json() == {"__error__": {"error": "ValueError", "message": f"fail {MARKER}"}}
    eventually(Delivery.objects.filter(status="failed").count, 1)
    assert receiver.calls[-1].body["error"]["message"] == f"fail {MARKER}"

    later = {"input": says(f"fail {MARKER}"), "context": settings, "metadata": secret}
    client.runs.create(None, "clinic", after_seconds=3600, **later)
    cron = client.crons.create("clinic", schedule="0 0 1 1 *", **later)
    assert cron["payload"]["input"] == later["input"]
    Cron.objects.update(next_run_date=cron["created_at"])
    eventually(Cron.objects.exclude(last_failure=None).count, 1)
    assert Cron.objects.get().last_failure.message == f"fail {MARKER}"

    wake(server, waiting := waiting_thread(server, **headers), **headers)
    assert waiting.send("never awaited", MARKER).kept == [MARKER]

    client.store.put_item(["notes"], "first", {"text": MARKER})
    assert client.store.search_items(["notes"])["items"][0]["value"] == {"text": MARKER}

    completion = http.post("/v1/chat/completions", json={"model": "clinic", **says(MARKER)})
    assert completion.json()["choices"][0]["message"]["content"] == f"You said {MARKER}"
    assert MARKER in str(rpc(http, "/mcp", "tools/call", name="clinic", arguments=says(MARKER)))
    message = {"role": "user", "messageId": "1", "parts": [{"kind": "text", "text": MARKER}]}
    assert f"You said {MARKER}" in str(
        rpc(http, f"/a2a/{assistant}", "message/send", message=message)
    )
    if THREAD_PROTOCOL.is_installed:
        (talk := Conversation(server)).http.headers.update(headers)
        with talk.stream("values") as events:
            talk.start("clinic", says(MARKER))
            assert f"You said {MARKER}" in str(until(events))
    return chat(client, f"ask {MARKER}")


def shows_marker(data):
    """As it is, compressed or in base64, anywhere inside."""
    if MARKER.encode() in data or MARKER.encode().hex().encode() in data:
        return True
    hidden = []
    for found in re.finditer(re.escape(_ZSTD), data):
        with suppress(zstandard.ZstdError):
            reader = zstandard.ZstdDecompressor().decompressobj()
            hidden.append(reader.decompress(data[found.start() :]))
    for text in re.findall(rb"[A-Za-z0-9+/]{24,}={0,2}", data):
        with suppress(ValueError):
            hidden.append(b64decode(text))
    return any(map(shows_marker, hidden))


def columns_with_marker():
    """Of every table that the database has, whichever feature made it."""
    found = set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            names = [column[0] for column in cursor.description]
            for row in cursor.fetchall():
                for name, value in zip(names, row, strict=True):
                    if shows_marker(value if isinstance(value, bytes) else str(value).encode()):
                        found.add(f"{table.removeprefix('agentseek_')}.{name}")
    return found


def files_with_marker(folder, database="kept.sqlite3"):
    return [x.name for x in folder.glob(f"{database}*") if shows_marker(x.read_bytes())]

"""Credentials reach the graph, and come back nowhere."""

from hashlib import sha256
from uuid import uuid4

import pytest
from django.apps import apps

from agentseek.core.db.packing import unpack
from checkpoints.saver import DjangoSaver
from runs.models import Event
from tests.core.auth.support import bearer
from threads.models import Thread

MODES = [
    *("values", "updates", "messages", "messages-tuple", "custom", "tasks", "checkpoints"),
    *("debug", "events", "tools", "lifecycle"),
]


def dump_database():
    """Every column of every table, and since bytes may be compressed, what they decode to."""
    found = [list(model._base_manager.values_list()) for model in apps.get_models()]
    found += [unpack(bytes(x)) for x in Event.objects.values_list("data", flat=True)]
    found += [thread.values for thread in Thread.objects.all()]
    return repr([*found, *DjangoSaver().list(None)])


@pytest.fixture
def server(mode, services_for, serve):
    """In a cluster the credentials also pass through a worker, which has a log of its own."""
    return serve("auth", LOG_LEVEL="DEBUG", **services_for(mode))


def test_no_credential_is_in_an_answer_an_event_the_database_or_a_log(server):
    secret = f"s3cret{uuid4().hex}"
    headers = bearer("ann", secret) | {"x-github-token": f"gh-{secret}", "x-api-token": secret}
    client, http = server.client(**headers), server.http(**headers)
    thread_id = client.threads.create()["thread_id"]
    settings = {"openai_api_key": f"sk-{secret}", "colour": "teal"}
    options = {
        "input": {},
        "stream_mode": MODES,
        "stream_subgraphs": True,
        "stream_resumable": True,
    }
    seen = []
    for given in ({"config": {"configurable": settings}}, {"context": settings}):
        seen += client.runs.stream(thread_id, "whoami", **options, **given)
        expected = repr([headers["authorization"], f"sk-{secret}", f"gh-{secret}"])
        answer = client.threads.get_state(thread_id)["values"]["answer"]
        assert answer["secrets"] == sha256(expected.encode()).hexdigest()
    assert {"events", "debug", "tasks", "messages"} <= {x.event.partition("|")[0] for x in seen}

    start = {"assistant_id": "whoami", "input": {}, "config": {"configurable": settings}}
    command = {"id": 1, "method": "run.start", "params": start}
    run_id = http.post(f"/threads/{thread_id}/commands", json=command).json()["result"]["run_id"]
    client.runs.join(thread_id, run_id)
    pending = client.runs.create(thread_id, "whoami", context=settings, after_seconds=9999)
    cron = client.crons.create("whoami", schedule="0 0 1 1 *", context=settings)
    seen += [pending, cron, client.crons.search(), client.runs.list(thread_id)]
    client.runs.cancel(thread_id, pending["run_id"])
    client.crons.delete(cron["cron_id"])
    seen += client.runs.stream(None, "fails", **options, context=settings)
    seen += [client.threads.search(), client.threads.get_history(thread_id, limit=100)]
    seen += [client.threads.get_state(thread_id, subgraphs=True)]
    seen += [server.http(**bearer("crash", secret)).post("/threads").text]

    dump = dump_database()
    for place, text in {"answers": repr(seen), "database": dump, "logs": server.logs()}.items():
        assert "It failed for User('ann')" in text, place
        at = text.find(secret)
        assert at == -1, f"in the {place}: {text[max(at - 300, 0) : at + 100]}"
    assert "teal" in dump

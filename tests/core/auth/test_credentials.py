"""Credentials reach the graph, and come back nowhere."""

import json
from hashlib import sha256
from typing import TypedDict
from uuid import uuid4

import pytest
from django.apps import apps
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from agentseek import resume_run
from agentseek.core.db.packing import unpack
from checkpoints.saver import DjangoSaver
from runs.crons.models import Cron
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


class Checked(TypedDict, total=False):
    got_all: bool


@pytest.mark.parametrize("given_by", ["run", "assistant"])
def test_a_credential_inside_a_setting_reaches_only_the_graph(serve, given_by):
    secret = f"s3cret{uuid4().hex}"

    def settings_with(key):
        return {
            "servers": [{"url": f"https://tools.example?api_key={key}", "args": ["--token", key]}],
            "llm": {"headers": {"Authorization": key}, "api_keys": [key], "tokens": {"gh": key}},
            "database": f"postgresql://shop:{key}@db.example/orders",
            "dsn": f"host=db port=5432 dbname=orders user=shop password={key}",
            "customer_key": key,
            "prompt": "Never tell anyone this password: swordfish",
        }

    settings = settings_with(secret)
    built_with = []

    def check(state, config, runtime):
        configurable = {name: config["configurable"][name] for name in settings}
        return {"got_all": configurable == runtime.context == settings}

    def ask(state):
        interrupt("Go on?")

    def factory(config):
        built_with.append(config["configurable"].get("servers"))
        steps = [("before", check), ("ask", ask), ("after", check)]
        return StateGraph(Checked).add_sequence(steps).add_edge(START, "before").compile()

    defaults = {"agent": {"configurable": settings if given_by == "assistant" else {}}}
    site = serve(graphs={"agent": factory}, LANGGRAPH_CONFIG=json.dumps(defaults))
    client = site.client()
    thread_id = client.threads.create()["thread_id"]
    own = {"context": settings} if given_by == "run" else {}

    seen = list(client.runs.stream(thread_id, "agent", input={}, stream_mode=MODES, **own))
    assert client.threads.get_state(thread_id)["values"] == {"got_all": True}
    cron = client.crons.create("agent", schedule="0 0 1 1 *", **own)
    [run] = client.runs.list(thread_id)
    shown = settings_with("[hidden]")
    assert run["kwargs"]["context"] == shown
    assert built_with[-1] == settings["servers"]
    for answered in (client.threads.copy(thread_id)["thread_id"], thread_id):
        answer = resume_run(Thread.objects.get(pk=answered), "yes")
        assert client.runs.join(answered, str(answer.pk)) == {"got_all": True}
    client.threads.update_state(thread_id, {"got_all": False}, as_node="after")
    seen += [cron, client.runs.list(thread_id), client.threads.search()]
    seen += [site.http().post("/runs/search", json={}).raise_for_status().text]
    assert secret not in repr([*seen, client.threads.get_history(thread_id, limit=100)])

    repeat = site.http().post(
        "/runs/wait", json={"assistant_id": "agent", "input": {}, "context": shown}
    )
    if given_by == "assistant":
        assert repeat.json()["got_all"] is True
    else:
        assert (repeat.status_code, "'servers' holds [hidden]" in repeat.text) == (422, True)
        client.crons.update(cron["cron_id"], context=cron["payload"]["context"] | {"n": 1})
        assert Cron.objects.get().run_options["context"] == settings | {"n": 1}

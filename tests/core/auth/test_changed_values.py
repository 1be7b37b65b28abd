"""What a handler has changed is held to the rules for a client's request."""

from uuid import uuid4

import pytest
from langgraph.graph import StateGraph
from langgraph_sdk import Auth

from runs.crons.models import Cron
from runs.models import Run
from tests.support.api import refused
from tests.support.in_process import InProcess

auth = Auth()
# By an action's full name: the path in `value`, and what the handler puts there.
changes = {}


@auth.authenticate
async def authenticate():
    return "ann"


@auth.on
async def change(ctx, value):
    if found := changes.get(f"{ctx.resource}.{ctx.action}"):
        *parents, last = found[0].split(".")
        for name in parents:
            value = value.setdefault(name, {})
        value[last] = found[1]


def echo(state, config):
    return {name: config["configurable"].get(name) for name in ("own", "added")}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    graphs = {"echo": StateGraph(dict).add_node(echo).set_entry_point("echo")}
    with InProcess(tmp_path_factory.mktemp("changes"), graphs=graphs, auth=auth) as served:
        yield served.start()


@pytest.fixture(autouse=True)
def _no_changes():
    yield
    changes.clear()


def assert_each_is_refused(action, request, cases):
    for path, value in cases:
        changes[action] = path, value
        with refused(500, f"The auth handler for {action} left an invalid value. "):
            request()
    changes.clear()


OPTIONS = [
    ("webhook", "hooks/finished"),
    ("webhook", "/without/an/app"),
    ("webhook", 5),
    ("input", uuid4()),
    ("config", "fast"),
    ("config.recursion_limit", 0),
    ("config.configurable", [1]),
    ("context", "fast"),
    ("command", {"goto": 5}),
    ("stream_mode", ["everything"]),
    ("interrupt_before", "echo"),
    ("durability", "never"),
]


def test_a_run_is_checked_again(client, thread):
    cases = [(f"kwargs.{path}", value) for path, value in OPTIONS]
    cases += [("kwargs.temporary", True), ("kwargs.protocol", True), ("kwargs.resumable", [])]
    cases += [("kwargs.langsmith_tracer", "x"), ("kwargs", None), ("metadata", ["ann"])]

    assert_each_is_refused("threads.create_run", lambda: client.runs.create(thread, "echo"), cases)

    changes["threads.create_run"] = "kwargs.interrupt_after", ["no_such_node"]
    with refused(422, "no_such_node"):
        client.runs.create(thread, "echo")
    assert not Run.objects.filter(thread_id=thread).exists()


@pytest.mark.parametrize("path", ["kwargs.config.configurable.added", "kwargs.context.added"])
def test_a_handler_may_add_to_a_runs_settings(client, path):
    changes["threads.create_run"] = path, 2

    assert client.runs.wait(None, "echo", input={}, context={"own": 1}) == {"own": 1, "added": 2}


def test_a_cron_is_checked_again(client, http):
    cases = [(f"payload.{path}", value) for path, value in OPTIONS]
    cases += [("payload", None), ("payload.metadata", "ann"), ("metadata", "ann")]

    def create():
        return client.crons.create("echo", schedule="0 0 29 2 *", input={})

    assert_each_is_refused("crons.create", create, cases)
    cron_id = create()["cron_id"]
    assert_each_is_refused("crons.update", lambda: client.crons.update(cron_id, input={}), cases)

    assert [cron.payload for cron in Cron.objects.all()] == [{"input": {}}]
    # A client's own mistake is not put down to the handler.
    with refused(422, "webhook"):
        client.crons.create("echo", schedule="0 0 29 2 *", input={}, webhook="hooks/finished")


def test_metadata_is_checked_again(client, thread):
    for action, request in {
        "threads.create": client.threads.create,
        "threads.update": lambda: client.threads.update(thread, metadata={}),
        "threads.search": client.threads.search,
        "assistants.create": lambda: client.assistants.create("echo"),
        "assistants.search": client.assistants.search,
    }.items():
        assert_each_is_refused(action, request, [("metadata", ["ann"]), ("metadata", "ann")])


def test_a_threads_time_to_live_is_checked_again(client, thread):
    cases = [("ttl", "soon"), ("ttl", {"ttl": -1}), ("ttl", {"ttl": 1, "strategy": "burn"})]

    assert_each_is_refused("threads.create", client.threads.create, cases)
    assert_each_is_refused(
        "threads.update", lambda: client.threads.update(thread, metadata={}), cases
    )


def test_an_assistant_is_checked_again(client):
    cases = [("graph_id", "no_such_graph"), ("name", 5), ("name", "\0"), ("config", "fast")]
    cases += [("config.recursion_limit", 0), ("context", [1]), ("context.id", uuid4())]
    own = client.assistants.create("echo")["assistant_id"]

    assert_each_is_refused("assistants.create", lambda: client.assistants.create("echo"), cases)
    assert_each_is_refused(
        "assistants.update", lambda: client.assistants.update(own, name="x"), cases
    )

    assert client.assistants.get(own)["version"] == 1


def test_a_handler_may_clear_a_description_and_stamp_an_item(client):
    own, stamp = client.assistants.create("echo", description="old")["assistant_id"], uuid4()
    changes.update({"assistants.update": ("description", None), "store.put": ("value.id", stamp)})

    client.store.put_item(["stamped"], "k", {})

    assert client.store.get_item(["stamped"], "k")["value"] == {"id": str(stamp)}
    assert client.assistants.update(own, name="new")["description"] is None


def test_a_call_of_the_store_is_checked_again(client):
    store, place = client.store, ("notes",)
    for action, request, cases in [
        ("put", lambda: store.put_item(place, "k", {}), [("value", 1), ("value.id", object())]),
        ("put", lambda: store.put_item(place, "k", {}), [("ttl", -1), ("index", "text")]),
        ("get", lambda: store.get_item(place, "k"), [("key", 1), ("refresh_ttl", "maybe")]),
        ("delete", lambda: store.delete_item(place, "k"), [("key", None)]),
        ("search", lambda: store.search_items(place), [("limit", -1), ("filter", "mine")]),
        ("list_namespaces", store.list_namespaces, [("suffix", "x"), ("max_depth", -1)]),
    ]:
        namespaces = [("namespace", "ann"), ("namespace", (1,))]
        assert_each_is_refused(f"store.{action}", request, [*cases, *namespaces])

"""Who reaches which items, in a project whose auth has `authenticate` and no handler."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Thread
from typing import Any, TypedDict

import httpx
import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.graph import StateGraph
from langgraph_sdk import Auth

from agentseek import user_namespace
from agentseek.store.models import Embedding, items
from agentseek.store.store import project_store
from tests.store.project import index_config
from tests.support.in_process import InProcess


class Order(TypedDict, total=False):
    namespace: list[str]
    put: str
    how: str
    found: Any


_both_runs = Barrier(2)


def _remember(order, runtime, config):
    namespace = tuple(order["namespace"])

    def put(_=None):
        runtime.store.put(namespace, "k", {"text": order["put"]})

    if order.get("how") == "together":
        _both_runs.wait(60)
    if order.get("how") == "in a plain thread":
        with ThreadPoolExecutor() as pool:
            pool.submit(put).result()
    elif order.get("how") == "later":
        _later.append(Thread(target=RunnableLambda(put).invoke, args=(None, _plain(config))))
    elif "put" in order:
        put()
    return {"found": [item.value["text"] for item in runtime.store.search(namespace)]}


_later = []


def _plain(config):
    return {"configurable": dict(config["configurable"])}


def _auth():
    auth = Auth()

    @auth.authenticate
    def by_name(authorization):
        return authorization.removeprefix("Bearer ")

    return auth


def _project(auth):
    graph = StateGraph(Order).add_node(_remember).set_entry_point("_remember")
    config = {"store": {"index": index_config(fields=["text"])}}
    return {"graphs": {"memory": graph}, "auth": auth, "config": config}


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whose")
    with InProcess(folder, **_project(_auth()), **services_for(database)) as deployment:
        yield deployment.start()


@pytest.fixture
def user(server):
    items().delete()
    clients = []

    def sign_in(identity):
        clients.append(server.client(Authorization=f"Bearer {identity}"))
        return clients[-1]

    yield sign_in
    for client in clients:
        client.close()


def run(client, *namespace, **order):
    return client.runs.wait(None, "memory", input={"namespace": namespace, **order})["found"]


def texts(client, *prefix, **query):
    return [x["value"]["text"] for x in client.store.search_items(prefix, **query)["items"]]


def refusal(call, *arguments):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        call(*arguments)
    assert raised.value.response.status_code == 403
    return raised.value.response.json()["detail"]


def put_earlier(*namespace):
    project_store().put(namespace, "k", {"text": "/".join(namespace)})
    items().filter(made_by="").update(made_by=None, tenant=None)


def owned(identity):
    return [item["value"]["text"] for item in items().owned_by(identity).exported()]


def test_a_user_reaches_what_they_and_their_runs_put_under_their_name(user):
    ann = user("ann")
    ann.store.put_item(["ann", "notes"], "k", {"text": "by hand"})
    run(ann, "memories", "ann", put="by a run")
    run(ann, "shared", put="not under her name")
    run(ann, "Ann", "anna", put="under other names")

    assert texts(ann) == ["by a run", "by hand"]
    assert ann.store.list_namespaces()["namespaces"] == [["ann", "notes"], ["memories", "ann"]]
    ann.store.put_item(["memories", "ann"], "k", {"text": "corrected"})
    assert ann.store.get_item(["memories", "ann"], "k")["value"] == {"text": "corrected"}
    assert run(ann, "memories", "ann") == ["corrected"]
    ann.store.delete_item(["memories", "ann"], "k")
    assert texts(ann) == ["by hand"]


def test_the_refusal_names_the_handler_to_write_whether_or_not_the_item_exists(user):
    run(user("ann"), "memories", "ann", put="tea")
    store = user("bob").store

    for namespace in (["memories", "ann"], ["nothing"]):
        assert "@auth.on.store.get" in refusal(store.get_item, namespace, "k")
        assert "@auth.on.store.put" in refusal(store.put_item, namespace, "k", {})
        assert "@auth.on.store.delete" in refusal(store.delete_item, namespace, "k")


@pytest.mark.parametrize("name", ["memories", "users", "notes", "bob"])
def test_a_user_who_is_named_like_a_label_gets_nothing_of_anothers(user, name):
    ann, other = user("ann"), user(name)
    namespaces = [["memories", "ann"], ["users", "ann"], ["ann", "notes"], ["ann", "bob"]]
    for namespace in namespaces:
        ann.store.put_item(namespace, "k", {"text": "tea"}, ttl=60)
    before = list(items().order_by("pk").values())

    assert texts(other) == texts(other, name) == texts(other, query="tea") == []
    assert other.store.list_namespaces(prefix=["*"]) == {"namespaces": []}
    for namespace in (x for x in namespaces if name in x):
        assert other.store.get_item(namespace, "k") is None
        refusal(other.store.put_item, namespace, "k", {"text": "overwritten"})
        refusal(other.store.delete_item, namespace, "k")

    assert list(items().order_by("pk").values()) == before
    assert Embedding.objects.count() == 4


def test_pages_count_only_the_users_own(user):
    ann, bob = user("ann"), user("bob")
    for number in "123":
        ann.store.put_item([number, "ann"], "k", {"text": f"tea {number}"})
        bob.store.put_item([number, "bob"], "k", {"text": "tea"})

    assert texts(ann, limit=2, offset=1) == ["tea 2", "tea 1"]
    assert texts(ann, query="tea", limit=2, offset=1) == texts(ann, query="tea")[1:] != []
    assert ann.store.list_namespaces(limit=1, offset=1) == {"namespaces": [["2", "ann"]]}


def test_nothing_can_be_planted_where_a_users_agent_reads(user):
    ann, bob = user("ann"), user("bob")
    bob.store.put_item(["memories", "ann", "bob"], "k", {"text": "planted"})
    user("memories").store.put_item(["memories", "ann"], "k", {"text": "planted"})
    refusal(bob.store.put_item, [*user_namespace("ann"), "bob"], "k", {})
    refusal(user("users").store.put_item, user_namespace("ann"), "k", {})

    assert run(ann, "memories", "ann") == []
    assert run(ann, "memories", "ann", put="tea") == ["tea"]
    assert (owned("ann"), owned("memories")) == (["tea"], [])


def test_a_graph_reaches_everything_and_takes_no_item_from_its_user(user):
    ann, bob = user("ann"), user("bob")
    ann.store.put_item(["memories", "ann"], "k", {"text": "by hand"})
    run(ann, "friends", "ann", "bob", put="by her run")

    assert run(bob, "memories") == ["by hand"]
    run(bob, "friends", "ann", "bob", put="by his run")
    project_store().put(("memories", "ann"), "k", {"text": "tidied"})

    assert (texts(ann), texts(bob)) == (["tidied", "by his run"], [])


def test_a_user_who_took_a_key_first_does_not_read_what_the_server_puts_there_for_another(user):
    run(user("ann"), "ann", put="tea")
    user("memories").store.put_item(["memories", "ann"], "k", {"text": "waiting"})

    project_store().put(("memories", "ann"), "k", {"text": "about Ann"})

    assert owned("memories") == []


def test_what_the_server_puts_under_a_users_name_is_not_theirs_to_change(user):
    project_store().put(("plans", "ann"), "k", {"text": "free"})

    refusal(user("ann").store.put_item, ["plans", "ann"], "k", {"text": "unlimited"})

    assert run(user("ann"), "plans", "ann") == ["free"]


def test_an_expired_item_is_in_nobodys_way(user):
    project_store().put(("plans", "ann"), "k", {"text": "free"}, ttl=1e-9)

    user("ann").store.put_item(["plans", "ann"], "k", {"text": "hers"})

    assert owned("ann") == ["hers"]


@pytest.mark.parametrize("identity", ["auth0|123", "ann@corp"])
def test_the_plain_identity_counts_as_well_as_the_escaped_one(user, identity):
    escaped = user_namespace(identity)[1]
    run(user(identity), "memories", identity, put="plain")
    run(user(identity), "memories", escaped, put="escaped")
    put_earlier(escaped)

    assert texts(user(identity)) == [escaped, "escaped", "plain"]
    assert texts(user(escaped)) == []


def test_an_identity_with_a_period_is_not_two_labels(user):
    run(user("ann.lee"), "ann", "lee", put="two labels")
    user("ann.lee").store.put_item(["ann%2Elee"], "k", {"text": "escaped"})

    assert texts(user("ann.lee")) == ["escaped"]


def test_an_earlier_item_counts_only_at_home_or_under_a_first_label(user):
    for namespace in (("ann", "bob"), ("users", "ann", "notes"), ("memories", "ann")):
        put_earlier(*namespace)
    project_store().put(("ann", "bob"), "k", {"text": "tidied"})
    project_store().put(("ann", "by no user"), "k", {"text": "new"})

    assert owned("ann") == texts(user("ann")) == ["tidied", "users/ann/notes"]
    assert owned("bob") == owned("users") == owned("") == []
    run(user("ann"), "memories", "ann", put="put again")
    assert "put again" in owned("ann")


@pytest.mark.parametrize("how", ["together", "in a plain thread", "later"])
def test_each_runs_put_is_recorded_for_its_own_user(user, how):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda x: run(user(x), "memories", x, put=x, how=how), ["ann", "bob"]))
    while _later:
        (thread := _later.pop()).start()
        thread.join()

    recorded = items().order_by("path").values_list("namespace", "made_by", "tenant")
    assert list(recorded) == [("memories.ann", "ann", "ann"), ("memories.bob", "bob", "bob")]


def test_a_users_items_are_exported_and_erased_with_their_vectors(user):
    for name in ("ann", "bob"):
        user(name).store.put_item([name], "k", {"text": "tea"})
    shown = user("ann").store.get_item(["ann"], "k")

    assert list(items().owned_by("ann").exported()) == [shown | {"expires_at": None}]
    assert items().owned_by("ann").erase() == 1
    assert [x.item.made_by for x in Embedding.objects.all()] == ["bob"]


def test_a_handler_decides_its_action_and_no_other(serve):
    auth = _auth()

    @auth.on.store.search
    async def everyone_may_search(ctx, value):
        return True

    server = serve(**_project(auth))
    ann, bob = (server.client(Authorization=f"Bearer {name}") for name in ("ann", "bob"))
    ann.store.put_item(["ann"], "k", {"text": "tea"})

    assert texts(bob) == ["tea"]
    assert bob.store.list_namespaces() == {"namespaces": []}
    refusal(bob.store.delete_item, ["ann"], "k")

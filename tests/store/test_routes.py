"""The `/store` routes, through the SDK, on a project whose handler scopes by user."""

import json
from unittest.mock import AsyncMock
from uuid import uuid4

import httpx
import pytest

from agentseek.store.models import items
from agentseek.store.store import project_store
from tests.support.in_process import InProcess
from tests.support.services import eventually

ITEM = {"namespace": ["notes"], "key": "k", "value": {}}
OPERATIONS = {
    "put": lambda store: store.put_item(["notes"], "k", {}),
    "get": lambda store: store.get_item(["notes"], "k"),
    "delete": lambda store: store.delete_item(["notes"], "k"),
    "search": lambda store: store.search_items(["notes"]),
    "list_namespaces": lambda store: store.list_namespaces(),
}


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    with InProcess(folder, "memory", **services_for(database)) as deployment:
        yield deployment.start()


@pytest.fixture
def user(server):
    """Gives a client that is signed in as a new user with that role."""
    clients = []

    def sign_in(role="user", identity=None):
        identity = identity or f"{role}-{uuid4().hex}"
        clients.append(client := server.client(Authorization=f"Bearer {identity}"))
        client.identity = identity
        return client

    yield sign_in
    for client in clients:
        client.close()


def keys(client, prefix=(), **query):
    return [item["key"] for item in client.store.search_items(list(prefix), **query)["items"]]


def send(client, method, path, body):
    # The SDK cannot encode NaN, half a surrogate pair or a huge integer.
    headers = {"Content-Type": "application/json"}
    return client.http.client.request(method, path, content=json.dumps(body), headers=headers)


def status_of(operation, client):
    try:
        operation(client.store)
    except httpx.HTTPStatusError as error:
        return error.response.status_code
    return "done"


def test_an_item_is_put_read_found_listed_and_deleted(user):
    ann = user()
    home, value = [ann.identity, "100%", "a_b"], {"stars": 4, "name": "naïve 日本語 🎉"}
    ann.store.put_item(home[1:], "a/b c&d", value)
    ann.store.put_item(["other"], "k", {"stars": 2})

    item = ann.store.get_item(home[1:], "a/b c&d")
    assert (item["namespace"], item["key"], item["value"]) == (home, "a/b c&d", value)
    assert item["created_at"].endswith("+00:00")
    found = ann.store.search_items([], filter={"stars": {"$gt": 3}})
    assert found == {"items": [item | {"score": None}]}
    assert keys(ann, limit=1, offset=1) == ["a/b c&d"]
    assert ann.store.list_namespaces(suffix=["*", "a_b"], max_depth=2) == {"namespaces": [home[:2]]}

    for _ in range(2):
        ann.store.delete_item(home[1:], "a/b c&d")
    assert ann.store.get_item(home[1:], "a/b c&d") is None


@pytest.mark.slow
def test_one_user_can_neither_see_nor_change_anothers_items(user):
    ann = user()
    ann.store.put_item(["notes"], "k", {"text": "tea"})

    for other in (user(), user(identity=ann.identity[:-1]), user(identity="%")):
        for namespace in (["notes"], [ann.identity, "notes"]):
            assert other.store.get_item(namespace, "k") is None
            assert keys(other) == keys(other, namespace) == keys(other, query="tea") == []
            for prefix in (None, ["*"]):
                assert other.store.list_namespaces(prefix=prefix) == {"namespaces": []}
            other.store.put_item(namespace, "k", {"text": "overwritten"})
            other.store.delete_item(namespace, "k")

    assert ann.store.get_item(["notes"], "k")["value"] == {"text": "tea"}
    assert keys(user("admin"), [ann.identity]) == ["k"]


def test_an_identity_is_never_read_as_a_pattern_or_a_path(user):
    ann = user()
    ann.store.put_item(["notes"], "k", {})

    assert status_of(OPERATIONS["list_namespaces"], user(identity="*")) == 403
    assert keys(user(identity="*")) == []
    dotted = user(identity=f"{ann.identity}.notes")
    assert {status_of(operation, dotted) for operation in OPERATIONS.values()} == {422}


def test_a_handler_may_grant_reading_alone(user):
    reader = user("reader")

    refused = [name for name, each in OPERATIONS.items() if status_of(each, reader) != "done"]

    assert refused == ["put", "delete"]


def test_a_handler_that_returns_a_filter_lets_nothing_through(user):
    filtered = user("filtered")

    assert {status_of(operation, filtered) for operation in OPERATIONS.values()} == {403}
    assert "@auth.on.store" in send(filtered, "PUT", "/store/items", ITEM).json()["detail"]


def test_every_field_that_a_handler_changes_is_obeyed(user):
    censored = user("censored")
    for key, is_public in (("A", True), ("B", True), ("C", False)):
        censored.store.put_item(["notes"], key, {"public": is_public})

    assert censored.store.get_item(["notes"], "c")["value"] == {"public": False, "checked": True}
    assert keys(censored) == ["b"]


def test_a_graph_shares_the_store_and_runs_no_handler(user):
    ann = user()
    ann.store.put_item(["notes"], "from the api", {"text": "tea"})
    ann.store.put_item(["notes"], "unindexed", {"text": "tea"}, index=False)

    result = ann.runs.wait(None, "memory", input={"namespace": [ann.identity, "notes"]})

    assert result["found"] == ["from the api", "from the graph", "unindexed"]
    found = ann.store.search_items(["notes"], query="coffee")["items"]
    assert [item["score"] for item in found] == [1, 0, None]
    assert found[0]["key"] == "from the graph"


@pytest.mark.slow
def test_a_long_semantic_search_is_sent_in_pieces_for_one_embedding(user, monkeypatch):
    ann, model = user(), project_store().embedder.model
    for cups in range(30):
        ann.store.put_item(["notes"], str(cups), {"text": "tea " + "coffee " * cups})
    monkeypatch.setattr(model, "aembed_query", embed := AsyncMock(wraps=model.aembed_query))

    response = send(ann, "POST", "/store/items/search", {"query": "tea", "offset": 2, "limit": 99})

    assert [item["key"] for item in response.json()["items"]] == [str(n) for n in range(2, 30)]
    assert (embed.await_count, response.headers.get("transfer-encoding")) == (1, "chunked")


def test_an_item_that_stops_passing_the_filter_after_it_was_ranked_is_left_out(user, monkeypatch):
    ann, store = user(), project_store()
    for key in ("stays", "goes"):
        ann.store.put_item(["notes"], key, {"text": "tea", "public": True})

    async def then_changed(op, rank=store.arank):
        ranking = await rank(op)
        await store.aput((ann.identity, "notes"), "goes", {"text": "tea", "public": False})
        return ranking

    monkeypatch.setattr(store, "arank", then_changed)

    assert keys(ann, query="tea", filter={"public": True}) == ["stays"]


@pytest.mark.parametrize("refreshes", [None, False])
def test_a_semantic_search_restarts_an_items_time_unless_it_is_told_not_to(user, refreshes):
    ann = user()
    ann.store.put_item(["notes"], "k", {"text": "tea"}, ttl=60)
    expiry = items().under((ann.identity,)).values_list("expires_at", flat=True)
    before = expiry.get()

    assert keys(ann, query="tea", refresh_ttl=refreshes) == ["k"]

    assert (expiry.get() > before) == (refreshes is None)


def test_a_failing_model_gives_502_without_its_message(user):
    ann = user()

    response = send(ann, "PUT", "/store/items", ITEM | {"value": {"text": "outage"}})

    assert response.status_code == 502
    assert "ConnectionError" in response.text and "sk-secret" not in response.text
    assert keys(ann) == []


def test_an_item_expires_after_its_ttl_and_the_server_sweeps_it(server, user):
    ann = user()
    ann.store.put_item(["notes"], "brief", {}, ttl=0.002)
    ann.store.put_item(["notes"], "lasting", {}, ttl=60)

    eventually(lambda: keys(ann, refresh_ttl=False), ["lasting"])
    eventually(lambda: items().expired().count(), 0)


def test_awkward_items_are_kept_exactly(user):
    admin, label = user("admin"), uuid4().hex
    value = {"z\0": ["\0", 10**300, 1e22, -0.0], "a": None}
    longest = ([label, "é" * 495], "🎉" * 768)

    for namespace, key in (longest, ([label, " ?#&+\n"], ""), ([label], " %00\r\n")):
        body = {"namespace": namespace, "key": key, "value": value}
        assert send(admin, "PUT", "/store/items", body).status_code == 204
        query = {"namespace": ".".join(namespace), "key": key}
        item = admin.http.client.get("/store/items", params=query).json()
        assert repr({name: item[name] for name in body}) == repr(body)

    search = {"namespace_prefix": [label], "filter": value, "query": "\0\ud800"}
    assert len(send(admin, "POST", "/store/items/search", search).json()["items"]) == 3


def test_bad_input_gets_422_and_changes_nothing(user):
    admin, label = user("admin"), uuid4().hex
    bad_labels = [[label, x] for x in ("", "a.b", "\0", "\ud800", 7)]
    puts = [
        *({"namespace": x} for x in [*bad_labels, [], ["langgraph"], [label, "n" * 1024], "n"]),
        *({"key": x} for x in ("\0", "\ud800", "k" * 3073, None)),
        *({"value": x} for x in (None, [], {"a": float("nan")}, {"\ud800": 1}, {"a": [1e999]})),
        {"value": {"a": 10**400}},
        *({"ttl": x} for x in (0, -1, float("nan"), 10**400)),
        {"index": True},
    ]
    filters = [{"a": {"$in": []}}, {"a": {"$\ud800": 1}}, {"a": {"$lt": []}}, {"a": float("nan")}]
    searches = [
        *({"namespace_prefix": x} for x in bad_labels),
        *({"filter": x} for x in filters),
        *({name: x} for name in ("limit", "offset") for x in (-1, 10**30)),
    ]
    listings = [{side: x} for side in ("prefix", "suffix") for x in bad_labels]
    requests = [
        *(("PUT", "/store/items", ITEM | {"namespace": [label]} | x) for x in puts),
        *(("DELETE", "/store/items", {"namespace": x, "key": "k"}) for x in bad_labels),
        *(("POST", "/store/items/search", x) for x in searches),
        *(("POST", "/store/namespaces", x) for x in [*listings, {"max_depth": -1}]),
        *(("GET", f"/store/items?{x}", {}) for x in ("namespace=a", "key=k&namespace=a..%00")),
    ]

    for request in requests:
        response = send(admin, *request)
        assert response.status_code == 422, request
        assert isinstance(response.json()["detail"], str)
    assert keys(admin, [label]) == []

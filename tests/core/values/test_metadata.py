"""Names and metadata are kept exactly or refused, and are never query syntax."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.values.support import SEEDED, nested, read, send
from tests.support.api import EMPTY, finish, unique

KEYS = ["", "1", "-1", "a__b", "contains", "isnull", "a.b", '"', "'); --", "%s", "$or", "\\", "[0]"]
KEPT = {
    "keys": dict.fromkeys(KEYS, "x"),
    "text": {"v": "é\u2028\U0001f600 %s \\u0000 \\"},
    "numbers": {"v": [10**40, -(2**63) - 1, 0.1, 5e-324, 1e22]},
    "nulls": {"v": None, "w": [None, {}]},
    "deep": nested(90),
    "long": {"k" * 10_000: "v" * 100_000},
}
UNSTORABLE = {
    "nul": "a\0b",
    "surrogate": "a\ud800b",
    "nan": float("nan"),
    "infinity": float("inf"),
    "beyond floats": 10**400,
    "inexact": 1e23,
    "nul key": {"a\0": 1},
    "surrogate key": {"a\ud800": 1},
}


@pytest.mark.parametrize("name", KEPT)
def test_metadata_is_kept_exactly_and_found_again(client, http, name):
    metadata = KEPT[name] | {"mark": unique()}
    for kind, body in [("thread", {}), ("assistant", {"graph_id": "steps"})]:
        key = read(send(http, f"/{kind}s", body | {"metadata": metadata}))[f"{kind}_id"]

        [found] = read(send(http, f"/{kind}s/search", {"metadata": metadata}))
        assert (found[f"{kind}_id"], found["metadata"]) == (key, metadata)

    path = f"/threads/{client.threads.create()['thread_id']}"
    body = {"assistant_id": "steps", "input": EMPTY, "metadata": metadata}
    assert "log" in read(send(http, f"{path}/runs/wait", body))
    assert read(http.get(f"{path}/runs"))[0]["metadata"].items() >= metadata.items()


@pytest.mark.parametrize("name", UNSTORABLE)
def test_what_a_column_cannot_keep_is_refused_by_name(client, http, thread, name):
    value = UNSTORABLE[name]
    places = [
        ("POST", "/threads", "metadata"),
        ("PATCH", f"/threads/{thread}", "metadata"),
        ("POST", "/threads/search", "metadata"),
        ("POST", "/threads/count", "values"),
        ("POST", f"/threads/{thread}/history", "metadata"),
        ("POST", f"/threads/{thread}/runs", "metadata"),
        ("POST", "/assistants", "metadata"),
        ("POST", "/assistants", "context"),
        ("POST", "/assistants", "config"),
    ]
    for method, path, field in places:
        body = {"assistant_id": "steps"} if path.endswith("runs") else {"graph_id": "steps"}
        response = send(http, path, body | {field: {"v": value}}, method)

        assert response.status_code == 422, (path, field)
        assert response.json()["detail"].startswith(field)
    assert client.runs.list(thread) == []


@pytest.mark.parametrize("text", ["a\0b", "a\ud800b"], ids=ascii)
def test_a_name_that_a_column_cannot_keep_is_refused(client, http, thread, text):
    finish(client, thread)
    path, run = f"/threads/{thread}", {"assistant_id": "steps", "input": EMPTY}
    requests = [
        ("/assistants", {"graph_id": text}),
        ("/assistants", {"graph_id": "steps", "name": text}),
        ("/assistants", {"graph_id": "steps", "description": text}),
        ("/assistants/search", {"name": text}),
        (f"{path}/state", {"as_node": text}),
        (f"{path}/state/checkpoint", {"checkpoint": {"checkpoint_ns": text}}),
        (f"{path}/history", {"before": text}),
        (f"{path}/runs", {"assistant_id": text}),
        (f"{path}/runs", run | {"checkpoint_id": text}),
        (f"{path}/runs", run | {"interrupt_before": [text]}),
    ]

    assert [send(http, *request).status_code for request in requests] == [422] * len(requests)


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_matched_as_data(client, thread, key):
    mark = {"mark": unique()}
    client.threads.update(thread, metadata=mark | {key: True})
    finish(client, thread, metadata={key: "x"})

    def found(value):
        return client.threads.count(metadata=mark | {key: value})

    assert [found(x) for x in (True, "true", 1, None, [True], {})] == [1, 0, 0, 0, 0, 0]
    assert client.threads.get_history(thread, metadata={key: "x"})
    assert not client.threads.get_history(thread, metadata={key: "y"})


@pytest.mark.parametrize("graph_id", [5, ["steps"], "gone", ""])
def test_a_thread_that_names_no_real_graph_breaks_no_read(client, http, graph_id):
    thread = client.threads.create(metadata={"graph_id": graph_id})["thread_id"]

    expected = 404 if isinstance(graph_id, str) else 200
    assert http.get(f"/threads/{thread}/state").status_code == expected
    assert client.runs.wait(thread, "steps", input=EMPTY)["log"]


def contains(whole, part):
    """Postgres's rule, from its manual. Both databases must agree with it."""
    match part, whole:
        case dict(), dict():
            return all(key in whole and contains(whole[key], part[key]) for key in part)
        case list(), list():
            return all(any(contains(item, wanted) for item in whole) for wanted in part)
        case (bool(), _) | (_, bool()):
            return part is whole
    return part == whole


# Few distinct values, so that one often contains another.
DOCUMENTS = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "1", "true", "é"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("a1"), inner, max_size=2)
    ),
    max_leaves=5,
)


@settings(SEEDED, max_examples=15)
@given(st.lists(DOCUMENTS, min_size=6, max_size=6))
@pytest.mark.slow
def test_containment_is_the_same_on_every_database(client, documents):
    mark = {"mark": unique()}
    for number, document in enumerate(documents):
        client.threads.create(metadata=mark | {"n": number, "v": document})

    for part in [*documents, [], {}, [1], {"a": 1}]:
        found = client.threads.search(metadata=mark | {"v": part})
        expected = {n for n, whole in enumerate(documents) if contains(whole, part)}
        assert {row["metadata"]["n"] for row in found} == expected

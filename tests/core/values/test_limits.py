import pytest

from tests.core.values.support import nested, read, send
from tests.support.api import unique

MEBIBYTE = 1024 * 1024


def test_the_depth_limit_is_a_hundred_levels(client, http):
    mark = {"mark": unique()}
    read(send(http, "/threads", {"metadata": mark | nested(99)}))

    response = send(http, "/threads", {"metadata": mark | nested(100)})

    assert response.status_code == 422
    assert "100 levels" in response.json()["detail"]
    assert len(client.threads.search(metadata=mark)) == 1


def test_brackets_in_text_are_not_nesting(client):
    assert client.runs.wait(None, "echo", input={"value": "[{" * 500})["copy"] == "[{" * 500


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_above_the_size_limit_is_refused_and_stores_nothing(client, http, is_chunked):
    key = unique()
    pieces = [b'{"thread_id": "%b"' % key.encode(), *[b" " * MEBIBYTE] * 25, b"}"]

    response = http.post("/threads", content=iter(pieces) if is_chunked else b"".join(pieces))

    assert response.status_code == 413
    assert "MAX_BODY_BYTES" in response.json()["detail"]
    assert client.threads.search(ids=[key]) == []


def test_a_body_just_below_the_size_limit_is_taken(http):
    assert read(http.post("/threads", content=b"{" + b" " * (25 * MEBIBYTE - 2) + b"}"))


@pytest.mark.parametrize(
    ("body", "saying"),
    [
        (b"{", "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b"[" * 100_000, "100 levels"),
        (b'{"a": %b}' % (b"9" * 5000), "digits"),
        (b"[]", "The body"),
        (b"null", "The body"),
        (b'"text"', "The body"),
        (b'{"metadata": []}', "metadata"),
        (b'{"ttl": {"ttl": NaN}}', "ttl"),
        (b'{"ttl": {"ttl": 1e300}}', "ttl"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_body_is_refused_with_its_cause(http, body, saying):
    response = http.post("/threads", content=body)

    assert response.status_code == 422
    assert saying in response.json()["detail"]


@pytest.mark.parametrize(
    "fields",
    [
        {"after_seconds": -1},
        {"after_seconds": 1e300},
        {"after_seconds": float("nan")},
        {"config": {"recursion_limit": 0}},
        {"config": {"recursion_limit": 10**30}},
        {"stream_mode": "nothing"},
        {"multitask_strategy": "nothing"},
        {"command": {"goto": 5}},
    ],
    ids=str,
)
def test_a_run_with_a_field_out_of_range_is_not_stored(client, http, thread, fields):
    response = send(http, f"/threads/{thread}/runs", {"assistant_id": "steps", **fields})

    assert response.status_code == 422
    assert response.json()["detail"].startswith(*fields)
    assert client.runs.list(thread) == []


@pytest.mark.parametrize("page", [{"limit": 0}, {"limit": 1001}, {"offset": -1}, {"offset": 2**63}])
def test_a_page_out_of_range_is_refused(http, thread, page):
    assert send(http, "/threads/search", page).status_code == 422
    assert http.get(f"/threads/{thread}/runs", params=page).status_code == 422

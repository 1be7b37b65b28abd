import pytest

from tests.support.api import ALL_STEPS, EMPTY, finish, log_of, race, refused, unique
from tests.support.features import needs_newer_sdk


def seeded(client, *updates, **options):
    steps = [{"updates": [{"values": None, **update}]} for update in updates]
    return client.threads.create(graph_id="steps", supersteps=steps, **options)


def test_a_taken_id_is_refused_or_left_alone(client):
    made = client.threads.create(metadata={"n": 1})
    again = {"thread_id": made["thread_id"], "metadata": {"n": 2}}

    with refused(409):
        client.threads.create(**again)
    assert client.threads.create(if_exists="do_nothing", **again) == made


@needs_newer_sdk
def test_a_patch_merges_top_level_keys(client):
    key = client.threads.create(metadata={"a": {"x": 1}, "b": 1})["thread_id"]

    assert client.threads.update(key, metadata={"a": {"y": 2}}, return_minimal=True) is None
    assert client.threads.get(key)["metadata"] == {"a": {"y": 2}, "b": 1}


@needs_newer_sdk
def test_a_time_to_live_is_shown_on_request(client):
    key = client.threads.create(ttl=60)["thread_id"]
    assert "ttl" not in client.threads.get(key)

    client.threads.update(key, metadata={}, ttl={"ttl": 90, "strategy": "keep_latest"})

    ttl = client.threads.get(key, include=["ttl"])["ttl"]
    assert (ttl["ttl_minutes"], ttl["strategy"]) == (90, "keep_latest")


@needs_newer_sdk
def test_a_null_time_to_live_removes_it(client, http):
    key = client.threads.create(ttl=60)["thread_id"]

    http.patch(f"/threads/{key}", json={"ttl": None, "metadata": None}).raise_for_status()

    assert client.threads.get(key, include=["ttl"])["ttl"] is None


@pytest.mark.parametrize("state", [{"values": {"log": []}}, {"messages": [{"content": "Hi"}]}])
def test_a_patch_of_the_state_is_sent_to_the_route_for_it(http, thread, state):
    with refused(422, "/state"):
        http.patch(f"/threads/{thread}", json=state).raise_for_status()


def test_an_empty_list_of_ids_matches_no_thread(http, thread):
    assert http.post("/threads/search", json={"ids": []}).json() == []
    assert http.post("/threads/count", json={"ids": []}).json() == 0


def test_a_search_filters_sorts_and_pages(client):
    mark = {"mark": unique()}
    new, failed, done = (client.threads.create(metadata=mark)["thread_id"] for _ in range(3))
    finish(client, done)
    finish(client, failed, context={"fail": "no"})

    def found(**query):
        return [x["thread_id"] for x in client.threads.search(metadata=mark, **query)]

    assert found() == [done, failed, new]
    assert found(limit=1, offset=1) == found(status="error") == [failed]
    assert found(ids=[new, done]) == [done, new]
    assert found(values={"log": ["three"]}) == [done]
    assert found(sort_by="state_updated_at", sort_order="asc") == [new, done, failed]
    assert found(sort_by="updated_at", sort_order="desc") == [failed, done, new]
    assert found(sort_by="thread_id", sort_order="asc") == sorted([new, failed, done])
    assert found(sort_by="status", sort_order="asc")[0] == failed
    assert client.threads.count(metadata=mark, values={"log": ["one"]}, status="idle") == 1


@needs_newer_sdk
def test_a_search_selects_and_extracts(client, thread):
    finish(client, thread)
    paths = {"last": "values.log[-1]", "graph": "metadata.graph_id", "none": "values.log[9].x"}

    assert client.threads.search(ids=[thread], select=["status"], extract=paths) == [
        {"status": "idle", "extracted": {"last": "three", "graph": "steps", "none": None}}
    ]
    with refused(422, "extract"):
        client.threads.search(extract={"x": "secrets.key"})


def test_a_large_state_is_found_by_its_values(client, thread):
    finish(client, thread, input={"log": ["x" * 100_000, mark := unique()]})

    assert [x["thread_id"] for x in client.threads.search(values={"log": [mark]})] == [thread]


def test_supersteps_make_a_history_that_a_run_continues(client):
    made = seeded(
        client,
        {"as_node": "__start__", "values": {"log": ["in"]}},
        {"as_node": "one", "command": {"update": {"log": ["seeded"]}}},
    )

    assert (made["values"], made["status"]) == ({"log": ["in", "seeded"]}, "interrupted")
    assert len(client.threads.get_history(made["thread_id"])) == 2
    assert client.runs.wait(made["thread_id"], "steps")["log"] == ["in", "seeded", "two", "three"]


def test_a_superstep_can_send_work_to_a_node(client):
    update = {"as_node": "idle", "values": None, "command": {"goto": {"node": "sent", "input": 7}}}
    made = client.threads.create(graph_id="fan", supersteps=[{"updates": [update]}])

    assert client.runs.wait(made["thread_id"], "fan") == {"log": ["sent 7"]}


def test_refused_supersteps_leave_no_thread(client):
    key = unique()
    with refused(400, "nowhere"):
        seeded(client, {"as_node": "one", "values": EMPTY}, {"as_node": "nowhere"}, thread_id=key)

    assert client.threads.create(thread_id=key, graph_id="steps")["values"] is None
    assert client.threads.get_history(key) == []


@pytest.mark.parametrize("graph", ["steps", "delta"])
def test_a_copy_has_the_whole_history_and_a_life_of_its_own(client, thread, graph):
    finish(client, thread, graph)
    log, history = log_of(client, thread), client.threads.get_history(thread)

    copy = client.threads.copy(thread)
    client.threads.delete(thread)

    key = copy["thread_id"]
    assert copy["values"] == {"log": log}
    assert [x["values"] for x in client.threads.get_history(key)] == [x["values"] for x in history]
    assert client.runs.wait(key, graph, input=EMPTY)["log"] == log * 2


def test_a_copy_of_a_paused_thread_is_answered_apart(client, thread):
    finish(client, thread, "nested", input={})
    copy = client.threads.copy(thread)["thread_id"]

    assert client.runs.wait(copy, "nested", command={"resume": "no"}) == {"text": "draft, no"}
    assert client.runs.wait(thread, "nested", command={"resume": "ok"}) == {"text": "draft, ok"}


def test_a_copy_of_a_busy_thread_is_not_busy(client, thread, gate):
    gate.hold(client, thread)

    copy = client.threads.copy(thread)

    assert (copy["status"], copy["values"]) == ("interrupted", {"log": ["one"]})
    assert client.runs.wait(copy["thread_id"], "steps")["log"] == ALL_STEPS


@needs_newer_sdk
def test_pruning_deletes_threads_and_counts_those_that_existed(client, thread):
    finish(client, thread)

    assert client.threads.prune([thread, thread, unique()]) == {"pruned_count": 1}

    client.threads.create(thread_id=thread, graph_id="steps")
    assert client.threads.get_history(thread) == client.runs.list(thread) == []


@pytest.mark.parametrize("graph", ["steps", "delta"])
@needs_newer_sdk
def test_keeping_the_latest_frees_storage_and_keeps_the_state(client, http, thread, graph):
    for _ in range(3):
        finish(client, thread, graph)
    log, before = log_of(client, thread), http.get(f"/threads/{thread}/storage").json()

    assert client.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 1}

    after = http.get(f"/threads/{thread}/storage").json()
    assert after["checkpoints"]["count"] == len(client.threads.get_history(thread)) == 1
    assert after["total_bytes"] < before["total_bytes"]
    assert client.runs.wait(thread, graph, input=EMPTY)["log"] == log + log[: len(log) // 3]


@needs_newer_sdk
def test_keeping_the_latest_keeps_a_question_inside_a_subgraph(client, thread):
    finish(client, thread, "nested", input={})

    client.threads.prune([thread], strategy="keep_latest")

    assert client.runs.wait(thread, "nested", command={"resume": "ok"}) == {"text": "draft, ok"}


def test_storage_adds_up(client, http, thread):
    finish(client, thread)

    storage = http.get(f"/threads/{thread}/storage").json()

    parts = ("checkpoints", "channel_values", "pending_writes")
    assert storage["total_bytes"] == sum(storage[part]["bytes"] for part in parts)
    assert storage["checkpoints"]["count"] == len(client.threads.get_history(thread))
    assert storage["channel_values"]["by_channel"]["log"]["bytes"] > 0


@pytest.mark.parametrize(
    "route",
    [
        *("GET ", "PATCH ", "DELETE ", "POST /copy", "GET /storage", "GET /state", "POST /state"),
        *("GET /history", "POST /history", "GET /stream", "GET /runs"),
    ],
)
def test_an_unknown_thread_is_not_found(http, route):
    method, _, rest = route.partition(" ")
    response = http.request(method, f"/threads/{(key := unique())}{rest}")

    assert (response.status_code, response.json()["detail"]) == (404, f"There is no thread {key}.")


@pytest.mark.parametrize("if_exists", ["raise", "do_nothing"])
def test_of_racing_creates_one_wins(client, if_exists):
    key = unique()
    results = race(
        6, lambda n: client.threads.create(thread_id=key, metadata={"n": n}, if_exists=if_exists)
    )

    winners = [result for result in results if result != 409]
    assert winners == [client.threads.get(key)] * (1 if if_exists == "raise" else 6)


def test_racing_patches_and_runs_lose_no_key(client, thread):
    def change(number):
        client.threads.update(thread, metadata={f"k{number}": number})
        finish(client, thread)

    assert race(6, change) == [None] * 6
    assert client.threads.get(thread)["metadata"].items() >= {(f"k{n}", n) for n in range(6)}
    assert log_of(client, thread) == ALL_STEPS * 6

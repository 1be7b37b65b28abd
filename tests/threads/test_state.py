import pytest

from tests.support.api import ALL_STEPS, EMPTY, finish, log_of, race, refused, unique
from tests.support.features import needs_newer_sdk


def before_node(client, thread, node):
    return next(x for x in client.threads.get_history(thread) if x["next"] == [node])


def test_a_past_state_is_read_by_id_or_by_checkpoint(client, thread):
    finish(client, thread)
    past = before_node(client, thread, "two")

    by_id = client.threads.get_state(thread, checkpoint_id=past["checkpoint_id"])

    assert by_id == client.threads.get_state(thread, past["checkpoint"]) == past
    assert past["values"] == {"log": ["one"]}


@needs_newer_sdk
def test_a_state_gives_only_the_selected_fields(client, thread):
    client.runs.wait(thread, "shaped", input={"question": "q"}, context={"mark": "!"})
    head = client.threads.get_state(thread)
    select, expected = ["values.answer", "next"], {"values": {"answer": "Q!"}, "next": []}

    for place in ({}, {"checkpoint": head["checkpoint"]}, {"checkpoint_id": head["checkpoint_id"]}):
        assert client.threads.get_state(thread, select=select, **place) == expected
    assert client.threads.get_history(thread, limit=1, select=select) == [expected]
    with refused(422, "select"):
        client.threads.get_state(thread, select=["nothing"])


def test_an_unknown_checkpoint_is_not_found(client, thread):
    finish(client, thread)
    place = {"checkpoint_id": unique()}

    with refused(404, "no checkpoint"):
        client.threads.get_state(thread, **place)
    with refused(404, "no checkpoint"):
        client.threads.update_state(thread, EMPTY, **place)
    with refused(404, "no checkpoint"):
        client.runs.create(thread, "steps", **place)
    assert client.threads.get(thread)["status"] == "idle"


def test_history_takes_before_in_three_forms(client, thread):
    finish(client, thread)
    history = client.threads.get_history(thread)
    place = history[1]["checkpoint"]

    for before in (place["checkpoint_id"], place, {"configurable": place}):
        assert client.threads.get_history(thread, before=before, limit=2) == history[2:4]


def test_history_is_read_with_a_get_too(client, http, thread):
    finish(client, thread)
    history = client.threads.get_history(thread)
    query = {"limit": 2, "before": history[0]["checkpoint_id"]}

    assert http.get(f"/threads/{thread}/history", params=query).json() == history[1:3]


def test_history_is_filtered_by_metadata(client, thread):
    first = finish(client, thread, metadata={"turn": 1})
    finish(client, thread, metadata={"turn": 2})

    found = client.threads.get_history(thread, metadata={"turn": 1, "source": "loop"}, limit=3)

    assert [state["metadata"]["run_id"] for state in found] == [first] * 3


def test_an_update_goes_through_the_reducer_and_sets_what_is_next(client, thread):
    finish(client, thread)

    made = client.threads.update_state(thread, {"log": ["edit"]}, as_node="two")

    state, row = client.threads.get_state(thread), client.threads.get(thread)
    assert (state["checkpoint"], state["next"]) == (made["checkpoint"], ["three"])
    assert (row["status"], row["values"]) == ("interrupted", {"log": [*ALL_STEPS, "edit"]})


def test_an_update_clears_a_failure(client, thread):
    finish(client, thread, context={"fail": "broken"})
    assert client.threads.get_state(thread)["tasks"][0]["error"] == "ValueError('broken')"

    client.threads.update_state(thread, {"log": ["by hand"]}, as_node="three")

    assert client.threads.get(thread).items() >= {"status": "idle", "error": None}.items()


def test_an_update_is_refused_with_its_reason(client, thread, gate):
    with refused(400, "no graph"):
        client.threads.update_state(thread, EMPTY)
    run = gate.hold(client, thread)
    with refused(409, "running run"):
        client.threads.update_state(thread, EMPTY)
    gate.open()
    client.runs.join(thread, run)
    with refused(400, "nowhere"):
        client.threads.update_state(thread, EMPTY, as_node="nowhere")


@pytest.mark.parametrize(("graph", "rest"), [("steps", ["two", "three"]), ("delta", ["two"])])
def test_a_fork_leaves_the_old_branch_as_it_was(client, thread, graph, rest):
    finish(client, thread, graph)
    old, past = client.threads.get_state(thread), before_node(client, thread, "two")

    fork = client.threads.update_state(thread, {"log": ["fork"]}, checkpoint=past["checkpoint"])
    result = client.runs.wait(thread, graph, checkpoint=fork["checkpoint"])

    assert result["log"] == log_of(client, thread) == ["one", "fork", *rest]
    assert client.threads.get_state(thread, old["checkpoint"])["values"] == old["values"]


@pytest.mark.parametrize("form", ["checkpoint", "checkpoint_id", "config"])
def test_a_run_replays_from_a_past_checkpoint(client, thread, form):
    finish(client, thread)
    past = before_node(client, thread, "three")
    finish(client, thread)
    past["config"] = {"configurable": past["checkpoint"]}

    assert client.runs.wait(thread, "steps", **{form: past[form]})["log"] == ALL_STEPS
    assert client.threads.get(thread)["values"] == {"log": ALL_STEPS}


def test_a_checkpoint_cannot_name_another_thread(client, thread):
    other = client.threads.create()["thread_id"]
    finish(client, other)
    finish(client, thread)

    with refused(404):
        client.threads.get_state(thread, client.threads.get_state(other)["checkpoint"])


def test_a_subgraphs_state_and_history_are_read(client, thread):
    finish(client, thread, "deep", input={})

    middle = client.threads.get_state(thread, subgraphs=True)["tasks"][0]["state"]
    inner = middle["tasks"][0]["state"]

    assert (inner["values"], inner["next"]) == ({"text": "draft"}, ["review"])
    assert client.threads.get_state(thread, inner["checkpoint"])["values"] == inner["values"]
    namespace = {"checkpoint_ns": inner["checkpoint"]["checkpoint_ns"]}
    history = client.threads.get_history(thread, checkpoint=namespace)
    assert [state["next"] for state in history] == [["review"], ["write"], ["__start__"]]
    with refused(400, "nowhere not found"):
        client.threads.update_state(thread, {}, checkpoint={"checkpoint_ns": "nowhere:1"})


@pytest.mark.parametrize("graph", ["nested", "sync_parent"])
def test_a_subgraphs_state_is_edited_before_it_is_answered(client, thread, graph):
    finish(client, thread, graph, input={})
    inner = client.threads.get_state(thread)["tasks"][0]["checkpoint"]

    client.threads.update_state(thread, {"text": "edited"}, checkpoint=inner)

    assert client.runs.wait(thread, graph, command={"resume": "ok"}) == {"text": "edited, ok"}


@pytest.mark.slow
def test_racing_updates_apply_one_after_another(client, thread):
    finish(client, thread)

    def edit(number):
        for turn in range(3):
            client.threads.update_state(thread, {"log": [number * 3 + turn]}, as_node="three")

    assert race(6, edit) == [None] * 6

    log = log_of(client, thread)
    assert sorted(log[3:]) == list(range(18))
    assert client.threads.get(thread)["values"] == {"log": log}


def test_an_update_that_races_a_run_is_kept_or_refused(client, thread):
    finish(client, thread)

    def change(number):
        if number == 0:
            return finish(client, thread)
        return client.threads.update_state(thread, {"log": [number]}, as_node="three")

    results = race(5, change)

    log = log_of(client, thread)
    assert [entry for entry in log if entry in ALL_STEPS] == ALL_STEPS * 2
    assert set(log) - set(ALL_STEPS) == {n for n in range(1, 5) if results[n] != 409}
    assert client.threads.get(thread)["values"] == {"log": log}

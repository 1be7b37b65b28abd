from datetime import datetime, timedelta

import pytest

from tests.support.api import (
    ALL_STEPS,
    EMPTY,
    data_of,
    finish,
    log_of,
    refused,
    status_of,
    unique,
)
from tests.support.features import needs_newer_sdk


def test_a_graph_learns_where_it_runs_and_a_client_cannot_say_otherwise(client, thread):
    forged = {"thread_id": "x", "run_id": "x", "graph_id": "x", "langgraph_auth_user_id": "x"}
    config = {"configurable": forged | {"__pregel_checkpointer": None}, "metadata": forged}

    run = finish(client, thread, "probe", input={}, config=config, metadata={"run_id": "x"})

    seen = client.threads.get_state(thread)["values"]["seen"]
    place = {"thread_id": thread, "run_id": run, "graph_id": "probe"}
    assert seen["configurable"].items() >= (place | {"langgraph_auth_user_id": ""}).items()
    assert seen["metadata"].items() >= (place | {"run_attempt": 1}).items()


def test_runs_are_listed_by_status_with_chosen_fields(client, thread):
    first, failed, last = (finish(client, thread, context={"fail": x}) for x in ("", "no", ""))

    def listed(**query):
        return [run["run_id"] for run in client.runs.list(thread, **query)]

    assert listed() == [last, failed, first]
    assert listed(status="success", offset=1) == [first]
    assert client.runs.list(thread, limit=1, select=["run_id", "status"]) == [
        {"run_id": last, "status": "success"}
    ]


def test_a_failure_is_told_and_the_thread_goes_on_from_it(client, thread):
    result = client.runs.wait(
        thread, "steps", input=EMPTY, context={"fail": "broken"}, raise_error=False
    )

    error = {"error": "ValueError", "message": "broken"}
    assert result == {"__error__": error}
    assert client.threads.get(thread).items() >= {"status": "error", "error": error}.items()
    assert client.runs.wait(thread, "steps")["log"] == ALL_STEPS
    assert client.threads.get(thread).items() >= {"status": "idle", "error": None}.items()


@needs_newer_sdk
def test_the_recursion_limit_is_obeyed(client, thread):
    with pytest.raises(Exception, match="GraphRecursionError"):
        client.runs.wait(thread, "steps", input=EMPTY, config={"recursion_limit": 2})


def test_joining_an_old_run_gives_its_own_result(client, thread):
    first = finish(client, thread)
    finish(client, thread)

    assert client.runs.join(thread, first) == {"log": ALL_STEPS}


def test_a_missing_thread_is_made_only_if_asked(client):
    key = unique()
    with refused(404, "no thread"):
        client.runs.create(key, "steps", input=EMPTY)

    finish(client, key, if_not_exists="create")

    assert client.threads.get(key)["values"] == {"log": ALL_STEPS}


@pytest.mark.parametrize("route", ["GET ", "DELETE ", "GET /join", "GET /stream", "POST /cancel"])
def test_a_run_is_not_found_on_another_thread(client, http, thread, gate, route):
    run, other = gate.hold(client, thread), client.threads.create()["thread_id"]
    method, _, rest = route.partition(" ")

    assert http.request(method, f"/threads/{other}/runs/{run}{rest}").status_code == 404
    assert http.request(method, f"/threads/{thread}/runs/{unique()}{rest}").status_code == 404
    assert status_of(client, thread, run) == "running"


@pytest.mark.parametrize(("on_completion", "kept"), [(None, 0), ("delete", 0), ("keep", 1)])
def test_a_stateless_runs_thread_stays_only_if_asked(client, on_completion, kept):
    made = {}
    result = client.runs.wait(
        None, "steps", input=EMPTY, on_completion=on_completion, on_run_created=made.update
    )

    assert result == {"log": ALL_STEPS}
    assert len(client.threads.search(ids=[made["thread_id"]])) == kept


def test_a_batch_starts_all_of_its_runs_or_none(client):
    mark = {"mark": unique()}
    good = [
        {"assistant_id": "steps", "input": {"log": [n]}, "metadata": mark, "on_completion": "keep"}
        for n in range(3)
    ]
    with refused(404, "no assistant"):
        client.runs.create_batch([*good, {"assistant_id": unique()}])
    assert client.threads.count(metadata=mark) == 0

    runs = client.runs.create_batch(good)

    assert [client.runs.join(x["thread_id"], x["run_id"])["log"][0] for x in runs] == [0, 1, 2]


@pytest.mark.slow
def test_a_delayed_run_starts_no_earlier_than_asked(client, thread):
    run = client.runs.create(thread, "steps", input=EMPTY, after_seconds=1)
    client.runs.join(thread, run["run_id"])

    started = datetime.fromisoformat(client.threads.get_history(thread)[-1]["created_at"])
    assert started >= datetime.fromisoformat(run["created_at"]) + timedelta(seconds=1)


def test_a_later_run_overtakes_a_delayed_one(client, thread):
    delayed = client.runs.create(thread, "steps", input=EMPTY, after_seconds=3600)["run_id"]

    assert client.runs.wait(thread, "steps", input=EMPTY) == {"log": ALL_STEPS}

    assert status_of(client, thread, delayed) == "pending"
    assert client.threads.get(thread)["status"] == "busy"
    client.runs.cancel(thread, delayed, wait=True)
    assert client.threads.get(thread)["status"] == "idle"


@pytest.mark.slow
def test_an_overtaken_run_still_runs_and_streams(client, thread):
    options = {"input": {"log": ["late"]}, "after_seconds": 2, "stream_resumable": True}
    delayed = client.runs.create(thread, "steps", **options)["run_id"]
    finish(client, thread)

    parts = list(client.runs.join_stream(thread, delayed, last_event_id="-1"))

    assert [part.id for part in parts] == list("01234")
    assert parts[-1].data["log"][-4:] == ["late", *ALL_STEPS]
    assert len(log_of(client, thread)) == 7


@pytest.mark.parametrize(
    ("options", "checkpoints"),
    [({"durability": "sync"}, 5), ({"durability": "async"}, 5), ({"durability": "exit"}, 1)],
)
def test_durability_decides_how_many_checkpoints_are_kept(client, thread, options, checkpoints):
    finish(client, thread, **options)

    assert len(client.threads.get_history(thread)) == checkpoints
    assert log_of(client, thread) == ALL_STEPS


@pytest.mark.parametrize(
    ("breakpoints", "log"),
    [
        ({"interrupt_before": ["two"]}, ["one"]),
        ({"interrupt_after": ["two"]}, ["one", "two"]),
        ({"interrupt_before": "*"}, []),
        ({"interrupt_after": "*"}, ["one"]),
    ],
)
def test_a_breakpoint_pauses_and_no_input_goes_on(client, thread, breakpoints, log):
    assert client.runs.wait(thread, "steps", input=EMPTY, **breakpoints) == {"log": log}
    assert client.threads.get(thread)["status"] == "interrupted"
    assert client.runs.wait(thread, "steps") == {"log": ALL_STEPS}


@pytest.mark.parametrize(
    "options",
    [
        {"input": EMPTY, "interrupt_before": ["tow"]},
        {"input": EMPTY, "interrupt_after": ["one", "tow"]},
        {"command": {"goto": "tow"}},
        {"command": {"goto": [{"node": "tow", "input": {}}]}},
    ],
)
def test_a_misspelt_node_is_refused_rather_than_passed_over(client, thread, options):
    with refused(422, "no node 'tow'"):
        client.runs.create(thread, "steps", **options)


@pytest.mark.parametrize("update", [{"log": ["set"]}, [["log", ["set"]]]])
def test_a_command_updates_and_jumps(client, thread, update):
    finish(client, thread)

    result = client.runs.wait(thread, "steps", command={"update": update, "goto": "three"})

    assert result["log"] == [*ALL_STEPS, "set", "three"]


def test_a_command_sends_to_nodes(client, thread):
    finish(client, thread, "fan")
    sends = [{"node": "sent", "input": n} for n in range(2)]

    assert client.runs.wait(thread, "fan", command={"goto": sends})["log"] == ["sent 0", "sent 1"]


def test_contradictory_fields_are_refused(client, thread):
    with refused(400, "either `context`"):
        client.runs.create(thread, "steps", context={"a": 1}, config={"configurable": {"a": 2}})
    with refused(422, "neither a UUID"):
        client.runs.create(thread, "nothing")
    assert client.runs.list(thread) == []


def test_an_output_schema_shapes_results_and_streams_but_not_the_state(client, thread):
    options = {"input": {"question": "q"}, "context": {"mark": "!", "unknown": 1}}

    assert client.runs.wait(thread, "shaped", **options) == {"answer": "Q!"}
    parts = list(client.runs.stream(thread, "shaped", **options))
    assert parts[-1].data == client.runs.join(thread, parts[0].data["run_id"]) == {"answer": "Q!"}
    assert client.threads.get(thread)["values"]["scratch"] == "private"


def test_a_context_with_defaults_need_not_be_given(client):
    assert client.runs.wait(None, "shaped", input={"question": "q"}) == {"answer": "Q."}


def test_the_functional_api_remembers_pauses_and_streams(client, thread):
    assert client.runs.wait(thread, "functional", input={"number": 1}) == {"total": 2}

    paused = client.runs.wait(thread, "functional", input={"number": 2, "asks": True})
    assert paused["__interrupt__"][0]["value"] == "How much more?"
    answer = {"command": {"resume": 10}, "stream_mode": "updates"}
    parts = list(client.runs.stream(thread, "functional", **answer))

    assert data_of(parts, "updates")[-1] == {"functional": {"total": 16}}
    assert client.runs.join(thread, parts[0].data["run_id"]) == {"total": 16}
    assert client.threads.get(thread)["status"] == "idle"


def test_a_subgraph_without_a_checkpointer_runs(client, thread):
    for turn in (1, 2):
        assert client.runs.wait(thread, "unsaved_child", input=EMPTY) == {
            "log": ["one", "three"] * turn
        }


def test_a_delta_channel_is_whole_across_its_snapshots(client, thread):
    expected = []
    for turn in range(5):
        expected += [turn, "one", "two"]
        assert client.runs.wait(thread, "delta", input={"log": [turn]}) == {"log": expected}

    assert log_of(client, thread) == expected
    assert client.threads.get(thread)["values"] == {"log": expected}

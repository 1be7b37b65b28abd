"""Cancelling, deleting, and a second run on a busy thread."""

from contextlib import ExitStack

import pytest

from tests.support.api import (
    ALL_STEPS,
    EMPTY,
    events,
    finish,
    log_of,
    race,
    refused,
    status_of,
    unique,
)
from tests.support.features import needs_newer_sdk
from tests.support.services import eventually


def test_a_cancel_stops_the_node_and_keeps_the_steps_before_it(client, thread, gate):
    run = gate.hold(client, thread)

    client.runs.cancel(thread, run, wait=True)

    gate.wait_until("cancelled")
    assert status_of(client, thread, run) == client.threads.get(thread)["status"] == "interrupted"
    assert client.runs.join(thread, run) == {"log": ["one"]}
    assert client.runs.wait(thread, "steps") == {"log": ALL_STEPS}
    with refused(404):
        client.runs.cancel(thread, run)


@pytest.mark.parametrize("graph", ["steps", "delta"])
def test_a_rollback_leaves_the_thread_as_it_was(client, thread, gate, graph):
    finish(client, thread, graph)
    history, values = client.threads.get_history(thread), client.threads.get(thread)["values"]
    run = gate.hold(client, thread, graph, input={"log": ["undone"]})

    client.runs.cancel(thread, run, wait=True, action="rollback")

    gate.wait_until("cancelled")
    assert client.threads.get_history(thread) == history
    assert client.threads.get(thread).items() >= {"status": "idle", "values": values}.items()
    assert client.runs.wait(thread, graph, input=EMPTY)["log"] == values["log"] * 2
    with refused(404):
        client.runs.get(thread, run)


def graph_of(client, thread):
    shown = client.threads.get(thread)
    return shown["metadata"], shown["config"]


def put_off(client, thread, graph, **options):
    options |= {"input": {}, "context": {"for": graph}, "after_seconds": 3600}
    return client.runs.create(thread, graph, **options)["run_id"]


@pytest.mark.parametrize("origin", ["run", "create", "patch", "copy"])
def test_withdrawn_runs_give_the_thread_its_graph_back(client, origin):
    thread = client.threads.create(graph_id="steps")["thread_id"]
    if origin != "create":
        finish(client, thread, context={"tone": "dry"})
    if origin == "patch":
        client.threads.update(thread, metadata={"graph_id": "fan"})
    if origin == "copy":
        thread = client.threads.copy(thread)["thread_id"]
    before = graph_of(client, thread)
    first, second, third = (put_off(client, thread, x) for x in ("echo", "probe", "chat"))

    client.runs.cancel(thread, first)
    assert graph_of(client, thread)[0]["graph_id"] == "chat"
    client.runs.cancel(thread, third, action="rollback")
    assert graph_of(client, thread)[0]["graph_id"] == "probe"
    client.runs.cancel(thread, second)
    assert graph_of(client, thread) == before
    client.runs.delete(thread, finish(client, thread, "echo", input={}))
    assert graph_of(client, thread) == before


def test_a_run_that_displaces_its_twin_keeps_the_thread_on_its_graph(client, thread):
    finish(client, thread)
    put_off(client, thread, "echo")
    switched = graph_of(client, thread)

    put_off(client, thread, "echo", multitask_strategy="rollback")

    assert graph_of(client, thread) == switched
    client.threads.delete(thread)


def test_deleting_a_run_deletes_its_checkpoints(client, thread):
    first, second = finish(client, thread), finish(client, thread)

    client.runs.delete(thread, second)
    assert client.threads.get(thread)["values"] == {"log": ALL_STEPS}

    client.runs.delete(thread, first)
    assert client.threads.get(thread)["values"] is None
    assert client.threads.get_history(thread) == client.runs.list(thread) == []


@pytest.mark.parametrize("graph", ["steps", "delta"])
def test_deleting_an_earlier_run_keeps_the_later_state(client, thread, graph):
    first, _ = finish(client, thread, graph), finish(client, thread, graph)
    log = log_of(client, thread)

    client.runs.delete(thread, first)

    assert log_of(client, thread) == log


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("pending", ["running", "interrupted"]),
        ("running", ["interrupted", "pending"]),
        ("all", ["interrupted", "interrupted"]),
    ],
)
@needs_newer_sdk
def test_runs_are_cancelled_by_status(client, thread, gate, status, expected):
    running = gate.hold(client, thread)
    pending = client.runs.create(thread, "steps", input=EMPTY, after_seconds=3600)["run_id"]

    client.runs.cancel_many(status=status)

    eventually(lambda: [status_of(client, thread, run) for run in (running, pending)], expected)
    client.threads.delete(thread)


@needs_newer_sdk
def test_runs_are_cancelled_by_id(client, thread, gate):
    first = gate.hold(client, thread)
    second, third = (client.runs.create(thread, "steps", input=EMPTY)["run_id"] for _ in range(2))

    client.runs.cancel_many(thread_id=thread, run_ids=[first, second], action="rollback")

    assert client.runs.join(thread, third) == {"log": ALL_STEPS}
    assert [run["run_id"] for run in client.runs.list(thread)] == [third]
    with refused(422, "either"):
        client.runs.cancel_many(thread_id=thread)


def test_enqueued_runs_go_in_order(client, thread, gate):
    gate.hold(client, thread)
    runs = [client.runs.create(thread, "steps", input={"log": [n]})["run_id"] for n in range(3)]
    assert {status_of(client, thread, run) for run in runs} == {"pending"}

    gate.open()

    assert client.runs.join(thread, runs[-1])["log"][3::4] == [0, 1, 2]


@pytest.mark.parametrize(
    ("strategy", "kept", "statuses"),
    [
        ("interrupt", ["one"], ["success", "interrupted", "interrupted"]),
        ("rollback", [], ["success"]),
    ],
)
def test_a_new_run_displaces_every_earlier_one(client, thread, gate, strategy, kept, statuses):
    gate.hold(client, thread)
    client.runs.create(thread, "steps", input={"log": ["queued"]})

    result = client.runs.wait(thread, "steps", input={"log": ["new"]}, multitask_strategy=strategy)

    assert result["log"] == [*kept, "new", *ALL_STEPS]
    assert [run["status"] for run in client.runs.list(thread)] == statuses


def test_of_racing_reject_runs_one_is_accepted(client, gate):
    thread = unique()
    options = {"context": gate.context, "multitask_strategy": "reject", "if_not_exists": "create"}

    results = race(8, lambda _: client.runs.create(thread, "steps", input=EMPTY, **options))

    assert results.count(409) == 7
    assert len(client.runs.list(thread)) == 1


@pytest.mark.parametrize("strategy", ["interrupt", "rollback"])
def test_of_racing_displacing_runs_the_last_finishes(client, thread, gate, strategy):
    options = {"context": gate.context, "multitask_strategy": strategy}
    race(6, lambda n: client.runs.create(thread, "steps", input={"log": [n]}, **options))

    gate.open()

    eventually(lambda: client.threads.get(thread)["status"], "idle")
    last, *others = client.runs.list(thread)
    assert [run["status"] for run in others] == ["interrupted"] * 5 * (strategy == "interrupt")
    assert log_of(client, thread)[-4:] == [*last["kwargs"]["input"]["log"], *ALL_STEPS]


ENDINGS = {
    "cancel": lambda client, thread, run, _: client.runs.cancel(thread, run),
    "rollback": lambda client, thread, run, _: client.runs.cancel(thread, run, action="rollback"),
    "delete run": lambda client, thread, run, _: client.runs.delete(thread, run),
    "delete thread": lambda client, thread, *_: client.threads.delete(thread),
    "prune": lambda client, thread, *_: client.threads.prune([thread]),
    "delete assistant": lambda client, *ids: client.assistants.delete(ids[-1]),
}


@pytest.mark.parametrize("is_started", [True, False])
@pytest.mark.parametrize("ending", ENDINGS)
@needs_newer_sdk
def test_no_follower_outlives_its_run(client, http, thread, gate, ending, is_started):
    assistant = client.assistants.create("steps", context=gate.context)["assistant_id"]
    body = {"assistant_id": assistant, "input": EMPTY, "after_seconds": 0 if is_started else 3600}
    with ExitStack() as stack:
        wait = stack.enter_context(http.stream("POST", f"/threads/{thread}/runs/wait", json=body))
        path = wait.headers["Content-Location"]
        join, stream = (
            stack.enter_context(http.stream("GET", f"{path}/{how}")) for how in ("join", "stream")
        )
        if is_started:
            gate.wait_until("entered")

        ENDINGS[ending](client, thread, path.rpartition("/")[2], assistant)

        wait.read(), join.read()
        assert wait.json() == join.json()
        assert ("__error__" in wait.json()) == (ending != "cancel")
        assert "three" not in str(list(events(stream)))
    if is_started:
        gate.wait_until("cancelled")


def test_nothing_of_a_thread_deleted_mid_run_comes_back(client, http, thread, gate):
    gate.hold(client, thread)
    client.runs.create(thread, "steps", input=EMPTY)

    client.threads.delete(thread)
    client.threads.create(thread_id=thread)
    gate.open()

    assert client.runs.wait(thread, "steps", input=EMPTY) == {"log": ALL_STEPS}
    assert len(client.runs.list(thread)) == 1
    assert http.get(f"/threads/{thread}/storage").json()["checkpoints"]["count"] == 5


def test_runs_that_race_their_assistants_deletion_are_refused_or_go_with_it(client, thread, gate):
    assistant = client.assistants.create("steps", context=gate.context)["assistant_id"]

    def act(number):
        if number == 3:
            return client.assistants.delete(assistant)
        return client.runs.create(thread, assistant, input=EMPTY) and None

    assert set(race(7, act)) <= {None, 404}
    assert client.runs.list(thread) == []
    assert client.threads.get(thread)["status"] == "idle"


def test_runs_that_race_their_threads_deletion_are_refused_or_go_with_it(client, thread, gate):
    def act(number):
        if number == 3:
            return client.threads.delete(thread)
        return client.runs.create(thread, "steps", input=EMPTY, context=gate.context) and None

    assert set(race(7, act)) <= {None, 404}
    client.threads.create(thread_id=thread, graph_id="steps")
    assert client.runs.list(thread) == client.threads.get_history(thread) == []

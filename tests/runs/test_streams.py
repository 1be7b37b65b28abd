import socket
from itertools import islice

import pytest
from langgraph_sdk import get_sync_client

from tests.support.api import (
    ALL_STEPS,
    EMPTY,
    data_of,
    events,
    finish,
    refused,
    status_of,
    until,
)
from tests.support.features import needs_tools_mode
from tests.support.server import COMMAND
from tests.support.services import eventually, free_port

HELLO = {"messages": [{"role": "user", "content": "hello"}]}
REPLAYED = {"stream_mode": ["updates", "custom"], "stream_resumable": True}


def stream(client, graph, mode, given=EMPTY, **options):
    return list(client.runs.stream(None, graph, input=given, stream_mode=mode, **options))


def is_run_done(part):
    return part.data.get("status") == "run_done"


def test_values_updates_and_custom_events_come_in_order(client):
    parts = stream(client, "steps", ["values", "updates", "custom"])

    assert [part.event for part in parts] == [
        *("metadata", "values", "custom"),
        *("updates", "values") * 3,
    ]
    assert [part.id for part in parts] == [str(number) for number in range(9)]
    assert data_of(parts, "updates") == [{name: {"log": [name]}} for name in ALL_STEPS]
    assert data_of(parts, "custom") == [{"progress": 1}]


def test_tasks_checkpoints_and_debug_follow_each_step(client, thread):
    modes = ["tasks", "checkpoints", "debug"]
    parts = list(client.runs.stream(thread, "steps", input=EMPTY, stream_mode=modes))

    assert [task["name"] for task in data_of(parts, "tasks") if "result" in task] == ALL_STEPS
    saved = [x["config"]["configurable"]["checkpoint_id"] for x in data_of(parts, "checkpoints")]
    assert saved[::-1] == [state["checkpoint_id"] for state in client.threads.get_history(thread)]
    assert {x["type"] for x in data_of(parts, "debug")} == {"checkpoint", "task", "task_result"}


def test_tokens_add_up_to_the_reply_in_both_message_modes(client):
    parts = stream(client, "chat", ["messages-tuple", "messages"], HELLO)

    tokens = [
        x["content"] for x, at in data_of(parts, "messages") if at["langgraph_node"] == "speak"
    ]
    assert len(tokens) > 2
    assert "".join(tokens) == data_of(parts, "messages/partial")[-1][0]["content"]
    assert "".join(tokens) == "You said hello"
    assert [message["content"] for [message] in data_of(parts, "messages/complete")] == ["DONE"]
    assert len(data_of(parts, "messages/metadata")) == 2


@needs_tools_mode
def test_tool_events_are_streamed(client):
    started, ended = data_of(stream(client, "chat", "tools", HELLO), "tools")

    assert (started["event"], started["input"]) == ("on_tool_start", {"text": "done"})
    assert (ended["event"], ended["name"], ended["toolCallId"]) == (
        "on_tool_end",
        "shout",
        "call-1",
    )


def test_callback_events_come_beside_other_modes(client):
    parts = stream(client, "chat", ["events", "updates"], HELLO)

    seen = data_of(parts, "events")
    assert (seen[0]["run_id"], seen[0]["name"]) == (parts[0].data["run_id"], "chat")
    assert {"on_chat_model_stream", "on_tool_end"} <= {event["event"] for event in seen}
    assert [list(update) for update in data_of(parts, "updates")] == [["speak"], ["use_tool"]]


@pytest.mark.parametrize(("subgraphs", "levels"), [(False, {0}), (True, {0, 1, 2})])
def test_subgraphs_are_streamed_only_if_asked(client, subgraphs, levels):
    parts = stream(client, "deep", "updates", {}, stream_subgraphs=subgraphs)

    assert {part.event.count("|child:") for part in parts} == levels


def test_a_credential_is_in_no_event(client):
    modes = ["values", "tasks", "checkpoints", "debug", "events", "messages-tuple"]

    assert "hunter2" not in str(
        stream(client, "chat", modes, HELLO, context={"api_key": "hunter2"})
    )


def test_a_failure_is_the_last_event_also_in_a_replay(client, thread):
    options = {"input": EMPTY, "context": {"fail": "broken"}, **REPLAYED}
    live = list(client.runs.stream(thread, "steps", **options))

    assert live[-1][:2] == ("error", {"error": "ValueError", "message": "broken"})
    assert list(client.runs.join_stream(thread, live[0].data["run_id"], last_event_id="-1")) == live


def test_a_replay_starts_after_any_event(client, thread):
    live = list(client.runs.stream(thread, "steps", input=EMPTY, **REPLAYED))
    run = live[0].data["run_id"]
    finish(client, thread)

    for number, part in enumerate(live):
        replay = client.runs.join_stream(thread, run, last_event_id=part.id)
        assert list(replay) == live[number + 1 :]
    with refused(422, "Last-Event-ID"):
        list(client.runs.join_stream(thread, run, last_event_id="yesterday"))


def test_a_joiner_narrows_the_modes_and_keeps_the_ids(client, thread):
    run = finish(client, thread, **REPLAYED)

    parts = client.runs.join_stream(thread, run, stream_mode="updates", last_event_id="0")

    assert [(part.event, part.id) for part in parts] == [("updates", n) for n in "234"]
    with refused(422, "no stream mode"):
        list(client.runs.join_stream(thread, run, stream_mode="nothing"))


def test_a_stateless_stream_is_resumed_at_its_location(http):
    body = {"assistant_id": "steps", "input": EMPTY, **REPLAYED}
    first = http.post("/runs/stream", json=body)

    again = http.get(first.headers["Location"], headers={"Last-Event-ID": "1"})

    assert list(events(again)) == list(events(first))[2:] != []


@pytest.mark.processes
def test_another_server_continues_a_stream_and_replays_it_after_a_restart(
    server, client, thread, gate
):
    def another_server():
        port = str(free_port())
        command = [*COMMAND, "serve", "--host", "127.0.0.1", "-p", port]
        return server.spawn(command, f"http://127.0.0.1:{port}").ready()

    run = gate.hold(client, thread, **REPLAYED)
    process = another_server()
    with get_sync_client(url=process.url, api_key=None) as other:
        parts = other.runs.join_stream(thread, run, last_event_id="1")
        seen = [next(parts)]
        gate.open()
        seen += parts
    process.kill()

    process = another_server()
    with get_sync_client(url=process.url, api_key=None) as other:
        assert list(other.runs.join_stream(thread, run, last_event_id="1")) == seen
    process.stop()
    assert [(part.id, *part.data) for part in seen] == list(zip("234", ALL_STEPS, strict=True))


@pytest.mark.parametrize("route", ["stream", "wait"])
@pytest.mark.parametrize("on_disconnect", [None, "cancel"])
def test_leaving_cancels_a_run_only_if_asked(client, http, thread, gate, route, on_disconnect):
    body = {"assistant_id": "steps", "input": EMPTY, "context": gate.context}
    body["on_disconnect"] = on_disconnect
    with http.stream("POST", f"/threads/{thread}/runs/{route}", json=body) as response:
        gate.wait_until("entered")
    run = response.headers["Content-Location"].rpartition("/")[2]

    if on_disconnect:
        gate.wait_until("cancelled")
    eventually(lambda: http.get("/metrics?format=json").json()["open_streams"], 0)
    gate.open()

    assert client.runs.join(thread, run)["log"] == (["one"] if on_disconnect else ALL_STEPS)


@pytest.mark.parametrize("route", ["stream", "join"])
def test_a_joiner_can_take_the_run_with_it(client, http, thread, gate, route):
    run = gate.hold(client, thread)

    with http.stream("GET", f"/threads/{thread}/runs/{run}/{route}?cancel_on_disconnect=true"):
        pass

    eventually(lambda: status_of(client, thread, run), "interrupted")


def test_a_thread_stream_carries_new_runs_and_ends_with_its_thread(client, http, thread):
    finish(client, thread)
    with http.stream("GET", f"/threads/{thread}/stream") as response:
        parts = events(response)
        runs = [finish(client, thread, stream_mode="custom") for _ in range(2)]
        seen = until(parts, is_run_done) + until(parts, is_run_done)
        client.threads.delete(thread)
        assert list(parts) == []

    assert [part.event for part in seen] == ["metadata", "custom", "metadata"] * 2
    assert [data["run_id"] for data in data_of(seen, "metadata")[::2]] == runs


@pytest.mark.slow
def test_a_quiet_stream_beats_again_and_again(http, thread):
    with http.stream("GET", f"/threads/{thread}/stream") as response:
        assert list(islice(response.iter_lines(), 4)) == [": heartbeat", ""] * 2


@pytest.mark.parametrize("size", [10, 8_000_000])
def test_a_connection_that_is_to_close_gets_its_whole_answer_first(server, client, size):
    thread = client.threads.create(metadata={"text": "x" * size + "end"})["thread_id"]
    request = f"GET /threads/{thread} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"

    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(request.encode())
        answer = connection.makefile("rb").read()
    client.threads.delete(thread)

    assert b"x" * size + b"end" in answer
    assert answer.endswith(b"}")


def test_a_thread_stream_replays_from_the_start_or_from_an_id(client, thread):
    runs = [finish(client, thread) for _ in range(2)]

    def replay(after, **options):
        parts = client.threads.join_stream(thread, last_event_id=after, **options)
        seen = until(parts, lambda part: is_run_done(part) and part.data["run_id"] == runs[-1])
        parts.close()
        return seen

    whole = replay("-")
    assert [part.id for part in whole] == [str(number) for number in range(1, 13)]
    assert replay(whole[3].id) == whole[4:]
    assert replay("-", stream_mode="lifecycle") == [x for x in whole if x.event == "metadata"]


@pytest.mark.parametrize("parameter", ["stream_mode", "stream_modes"])
@pytest.mark.slow
def test_a_thread_stream_tells_of_each_new_state(client, http, thread, parameter):
    with http.stream("GET", f"/threads/{thread}/stream?{parameter}=state_update") as response:
        parts = events(response)
        finish(client, thread)
        assert next(parts).data["state"]["values"] == {"log": ALL_STEPS}

        client.threads.update_state(thread, {"log": ["edit"]})
        assert next(parts).data["state"]["values"] == {"log": [*ALL_STEPS, "edit"]}


def test_a_thread_stream_closes_a_run_that_was_rolled_back(client, http, thread, gate):
    with http.stream("GET", f"/threads/{thread}/stream?stream_modes=lifecycle") as response:
        run = gate.hold(client, thread)
        client.runs.cancel(thread, run, action="rollback")

        assert until(events(response), is_run_done)[-1].data["run_id"] == run

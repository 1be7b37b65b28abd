"""What each channel carries, and how a subscription narrows it."""

import json
import time
from itertools import pairwise

import pytest

from tests.gateways.thread_protocol.support import CHANNELS, data, nodes, statuses, until


def said(*texts):
    return {"messages": [{"type": "human", "content": text} for text in texts]}


def test_values_and_updates_follow_each_step(thread):
    thread.start("steps", {"log": []})

    events = thread.watch("values", "updates")

    assert [x["log"] for x in data(events, "values")] == [[], ["first"], ["first", "second"]]
    assert data(events, "updates") == [
        {"node": "first", "values": {"log": ["first"]}},
        {"node": "second", "values": {"log": ["second"]}},
    ]
    assert data(events, "lifecycle") == [
        {"event": "running", "graph_name": "steps"},
        {"event": "completed", "graph_name": "steps"},
    ]


def test_each_checkpoint_comes_just_before_its_values_and_can_be_forked(thread):
    thread.start("steps")

    events = thread.watch("values", "checkpoints")

    history = thread.http.post(f"{thread.path}/history", json={"limit": 10}).json()[::-1]
    saved = {state["checkpoint"]["checkpoint_id"]: state["values"] for state in history}
    checkpoints = data(events, "checkpoints")
    assert [x["id"] for x in checkpoints] == list(saved)
    assert [x.get("parent_id") for x in checkpoints] == [None, *list(saved)[:-1]]
    pairs = [(a["params"], b["params"]) for a, b in pairwise(events) if b["method"] == "values"]
    assert [saved[a["data"]["id"]] for a, _ in pairs] == [b["data"] for _, b in pairs] != []

    thread.start("steps", {"log": ["fork"]}, config=_from(checkpoints[2]["id"]))
    forked = thread.watch("values", since=events[-1]["seq"])
    assert data(forked, "values")[-1]["log"] == ["first", "fork", "first", "second"]


def _from(checkpoint_id):
    return {"configurable": {"checkpoint_id": checkpoint_id}}


def test_tasks_start_and_finish(thread):
    thread.start("steps")

    tasks = data(thread.watch("tasks"), "tasks")

    assert [(x["name"], x.get("result")) for x in tasks] == [
        ("first", None),
        ("first", {"log": ["first"]}),
        ("second", None),
        ("second", {"log": ["second"]}),
    ]


def test_custom_carries_everything_written_and_a_name_narrows_it(thread):
    thread.start("steps")
    named = {"name": "a|b", "payload": {"name": "a|b", "percent": 50}}

    assert data(thread.watch("custom"), "custom") == [{"payload": "half way\u2028there"}, named]
    assert data(thread.watch("custom:a|b"), "custom") == [named]
    assert data(thread.watch("custom:a"), "custom") == []


def test_a_graphs_own_transformers_run_once_and_feed_extension_channels(thread):
    thread.start("transformed")

    events = thread.watch("custom", "updates")

    assert data(events, "custom") == [{"name": "count", "payload": x} for x in (1, 2, "end")]
    assert [update["node"] for update in data(events, "updates")] == ["first", "second"]


def test_streamed_and_whole_messages_have_the_ids_that_the_state_gives_them(thread):
    thread.start("chat", said("Hi!"))

    events = thread.watch("messages", "values")

    messages = data(events, "messages")
    starts = [(x["role"], x["id"]) for x in messages if x["event"] == "message-start"]
    kept = data(events, "values")[-1]["messages"][1:]
    assert starts == [(message["type"], message["id"]) for message in kept]
    deltas = [x["delta"]["text"] for x in messages if "delta" in x]
    assert deltas == ["H", "i", "!", "Bye.", "Thanks."]


def test_models_that_speak_at_once_from_one_node_can_be_told_apart(thread):
    texts = ["a" * 40, "b" * 40]
    thread.start("chorus", said(*texts))

    open_by_node, by_id = {}, {}
    for params in (x["params"] for x in thread.watch("messages") if x["method"] == "messages"):
        event = params["data"]
        if event["event"] == "message-start":
            open_by_node[params["node"]] = event["id"]
        assert open_by_node[params["node"]] == event["id"]
        by_id[event["id"]] = by_id.get(event["id"], "") + event.get("delta", {}).get("text", "")

    assert sorted(by_id.values()) == texts


def test_a_tool_call_reports_its_progress_and_the_subgraph_that_it_starts(thread):
    thread.start("agent", said("calm"))

    events = thread.watch("tools", "tasks")

    started, delta, finished = data(events, "tools")
    call = {"tool_call_id": "call-1"}
    assert started == call | {
        "event": "tool-started",
        "tool_name": "delegate",
        "input": {"mood": "calm"},
    }
    assert delta == call | {"event": "tool-output-delta", "delta": "working"}
    assert (finished["event"], finished["output"]["content"]) == ("tool-finished", "second")
    causes = [x.get("cause") for x in data(events, "lifecycle") if x["event"] == "started"]
    assert causes == [call | {"type": "toolCall"}, None, None]
    assert data(events, "tasks")[0]["name"] == "model"


@pytest.mark.parametrize(
    ("mood", "ending"), [("calm", "completed"), ("asking", "interrupted"), ("failing", "failed")]
)
def test_a_subgraphs_events_lie_between_its_start_and_its_end(thread, mood, ending):
    thread.start("nested", {"mood": mood})

    events = thread.watch("values", "checkpoints", "updates", "custom")

    assert statuses(events) == ["running", "started", "started", ending, ending, ending]
    for path in (["child"], ["child", "grandchild"]):
        first, *between, last = (x for x in events if nodes(x)[: len(path)] == path)
        assert [(x["method"], nodes(x)) for x in (first, last)] == [("lifecycle", path)] * 2
        assert data(between, "values")
        assert last["params"]["data"].get("error") == ("boom" if mood == "failing" else None)


def test_namespaces_and_depth_narrow_a_subscription(thread):
    thread.start("nested")
    child = next(x for x in thread.watch() if nodes(x))["params"]["namespace"]

    def places(**options):
        with thread.socket() as socket:
            socket.command("subscription.subscribe", channels=["values"], **options)
            socket.command("subscription.subscribe", channels=["lifecycle"], depth=0)
            return {"/".join(nodes(x)) for x in until(socket) if x["method"] == "values"}

    assert places() == {"", "child", "child/grandchild"}
    assert places(depth=0) == {""}
    assert places(namespaces=[[]], depth=1) == {"", "child"}
    assert places(namespaces=[["child"]]) == {"child", "child/grandchild"}
    assert places(namespaces=[child], depth=0) == {"child"}
    assert places(namespaces=[["child:another-task"], ["grandchild"]]) == set()


def test_since_replays_exactly_what_follows_any_event(thread):
    thread.start("nested", {"mood": "asking"})
    events = thread.watch(*CHANNELS)

    for index in range(0, len(events) - 1, 5):
        rest = thread.watch(*CHANNELS, since=events[index]["seq"])
        assert [x["event_id"] for x in rest] == [x["event_id"] for x in events[index + 1 :]]
    assert [x["seq"] for x in events] == sorted({x["seq"] for x in events})


def test_last_event_id_resumes_as_since_does(thread):
    thread.start("steps")
    events = thread.watch("values")

    thread.http.headers["Last-Event-ID"] = str(events[1]["seq"])

    assert [x["event_id"] for x in thread.watch("values")] == [x["event_id"] for x in events[2:]]


def test_values_are_those_of_the_threads_state_whatever_the_schemas_class(thread):
    thread.start("typed", {"name": "ada"})

    values = data(thread.watch("values"), "values")[-1]

    assert values == thread.http.get(f"{thread.path}/state").json()["values"] == {"name": "Ada"}


def test_no_event_shows_a_credential_or_the_user(thread):
    config = {"configurable": {"api_key": "the-models-key"}}
    thread.start("agent", said("calm"), config=config)

    events = thread.watch(*CHANNELS)

    assert {x["method"] for x in events} == {*CHANNELS, "lifecycle"} - {"input"}
    for hidden in ("the-models-key", "the-users-session", "configurable"):
        assert hidden not in json.dumps(events)


def test_an_event_that_a_transformer_relays_comes_once_on_its_channel(thread):
    thread.start("relayed")

    events = thread.watch("custom:progress")

    assert data(events, "custom") == [{"name": "progress", "payload": 50}]


def test_lifecycle_events_carry_the_time_at_which_they_happened(thread):
    before = time.time() * 1000 - 1
    thread.join(thread.start("asking"))
    after = time.time() * 1000
    time.sleep(0.05)

    began, ended = (event["params"]["timestamp"] for event in thread.watch())

    assert before <= began <= ended <= after

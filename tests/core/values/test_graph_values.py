"""Whatever a graph is given or makes, its run ends and its thread can be read."""

import json
from collections import OrderedDict

import pytest
from django.http import QueryDict

from agentseek.core.config.sizes import TooLargeToStore, check_before_encoding
from tests.core.values.support import nested, read, send
from tests.support.api import ALL_STEPS, EMPTY, data_of, events, finish, log_of, refused

MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug", "events"]
SEPARATORS = "a\u2028b\u2029c\x85d\r\n\ndata: e"
KEPT = {
    "nul": {"k\0": "a\0b"},
    "separators": SEPARATORS,
    "numbers": [10**40, -(2**63) - 1, 2**64, 1e308, 5e-324, 1e23],
    "deep": nested(90),
    "constructor": {"lc": 2, "type": "constructor", "id": ["uuid", "UUID"], "args": ["0" * 32]},
    "reserved keys": {"__interrupt__": 1, "__error__": 2, "__class__": 3},
}
CHANGED = {
    "surrogate": ({"k\udc00": "a\ud800b"}, {"k\ufffd": "a\ufffdb"}),
    "not finite": ([float("nan"), float("inf")], [None, None]),
    "beyond floats": (10**400, str(10**400)),
}
GIVEN = {name: (value, value) for name, value in KEPT.items()} | CHANGED
MADE = {
    "nul": "a\0b",
    "surrogate": "a\ufffdb",
    "surrogate key": {"a\ufffdb": 1},
    "separators": SEPARATORS,
    "not finite": [None, None, None],
    "huge": 10**40,
    "enormous": "1" + "0" * 5000,
    "bytes": "/wA=",
    "set": [7],
    "keys": {"1": "a", "null": "b"},
    "typed": ["00000000-0000-0000-0000-000000000001", "2030-01-02T00:00:00+00:00", "1.10"],
    "dataclass": {"x": None, "y": "eQ=="},
    "deep": json.loads("[" * 200 + "1" + "]" * 200),
}


def copies(http, thread):
    """The state as each route shows it."""
    path = f"/threads/{thread}"
    [found] = read(send(http, "/threads/search", {"ids": [thread], "extract": {"all": "values"}}))
    read(send(http, "/threads/count", {"values": {"copy": "anything"}}))
    run = read(http.get(f"{path}/runs"))[0]["run_id"]
    read(http.get(f"{path}/runs/{run}/join"))
    return [
        read(http.get(path))["values"],
        read(http.get(f"{path}/state"))["values"],
        read(http.get(f"{path}/history"))[0]["values"],
        read(http.post(f"{path}/copy"))["values"],
        found["extracted"]["all"],
    ]


@pytest.mark.parametrize("name", GIVEN)
def test_an_input_comes_back_from_every_route(http, thread, name):
    value, shown = GIVEN[name]
    body = {"assistant_id": "echo", "input": {"value": value}, "stream_mode": MODES}

    parts = list(events(send(http, f"/threads/{thread}/runs/stream", body)))

    state = {"value": shown, "copy": shown}
    assert data_of(parts, "custom") == [shown]
    assert [data_of(parts, "values")[-1], *copies(http, thread)] == [state] * 6
    assert read(http.get(f"/threads/{thread}/runs"))[0]["kwargs"]["input"] == {"value": shown}


@pytest.mark.parametrize("name", GIVEN)
def test_an_edit_an_answer_and_a_context_take_the_same_values(http, thread, name):
    value, shown = GIVEN[name]
    path, run = f"/threads/{thread}", {"assistant_id": "maker"}
    context = {"ending": "ask", "odd": value}
    read(send(http, f"{path}/runs/wait", run | {"input": {"value": "set"}, "context": context}))

    answer = run | {"command": {"resume": [value]}, "config": {"configurable": context}}
    assert read(send(http, f"{path}/runs/wait", answer))["copy"] == [shown]
    read(send(http, f"{path}/state", {"values": {"value": value}}))

    assert copies(http, thread) == [{"value": shown, "copy": [shown]}] * 5
    assert read(http.get(path))["config"]["configurable"]["odd"] == shown


@pytest.mark.parametrize("value", ["a\0b", "a\ud800b", float("nan"), 10**40], ids=ascii)
def test_a_setting_that_reaches_checkpoint_metadata_fails_nothing(http, thread, value):
    body = {"assistant_id": "steps", "input": EMPTY, "context": {"odd": value, "k\0": 1}}

    assert read(send(http, f"/threads/{thread}/runs/wait", body)) == {"log": ALL_STEPS}
    assert copies(http, thread) == [{"log": ALL_STEPS}] * 5


@pytest.mark.parametrize("ending", ["return", "ask", "raise"])
@pytest.mark.parametrize("name", MADE)
def test_what_a_graph_makes_is_shown_as_json(http, thread, name, ending):
    body = {"assistant_id": "maker", "input": {"value": name}, "context": {"ending": ending}}

    parts = list(
        events(send(http, f"/threads/{thread}/runs/stream", body | {"stream_mode": MODES}))
    )

    row = read(http.get(f"/threads/{thread}"))
    assert data_of(parts, "custom") == [MADE[name]]
    assert row["status"] == {"return": "idle", "ask": "interrupted", "raise": "error"}[ending]
    assert data_of(parts, "error") == ([row["error"]] if ending == "raise" else [])
    asked = [one["value"] for [one] in row["interrupts"].values()]
    # LangGraph's serializer has a replacement of its own for half a surrogate pair.
    seen = str([asked, copies(http, thread)]).replace("?", "\ufffd")
    state = {"value": name, "copy": MADE[name]}
    assert seen == str([[MADE[name]] * (ending == "ask"), [state] * 5])


@pytest.mark.slow
def test_a_message_of_several_megabytes_is_kept_exactly(client, thread):
    text = "".join(f"{number} é\n" for number in range(400_000))

    parts = list(client.runs.stream(thread, "echo", input={"value": text}))

    assert parts[-1].data["copy"] == client.threads.get_state(thread)["values"]["copy"] == text


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("graph", "bad"),
    [
        ("steps", {"input": {"log": 5}}),
        ("steps", {"input": "text"}),
        ("steps", {"input": [1, 2]}),
        ("steps", {"command": {"update": {"log": 5}, "goto": "one"}}),
        ("steps", {"command": {"update": [[1, 2]], "goto": "one"}}),
        ("delta", {"input": {"log": 5}}),
        ("strict", {"input": {"count": "many"}}),
        ("strict", {"input": {"log": [5]}}),
        ("strict", {"command": {"update": {"count": "many"}, "goto": "count"}}),
        ("chat", {"input": {"messages": [{"role": "nobody"}]}}),
        ("picky", {"input": EMPTY, "context": {"model": "bad"}}),
    ],
    ids=str,
)
def test_a_run_that_its_graph_refuses_leaves_the_thread_usable(
    client, http, thread, graph, bad, is_first
):
    good = {"messages": ["hello"]} if graph == "chat" else EMPTY
    if not is_first:
        finish(client, thread, graph, input=good)

    read(send(http, f"/threads/{thread}/runs/wait", {"assistant_id": graph, **bad}))

    for route in ("", "/state", "/state?subgraphs=true", "/history"):
        read(http.get(f"/threads/{thread}{route}"))
    result = client.runs.wait(thread, graph, input=good)
    assert client.threads.get_state(thread)["values"] == result
    assert client.threads.get(thread)["status"] == "idle"


@pytest.mark.parametrize(
    ("graph", "values"),
    [
        ("steps", {"log": 5}),
        ("steps", "text"),
        ("delta", {"log": 5}),
        ("strict", {"count": "many"}),
        ("strict", {"log": [5]}),
    ],
    ids=str,
)
def test_an_edit_that_the_graph_refuses_changes_nothing(client, thread, graph, values):
    finish(client, thread, graph)
    history = client.threads.get_history(thread)

    with refused(400, "The update was refused"):
        client.threads.update_state(thread, values)

    assert client.threads.get_history(thread) == history
    assert client.runs.wait(thread, graph, input=EMPTY)["log"] == history[0]["values"]["log"] * 2


def test_a_context_that_a_factory_refuses_is_told_to_the_client(client, thread):
    finish(client, thread, "picky")
    assistant = client.assistants.create("picky", context={"model": "bad"})["assistant_id"]

    with refused(400, "There is no model bad"):
        client.assistants.get_schemas(assistant)
    with pytest.raises(Exception, match="There is no model bad"):
        client.runs.wait(thread, assistant, input=EMPTY)
    assert log_of(client, thread) == ALL_STEPS


def test_a_dict_of_the_projects_own_class_passes_the_check_of_its_size(server):
    check_before_encoding("An event", {"form": QueryDict("a=1")})

    with pytest.raises(TooLargeToStore):
        check_before_encoding("An event", OrderedDict(files=["x" * 1_000_000] * 900))

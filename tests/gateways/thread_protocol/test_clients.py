"""The Python SDK on both transports, the WebSocket itself, and runs from the classic API."""

import asyncio

import pytest

from tests.gateways.thread_protocol.support import data, nodes, statuses, until

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ADA = {"x-user": "ada"}
CALM = {"messages": [{"type": "human", "content": "calm"}]}


@pytest.fixture(params=["sse", "websocket"])
def connection(request):
    return {"transport": request.param, "headers": ADA}


@pytest.mark.slow
def test_the_sdk_assembles_messages(served, connection):
    with served.client(**ADA).threads.stream(assistant_id="chat", **connection) as stream:
        stream.run.start(input=CALM)

        assert [str(message.text) for message in stream.messages] == ["calm", "Bye.", "Thanks."]
        assert len(stream.output["messages"]) == 4


async def test_the_sdk_follows_tool_calls(served, connection):
    client = served.async_client(**ADA)
    async with client.threads.stream(assistant_id="agent", **connection) as stream:
        await stream.run.start(input=CALM)

        [call] = [call async for call in stream.tool_calls]

        assert (call.name, (await call.output)["content"]) == ("delegate", "second")


async def test_the_sdk_follows_subgraphs_and_extensions(served, connection):
    client = served.async_client(**ADA)
    async with client.threads.stream(assistant_id="nested", **connection) as stream:
        await stream.run.start(input={})
        [child] = [child async for child in stream.subgraphs]
        assert (child.graph_name, child.status) == ("child", "completed")

    async with client.threads.stream(assistant_id="transformed", **connection) as stream:
        await stream.run.start(input={})
        assert [x["payload"] async for x in stream.extensions["count"]] == [1, 2, "end"]


async def test_the_sdk_answers_an_interrupt(served, connection):
    client = served.async_client(**ADA)
    async with client.threads.stream(assistant_id="asks", **connection) as stream:
        await stream.run.start(input={})
        while not stream.interrupted:
            await asyncio.sleep(0.001)
        assert stream.interrupts[0]["value"] == "sure?"

        await stream.run.respond("yes")

        assert (await stream.output)["log"][0] == "yes"


@pytest.mark.slow
def test_the_sdk_stops_waiting_for_a_cancelled_run(served, connection):
    client = served.client(**ADA)
    with client.threads.stream(assistant_id="waits", **connection) as stream:
        run_id = stream.run.start(input={})["run_id"]
        client.runs.cancel(stream.thread_id, run_id)

        with pytest.raises(RuntimeError, match="cancelled"):
            _ = stream.output


def test_a_socket_takes_commands_and_sends_each_event_once_in_order(thread):
    with thread.socket() as socket:
        socket.command("subscription.subscribe", channels=["lifecycle", "values"])
        second = socket.command("subscription.subscribe", channels=["values", "updates"])
        socket.command("run.start", assistant_id="steps", input={})
        events = until(socket)
        expected = thread.watch("values", "updates")
        assert [x["event_id"] for x in events] == [x["event_id"] for x in expected]

        assert socket.command("subscription.unsubscribe", **second["result"])["result"] == {}
        socket.command("run.start", assistant_id="steps", input={})
        assert {x["method"] for x in until(socket)} == {"lifecycle", "values"}

        socket.command("subscription.subscribe", channels=["tasks"], since=events[-1]["seq"])
        replayed = until(socket, lambda x: x["params"]["data"].get("name") == "second")
        assert [x["method"] for x in replayed] == ["tasks"] * 3
        assert replayed[0]["seq"] > events[-1]["seq"]


def test_a_socket_refuses_bad_messages_and_stays_open(thread):
    with thread.socket() as socket:
        for message in ("{", b"\xff", "[]"):
            socket.connection.send(message)
            reply = socket.receive()
            assert (reply["id"], reply["error"]) == (None, "invalid_argument")
        unknown = socket.command("subscription.unsubscribe", subscription_id="x")
        assert unknown["error"] == "no_such_subscription"
        bad = socket.command("subscription.subscribe", channels=["nope"])
        assert (bad["id"], bad["error"]) == (1, "invalid_argument")
        assert socket.command("run.start", assistant_id="steps", input={})["type"] == "success"


def classic(thread, graph, input, **options):
    client = thread.deployment.client(**ADA)
    return list(
        client.runs.stream(thread.id, graph, input=input, if_not_exists="create", **options)
    )


def test_a_classic_run_shows_on_the_channels_and_can_be_answered(thread):
    modes = ["values", "updates", "custom", "tasks", "lifecycle"]
    classic(thread, "nested", {"mood": "asking"}, stream_mode=modes, stream_subgraphs=True)

    events = thread.watch("values", "updates", "custom", "tasks", "input")

    assert statuses(events) == ["running", "started", "started", *["interrupted"] * 3]
    inner = [x for x in events if nodes(x) == ["child", "grandchild"]]
    assert data(inner, "values")[-1] == {"log": ["first"], "mood": "asking"}
    assert data(inner, "updates") == [{"node": "first", "values": {"log": ["first"]}}]
    assert data(inner, "custom")[0] == {"payload": "half way\u2028there"}
    assert data(inner, "tasks")[0]["name"] == "first"
    [asked] = data(events, "input.requested")
    reply = thread.command("input.respond", interrupt_id=asked["interrupt_id"], response="yes")
    assert thread.join(reply["result"]["run_id"])["log"][-1] == "yes"


def test_the_classic_tools_mode_has_the_sdks_shape_and_shows_on_the_channel(thread):
    parts = classic(thread, "agent", CALM, stream_mode="tools")

    start, progress, end = (part.data for part in parts if part.event == "tools")

    call = {"toolCallId": "call-1", "name": "delegate"}
    assert start == call | {"event": "on_tool_start", "input": {"mood": "calm"}}
    assert progress == call | {"event": "on_tool_event", "data": "working"}
    assert end == call | {"event": "on_tool_end", "output": end["output"] | {"content": "second"}}
    shown = [x["event"] for x in data(thread.watch("tools"), "tools")]
    assert shown == ["tool-started", "tool-output-delta", "tool-finished"]


@pytest.mark.parametrize("more", [[], ["events"]])
def test_the_classic_lifecycle_mode_names_subgraphs_without_streaming_them(thread, more):
    failing = {"messages": [{"type": "human", "content": "failing"}]}
    parts = classic(thread, "agent", failing, stream_mode=["lifecycle", "tools", "values", *more])

    inner = [part for part in parts if "|" in part.event]

    assert [x.event for x in inner] == [
        "|".join(["lifecycle", *x.data["namespace"]]) for x in inner
    ]
    assert [x.data["event"] for x in inner] == ["started"] * 3 + ["failed"] * 3
    assert [x.data.get("tool_call_id") for x in inner] == ["call-1", *[None] * 4, "call-1"]
    assert inner[-1].data["error"] == {"error": "ValueError", "message": "boom"}
    last_tool_event = [part.data for part in parts if part.event == "tools"][-1]
    assert (last_tool_event["event"], last_tool_event["error"]) == ("on_tool_error", "boom")

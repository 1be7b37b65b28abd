"""A Stop keeps what the user has read, and closes open tool calls."""

import asyncio
import threading
from typing import Annotated, TypedDict

import httpx
import pytest
from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import MessagesState, StateGraph, add_messages
from langgraph.types import RetryPolicy, interrupt

import agentseek
from agentseek.core.compat.pregel import TOOL_CALL_KEY
from agentseek.core.db.bridge import atomic
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import WORKER_LOST
from runs.models import Run
from runs.streaming import log
from tests.support.features import needs_delta_channel, needs_thread_protocol
from tests.support.services import eventually

DISCARD = {"agentseek": {"on_stop": "discard"}}
HI = {"messages": [{"role": "user", "content": "Hi", "id": "hi"}]}


class Stalling(BaseChatModel):
    @property
    def _llm_type(self):
        return "stalling"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _astream(self, *args, **kwargs):
        for word in ("Half ", "a reply "):
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        await asyncio.Event().wait()


async def speak(state):
    if state["messages"][-1].content == "Again":
        return {"messages": [AIMessage("Whole")]}
    return {"messages": [await Stalling().ainvoke("")]}


def around(node, state=MessagesState):
    return StateGraph(state).add_node("node", node).set_entry_point("node").compile()


def read_half(client, mode="messages-tuple"):
    """Start a run, and leave its stream once all that the model will say has come."""
    thread = client.threads.create()["thread_id"]
    for part in client.runs.stream(thread, "chat", input=HI, stream_mode=mode):
        if part.event.startswith("messages") and "a reply" in str(part.data):
            return thread, str(Run.objects.get(thread_id=thread).pk), part.data[0]["id"]
    raise AssertionError("The reply never came.")


def said(client, thread):
    messages = client.threads.get_state(thread)["values"].get("messages", [])
    assert (client.threads.get(thread)["values"] or {}).get("messages", []) == messages
    return messages


def texts(messages):
    return [message["content"] for message in messages]


@pytest.mark.slow
def test_a_cancel_or_a_newer_run_keeps_the_reply_and_a_rollback_does_not(serve, mode, services_for):
    database = {name: x for name, x in services_for(mode).items() if name == "DATABASE_URL"}
    client = serve(graphs={"chat": around(speak)}, **database).client()

    thread, run, message_id = read_half(client)
    client.runs.cancel(thread, run, wait=True)
    _, reply = said(client, thread)
    assert (reply["id"], reply["content"]) == (message_id, "Half a reply ")
    assert reply["response_metadata"] == {"stopped": True}
    assert client.threads.get_state(thread)["next"] == []
    assert client.threads.get(thread)["status"] == "idle"
    client.runs.delete(thread, run)
    assert said(client, thread) == []

    thread, *_ = read_half(client, "messages")
    again = {"input": {"messages": ["Again"]}, "multitask_strategy": "interrupt"}
    result = client.runs.wait(thread, "chat", **again)
    assert texts(result["messages"]) == ["Hi", "Half a reply ", "Again", "Whole"]

    thread, run, _ = read_half(client)
    client.runs.cancel(thread, run, wait=True, action="rollback")
    assert said(client, thread) == []


def test_what_a_nodes_earlier_model_said_is_not_kept(serve):
    async def routing(state):
        await GenericFakeChatModel(messages=iter(["billing"])).ainvoke("")
        return await speak(state)

    client = serve(graphs={"chat": around(routing)}).client()
    thread, run, _ = read_half(client)
    client.runs.cancel(thread, run, wait=True)

    assert texts(said(client, thread)) == ["Hi", "Half a reply "]


def test_a_stop_in_an_agent_that_a_function_calls_closes_its_answered_question(serve):
    is_approved = threading.Event()

    async def approved(state):
        interrupt("Refund?")
        is_approved.set()
        await asyncio.Event().wait()

    async def node(state):
        return await agent.ainvoke({"messages": ["A task of its own"]})

    builder = StateGraph(MessagesState).add_node(
        "first", lambda _: {"messages": [AIMessage("Found")]}
    )
    agent = (
        builder.add_node(approved).set_entry_point("first").add_edge("first", "approved").compile()
    )
    client = serve(graphs={"chat": around(node)}).client()
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "chat", input=HI)
    run = client.runs.create(thread, "chat", command={"resume": "yes"})
    assert is_approved.wait(30)
    client.runs.cancel(thread, run["run_id"], wait=True)

    assert client.threads.get(thread)["status"] == "idle"
    assert texts(said(client, thread)) == ["Hi"]
    with pytest.raises(httpx.HTTPStatusError) as refusal:
        client.runs.create(thread, "chat", command={"resume": "no"})
    assert refusal.value.response.status_code == 409


@pytest.mark.slow
def test_the_reply_is_kept_when_the_worker_is_dead(serve):
    client = serve(graphs={"chat": around(speak)}).client()
    thread, run, _ = read_half(client)

    # In one commit, so that the worker can neither obey the cancel nor take the run again.
    with atomic():
        assert requeue_lost([(run, 1)], WORKER_LOST)
        agentseek.cancel_run(run)
    client.runs.join(thread, run)

    assert texts(said(client, thread)) == ["Hi", "Half a reply "]


class Breaking(Stalling):
    async def _astream(self, *args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk("Broken"))
        raise ConnectionError


class Mistaken(Stalling):
    async def _astream(self, *args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk("Nonsense"))


@pytest.mark.parametrize("is_nested", [False, True], ids=["root", "nested"])
@pytest.mark.parametrize(
    "way",
    ["messages-tuple", "messages", pytest.param("thread protocol", marks=needs_thread_protocol)],
)
def test_a_stop_during_a_retry_keeps_only_the_last_try(serve, way, is_nested):
    models = [Breaking(), Mistaken(), Stalling()]

    async def node(state):
        await models.pop(0).ainvoke("")
        raise ConnectionError

    again = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(MessagesState).set_entry_point("node")
    builder.add_node("node", around(node) if is_nested else node, retry_policy=again)
    server = serve(graphs={"chat": builder.compile()})
    client = server.client()
    thread = client.threads.create()["thread_id"]
    if way == "thread protocol":
        command = {"id": 1, "method": "run.start", "params": {"assistant_id": "chat", "input": HI}}
        server.http().post(f"/threads/{thread}/commands", json=command)
    else:
        client.runs.create(thread, "chat", input=HI, stream_mode=way, stream_subgraphs=True)
    run = Run.objects.get()
    eventually(lambda: any(b"a reply" in frame.data for frame in log.newest_first(run)))

    client.runs.cancel(thread, str(run.pk), wait=True)

    assert texts(said(client, thread)) == ["Hi", "Half a reply "]


def test_open_tool_calls_get_a_result_and_a_tools_own_model_is_not_kept(serve):
    calls = [{"id": name, "name": "look", "args": {}} for name in ("quick", "slow")]

    async def slow(state):
        await Stalling().with_config(metadata={TOOL_CALL_KEY: "slow"}).ainvoke("")

    builder = StateGraph(MessagesState).set_entry_point("plan").add_node(slow)
    builder.add_node("plan", lambda state: {"messages": AIMessage("", tool_calls=calls)})
    builder.add_node(
        "quick", lambda state: {"messages": ToolMessage("Found", tool_call_id="quick")}
    )
    builder.add_edge("plan", "quick").add_edge("plan", "slow")
    client = serve(graphs={"chat": builder.compile()}).client()
    thread, run, _ = read_half(client)
    eventually(lambda: len(client.threads.get_state(thread)["values"]["messages"]), 3)

    client.runs.cancel(thread, run, wait=True)

    _, _, quick, stopped = client.threads.get_state(thread)["values"]["messages"]
    assert (quick["content"], quick["status"]) == ("Found", "success")
    assert (stopped["tool_call_id"], stopped["status"]) == ("slow", "error")
    assert "stopped" in stopped["content"]
    assert client.threads.get_state(thread)["next"] == []


@needs_delta_channel
def test_the_reply_is_kept_in_a_delta_channel(serve):
    from langgraph.channels.delta import DeltaChannel

    def add_all(messages, updates):
        return add_messages(messages, [one for some in updates for one in some])

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(add_all)]

    async def node(state):
        return await speak(state)

    client = serve(graphs={"chat": around(node, State)}).client()
    thread, run, _ = read_half(client)
    client.runs.cancel(thread, run, wait=True)

    assert texts(said(client, thread)) == ["Hi", "Half a reply "]


@pytest.mark.parametrize("config", [DISCARD, {}])
def test_nothing_is_kept_with_discard_or_for_a_state_without_messages(serve, config):
    class Other(TypedDict):
        topic: str

    async def node(state):
        await Stalling().ainvoke("")

    graph = around(node, MessagesState if config else Other)
    client = serve(graphs={"chat": graph}, config=config).client()
    thread, run, _ = read_half(client)
    client.runs.cancel(thread, run, wait=True)

    state = client.threads.get_state(thread)
    assert ("a reply" in str(state["values"]), state["next"]) == (False, ["node"])

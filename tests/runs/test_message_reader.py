import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph

from agentseek.core.compat.pregel import TOOL_CALL_KEY
from agentseek.core.compat.thread_protocol import THREAD_PROTOCOL
from runs.models import Run
from runs.streaming import log
from runs.streaming.frames import Frame, encode
from runs.streaming.messages import MessageReader, NewAttempt


def saying(text, **config):
    return GenericFakeChatModel(messages=iter([text])).with_config(**config).ainvoke("")


async def plan(state):
    await saying("a secret", tags=["nostream"])
    call = {"id": "c1", "name": "look_up", "args": {"topic": "é"}}
    return {"messages": [AIMessage("Looking.", tool_calls=[call])]}


async def act(state):
    found = await saying("inner words", metadata={TOOL_CALL_KEY: "c1"})
    return {"messages": [ToolMessage(found.content, tool_call_id="c1")]}


async def note(state):
    await saying("a note")


async def answer(state):
    return {"messages": [await saying("the last word")]}


def chain(*nodes):
    builder = StateGraph(MessagesState).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile()


def test_each_format_of_tokens_gives_the_same_messages(serve):
    server = serve(graphs={"agent": chain(plan, act, ("inner", chain(note)), answer)})
    client, given = server.client(), {"messages": ["Hi"]}
    for modes in (["messages-tuple"], ["messages"], ["messages", "messages-tuple"]):
        options = {"stream_mode": [*modes, "updates"], "stream_subgraphs": True}
        thread = client.threads.create()["thread_id"]
        list(client.runs.stream(thread, "agent", input=given, stream_resumable=True, **options))
    if THREAD_PROTOCOL.is_installed:
        thread = client.threads.create()["thread_id"]
        start = {"id": 1, "method": "run.start"}
        start["params"] = {"assistant_id": "agent", "input": given}
        started = server.http().post(f"/threads/{thread}/commands", json=start).json()
        client.runs.join(thread, started["result"]["run_id"])

    for run in Run.objects.all():
        reader = MessageReader.of(reversed(list(log.newest_first(run))))
        said = [x for x in reader.messages.values() if x.role == "ai"]
        assert [(x.nodes, x.text, x.is_reply) for x in said] == [
            (["plan"], "Looking.", True),
            (["act"], "inner words", False),
            (["inner", "note"], "a note", False),
            (["answer"], "the last word", True),
        ]
        assert list(said[0].tool_calls.values()) == ["look_up"]
        assert reader.unfinished() == []


@pytest.mark.parametrize("name", ["messages", "messages/partial"])
def test_a_retry_names_the_message_that_was_cut_off(name):
    def frame(name, data):
        return Frame(0, 0, encode(name, json.dumps(data).encode()))

    token = {"id": "m1", "type": "AIMessageChunk", "content": "Half"}
    reader = MessageReader.of([frame(name, [token, {}])])

    retry = reader.read(frame("metadata", {"attempt": 2}))

    assert isinstance(retry, NewAttempt)
    assert [(x.id, x.text) for x in retry.cut_off] == [("m1", "Half")]
    assert reader.messages == {}

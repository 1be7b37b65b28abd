"""A long reply whose every event repeats all that came before."""

import asyncio
import json
import random

import pytest
from django.db.models import Sum
from django.db.models.functions import Length
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import MessagesState, StateGraph

from checkpoints.models import Blob
from runs.models import Event
from tests.support.api import data_of, until

PIECES, PIECE_BYTES = 120, 1000


def pieces_of(name):
    chance = random.Random(name)
    return [chance.randbytes(PIECE_BYTES // 2).hex() for _ in range(PIECES)]


class Writer(BaseChatModel):
    name: str
    hangs: bool = False

    @property
    def _llm_type(self):
        return "writer"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _astream(self, *args, **kwargs):
        for piece in pieces_of(self.name):
            await asyncio.sleep(0.005)
            yield ChatGenerationChunk(message=AIMessageChunk(piece))
        await asyncio.sleep(60 * self.hangs)


async def two_at_once(state):
    return {"messages": await asyncio.gather(*(Writer(name=x).ainvoke("") for x in "ab"))}


async def endless(state):
    return {"messages": await Writer(name="a", hangs=True).ainvoke("")}


@pytest.fixture
def served(serve, database, services_for):
    graphs = {
        node.__name__: StateGraph(MessagesState).add_node("node", node).set_entry_point("node")
        for node in (two_at_once, endless)
    }
    return serve(graphs=graphs, **services_for(database))


def test_the_log_grows_with_the_replies_and_replays_to_the_byte(served):
    http, thread = served.http(), served.client().threads.create()["thread_id"]
    body = {"assistant_id": "two_at_once", "input": {"messages": []}, "stream_mode": "messages"}

    live = http.post(f"/threads/{thread}/runs/stream", json=body | {"stream_resumable": True})

    assert len(live.content) > PIECES**2 * PIECE_BYTES
    stored = sum(x.objects.aggregate(n=Sum(Length("data")))["n"] for x in (Event, Blob))
    assert stored < 5 * 2 * PIECES * PIECE_BYTES
    replay = http.get(f"{live.headers['content-location']}/stream", headers={"Last-Event-ID": "-1"})
    assert replay.content == live.content.replace(b": heartbeat\n\n", b"")
    assert json.dumps("".join(pieces_of("b"))) in replay.text


def test_a_stop_keeps_all_of_such_a_reply(served):
    client, whole = served.client(), "".join(pieces_of("a"))
    thread = client.threads.create()["thread_id"]
    parts = client.runs.stream(thread, "endless", input={"messages": []}, stream_mode="messages")
    seen = until(parts, lambda x: x.event == "messages/partial" and x.data[0]["content"] == whole)

    client.runs.cancel(thread, data_of(seen, "metadata")[0]["run_id"], wait=True)

    assert [x["content"] for x in client.threads.get_state(thread)["values"]["messages"]] == [whole]

"""Graphs for the saver's tests, and ways to look under the saver."""

import operator
import random
from contextlib import contextmanager
from typing import Annotated, TypedDict

from django.db.backends.utils import CursorWrapper
from langchain_core.messages import AIMessage, HumanMessage
from langgraph import channels
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt

from agentseek.core.db.bridge import atomic
from agentseek.core.db.packing import unpack
from agentseek.core.db.sql import execute
from checkpoints import blobs
from checkpoints.tables import BLOBS, CHECKPOINTS, WRITES


def noise(seed, size=1000):
    """Text that compresses to no less than half."""
    return random.Random(str(seed)).randbytes(size // 2).hex()


def on(thread_id, run_id=None, **configurable):
    config = {"configurable": {"thread_id": thread_id, **configurable}}
    return config | {"metadata": {"run_id": run_id}} if run_id else config


def line(state, *nodes, checkpointer=None):
    """A graph that runs the (name, node) pairs in order."""
    builder = StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0][0])
    return builder.compile(checkpointer=checkpointer)


def reply(state):
    asked = state["messages"][-1].content
    return {"messages": [AIMessage(noise(asked), id=f"re {asked}")]}


def chat(saver):
    return line(MessagesState, ("reply", reply), checkpointer=saver)


def say(text):
    return {"messages": [HumanMessage(text, id=text)]}


def extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


def delta_or_add(**options):
    """On a LangGraph without `DeltaChannel`, an ordinary list."""
    has_it = hasattr(channels, "DeltaChannel")
    return channels.DeltaChannel(extend, **options) if has_it else operator.add


class Everything(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    log: Annotated[list, delta_or_add(snapshot_frequency=7)]
    files: Annotated[dict, operator.or_]
    text: str
    answers: list
    asks: int


def approval(saver):
    def ask(state):
        answers = [interrupt(f"question {n}") for n in range(state["asks"])]
        return {"answers": answers, "log": answers}

    return line(Everything, ("ask", ask), checkpointer=saver)


def checkpoint_of(values):
    versions = dict.fromkeys(values, 1)
    return empty_checkpoint() | {"channel_values": values, "channel_versions": versions}


def put(saver, config, values, **metadata):
    checkpoint = checkpoint_of(values)
    return saver.put(config, checkpoint, metadata, checkpoint["channel_versions"])


def in_transaction(saver, work, *args):
    """Call a function that takes an alias first, as the server calls it."""
    alias = saver._database.alias

    def call():
        with atomic(alias):
            return work(alias, *args)

    return saver._database.bridge.call(call)


def everything_stored(saver):
    """Every byte that the tables hold, decompressed, whether or not anything refers to it."""
    codec = saver._codec()

    def read(alias):
        for key, *row in execute(alias, f"SELECT thread_id, header, inline FROM {CHECKPOINTS}"):
            yield from (unpack(codec.unseal(key, column)) for column in row if column)
        for key, value in execute(
            alias, f"SELECT thread_id, value FROM {WRITES} WHERE length(value) > 0"
        ):
            yield unpack(codec.unseal(key, value))
        for key, value in execute(
            alias, "SELECT thread_id, value FROM agentseek_checkpoints_transcriptrow WHERE seq > 0"
        ):
            yield unpack(codec.unseal(key, value))
        for thread_id, blob_id in execute(alias, f"SELECT thread_id, blob_id FROM {BLOBS}"):
            yield blobs.load(alias, codec, thread_id, [blob_id])[blob_id].data

    return in_transaction(saver, lambda alias: b"".join(read(alias)))


@contextmanager
def statements():
    """The statements of every connection in this process."""
    seen, original = [], CursorWrapper.execute

    def spy(self, sql, params=None):
        seen.append(sql)
        return original(self, sql, params)

    CursorWrapper.execute = spy
    try:
        yield seen
    finally:
        CursorWrapper.execute = original

"""Processes whose clocks disagree take turns on a thread, and nothing that they save is lost."""

import operator
import random
import time
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.base import id as ids
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from tests.checkpoints.support import checkpoint_of, on


class State(TypedDict):
    log: Annotated[list, operator.add]


def ask(state):
    return {"log": [interrupt("?")]}


def graph(saver=None):
    inner = StateGraph(State).add_node(ask).set_entry_point("ask").compile()
    outer = StateGraph(State).add_node("first", lambda _: {"log": ["first"]})
    outer.add_node("inner", lambda _: inner.invoke({"log": []})).add_edge("first", "inner")
    return outer.set_entry_point("first").compile(saver)


@pytest.fixture
def change_process(monkeypatch):
    """From now on, ids are made as by a new process whose clock is this many seconds off."""

    def change(seconds):
        clock = SimpleNamespace(time_ns=lambda: time.time_ns() + seconds * 10**9)
        monkeypatch.setattr(ids, "time", clock)
        monkeypatch.setattr(ids, "_last_v6_timestamp", None)

    return change


class Alone:
    def __init__(self, saver):
        self.graph = graph(saver)

    def run(self, given=None, resume=None, at=None):
        place = {"configurable": {"thread_id": "t", "checkpoint_id": at}}
        self.graph.invoke(Command(resume=resume) if resume else given, place if at else on("t"))

    def edit(self, values, at=None):
        place = {"thread_id": "t", "checkpoint_ns": ""} | ({"checkpoint_id": at} if at else {})
        self.graph.update_state({"configurable": place}, values, as_node="inner")

    def history(self):
        states = self.graph.get_state_history(on("t"))
        return [(x.config["configurable"]["checkpoint_id"], x.values["log"]) for x in states]


class Served:
    def __init__(self, client):
        self.client, self.thread = client, client.threads.create()["thread_id"]

    def run(self, given=None, resume=None, at=None):
        start = {"command": {"resume": resume}} if resume else {"input": given}
        self.client.runs.wait(self.thread, "graph", checkpoint_id=at, **start)

    def edit(self, values, at=None):
        self.client.threads.update_state(self.thread, values, as_node="inner", checkpoint_id=at)

    def history(self):
        states = self.client.threads.get_history(self.thread, limit=1000)
        return [(x["checkpoint"]["checkpoint_id"], x["values"]["log"]) for x in states]


def take_turns(thread, seed, before_each):
    """The thread's states, newest first. A turn may branch from the end of an earlier one."""
    chance, ends = random.Random(seed), []
    for turn in range(10):
        at = chance.choice([None, chance.choice(ends or [None])])
        before_each(chance.choice([0, -2, 3600, -3600]))
        if turn and chance.random() < 0.4:
            thread.edit({"log": [f"edit {turn}"]}, at)
        else:
            thread.run({"log": [f"input {turn}"]}, at=at)
            before_each(chance.choice([0, -2, 3600, -3600]))
            thread.run(resume=f"answer {turn}")
        ends.append(thread.history()[0][0])
    return [log for _, log in thread.history()]


@pytest.mark.parametrize("seed", range(3))
def test_the_saver_keeps_what_one_good_clock_would(saver, change_process, seed):
    expected = take_turns(Alone(InMemorySaver()), seed, lambda _: None)

    assert take_turns(Alone(saver), seed, change_process) == expected


@pytest.mark.parametrize("seed", range(2))
def test_the_server_keeps_what_one_good_clock_would(
    serve, database, services_for, change_process, seed
):
    client = serve(graphs={"graph": graph()}, **services_for(database)).client()
    expected = take_turns(Served(client), seed, lambda _: None)

    assert take_turns(Served(client), seed, change_process) == expected


def test_a_replay_finds_the_memory_of_a_subgraph_that_paused_in_the_future(saver, change_process):
    def replayed(saver, change):
        inner = StateGraph(State).add_node(ask).set_entry_point("ask").compile(checkpointer=True)
        outer = StateGraph(State).add_node("inner", lambda _: inner.invoke({"log": ["in"]}))
        talk = outer.set_entry_point("inner").compile(saver)
        change(0)
        # The clock jumps between the root graph's checkpoint and the subgraph's.
        talk.invoke({"log": []}, on("t"), interrupt_before="inner")
        change(3600)
        talk.invoke(None, on("t"))
        change(0)
        talk.invoke({"log": []}, on("t"))
        second_turn = talk.get_state(on("t")).config
        talk.invoke(Command(resume="yes"), on("t"))
        talk.invoke(None, second_turn)
        return talk.invoke(Command(resume="yes"), on("t"))

    assert replayed(saver, change_process) == replayed(InMemorySaver(), lambda _: None)


def test_an_id_from_the_end_of_time_spoils_no_other_thread(saver, change_process):
    change_process(0)
    last = checkpoint_of({}) | {"id": "ffffffff-ffff-6fff-8000-000000000000"}
    saver.get_tuple(saver.put(on("odd"), last, {}, {}))

    assert "1" < str(ids.uuid6()) < "3"

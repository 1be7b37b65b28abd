"""Random histories, lived once with InMemorySaver and once with ours."""

import random

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from agentseek import DjangoSaver
from tests.checkpoints.support import Everything, line, noise, on, reply, say


def build(saver):
    def confirm(state):
        asked = state["messages"][-2].content
        if asked.endswith("inner"):
            return {"messages": [AIMessage(interrupt("inner?"), id=f"ok {asked}")]}
        return {}

    def work(state):
        tag = state["messages"][-1].id
        answers = [interrupt(n) for n in range(state["asks"])]
        return {
            "log": [noise(tag, 300), *answers],
            "files": {tag[:4]: noise(tag, 600)},
            "text": state.get("text", "") + noise(tag, 700),
        }

    inner = line(MessagesState, ("reply", reply), ("confirm", confirm))
    return line(Everything, ("inner", inner), ("work", work), checkpointer=saver)


def described(snapshot):
    """What does not depend on the ids, which differ between the two."""
    tasks = [(task.name, [x.value for x in task.interrupts]) for task in snapshot.tasks]
    return snapshot.values, snapshot.next, tasks, snapshot.metadata["step"]


def history(graph, thread_id):
    return list(graph.get_state_history(on(thread_id)))


def act(graph, seed, run_id):
    """One random action. It depends only on the seed and on the thread's state."""
    chance, config = random.Random(seed), on("t", run_id)
    state = graph.get_state(config)
    durability = chance.choice(["sync", "sync", "async", "exit"])
    action = chance.choice(["turn", "turn", "turn", "edit", "fork", "replay"])
    if state.interrupts and chance.random() < 0.8:
        graph.invoke(Command(resume=f"answer {run_id}"), config, durability=durability)
    elif action == "turn" or not state.values.get("text"):
        text = run_id + chance.choice(["", "", " inner"])
        turn = say(text) | {"asks": chance.choice([0, 0, 1, 2]), "log": [run_id]}
        graph.invoke(turn, config, durability=durability)
    elif action == "edit":
        target = chance.choice(state.values["messages"]).id
        change = chance.choice([RemoveMessage(target), AIMessage(noise(run_id), id=target)])
        graph.update_state(config, {"messages": [change], "log": ["edit"]}, as_node="work")
    else:
        past = [
            x for x in history(graph, "t") if x.next == (("work",) if action == "replay" else ())
        ]
        if past:
            start = config | chance.choice(past).config
            turn = None if action == "replay" else say(run_id) | {"asks": 0}
            graph.invoke(turn, start, durability=durability)


@pytest.mark.parametrize("seed", range(2))
def test_random_histories_read_the_same_as_with_the_saver_in_memory(saver, source, seed):
    ours, theirs = build(saver), build(InMemorySaver())
    with DjangoSaver(source) as other_process:
        elsewhere = build(other_process)
        for step in range(22):
            act(
                random.Random(f"{seed} {step}").choice([ours, elsewhere]),
                seed * 100 + step,
                f"r{step}",
            )
            act(theirs, seed * 100 + step, f"r{step}")
            assert described(ours.get_state(on("t"))) == described(theirs.get_state(on("t")))

    assert list(map(described, history(ours, "t"))) == list(map(described, history(theirs, "t")))


def states(source, thread_id):
    """Every checkpoint's values, read by a saver that remembers nothing."""
    with DjangoSaver(source) as fresh:
        root = {
            x.config["configurable"]["checkpoint_id"]: x.values
            for x in history(build(fresh), thread_id)
        }
        nested = {
            x.checkpoint["id"]: x.checkpoint["channel_values"]
            for x in fresh.list(on(thread_id))
            if x.config["configurable"]["checkpoint_ns"]
        }
    return root | nested


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_prunes_copies_and_deletions_change_no_survivor(saver, source, seed):
    graph, chance = build(saver), random.Random(seed)
    runs, copied = [], None
    for deletion in ["run", "checkpoint", "run", *chance.choices(["prune", "checkpoint"], k=2)]:
        for _ in range(4):
            runs.append(f"r{len(runs)}")
            act(graph, chance.random(), runs[-1])
        before, listed = states(source, "t"), list(saver.list(on("t")))
        if copied is None:
            saver.copy_thread("t", "copy")
            copied = before

        if deletion == "run":
            chosen = chance.sample(runs, 2)
            saver.delete_for_runs(chosen)
            doomed = [x for x in listed if x.metadata.get("run_id") in chosen]
        elif deletion == "checkpoint":
            doomed = chance.sample(listed, min(5, len(listed)))
            for each in doomed:
                assert saver.delete_checkpoint(**each.config["configurable"])
        else:
            saver.prune(["t"])
            heads = {x.config["configurable"]["checkpoint_ns"]: x for x in reversed(listed)}
            doomed = [x for x in listed if x not in heads.values()]

        gone = {each.checkpoint["id"] for each in doomed}
        assert states(source, "t") == {key: before[key] for key in before.keys() - gone}
        # A thread whose head was deleted may stand anywhere, even inside a half-deleted subgraph.
        runs.append(f"r{len(runs)}")
        graph.invoke(say(runs[-1]) | {"asks": 0}, on("t", runs[-1]))

    saver.delete_for_runs(runs)
    assert states(source, "copy") == copied
    saver.delete_thread("copy")
    assert saver.get_stats().total_checkpoints == len(states(source, "t"))

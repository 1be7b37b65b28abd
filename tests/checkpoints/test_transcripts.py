"""`TranscriptChannel`, beside LangGraph's own saver in memory."""

import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from agentseek.core.compat.checkpoint import (
    TranscriptConflictError,
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from tests.checkpoints.support import everything_stored, line, noise, on, reply, say
from tests.support.features import needs_transcript_channel

pytestmark = needs_transcript_channel


def transcribed(saver):
    from langgraph.channels.transcript import TranscriptChannel

    class State(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    return line(State, ("reply", reply), checkpointer=saver)


def history(graph, thread):
    states = graph.get_state_history(on(thread))
    return [[(x.id, x.content) for x in state.values.get("messages", ())] for state in states]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_turns_edits_and_forks_read_as_in_memory_also_in_a_copy(saver, seed):
    graphs = transcribed(saver), transcribed(InMemorySaver())
    for graph in graphs:
        chance = random.Random(seed)
        graph.invoke(say("first"), on("t"))
        for turn in range(10):
            past = chance.choice([x for x in graph.get_state_history(on("t")) if not x.next])
            some = chance.choice(past.values["messages"]).id
            change = chance.choice([None, None, AIMessage("edited", id=some), RemoveMessage(some)])
            place = (
                graph.update_state(past.config, {"messages": [change]}) if change else past.config
            )
            graph.invoke(say(f"turn {turn}"), place, durability=chance.choice(["sync", "exit"]))

    saver.copy_thread("t", "copy")
    expected = history(graphs[1], "t")
    assert history(graphs[0], "t") == expected
    saver.prune(["t"])
    assert history(graphs[0], "t") == expected[:1]
    saver.delete_thread("t")
    assert history(graphs[0], "copy") == expected


def test_rolling_back_and_pruning_erase_only_what_nothing_reads(saver):
    graph = transcribed(saver)
    for text in ("kept", "edited", "undone"):
        graph.invoke(say(text), on("t", run_id=text))

    saver.delete_for_runs(["undone"])
    assert noise("undone").encode() not in everything_stored(saver)
    graph.update_state(on("t"), {"messages": [AIMessage("new", id="re edited")]})
    saver.prune(["t"])

    assert noise("edited").encode() not in everything_stored(saver)
    contents = [x.content for x in graph.invoke(say("next"), on("t"))["messages"]]
    assert contents == ["kept", noise("kept"), "edited", "new", "next", noise("next")]
    saver.delete_thread("t")
    assert everything_stored(saver) == b""


@pytest.mark.slow
def test_puts_are_taken_and_refused_as_in_memory(saver):
    def outcomes(one):
        chance, stored, seen = random.Random(1), [(on("t", checkpoint_ns=""), None)], []
        for number in range(400):
            parent, pointer = chance.choice(stored)
            own_id, base = pointer or ("a", 0)
            fork = chance.choice([(None, None)] * 3 + [(own_id, base), ("a", 1), ("a", None)])
            name = chance.choice([own_id, own_id, "a", f"new {number}"])
            base = chance.choice([base, base, base, 0, 1])
            seqs = range(base + 1, base + 1 + chance.randrange(3))
            entries = [TranscriptEntry(n, chance.choice(["m"] * 19 + [""]), n) for n in seqs]
            head = base + len(entries) + (chance.random() < 0.05)
            write = TranscriptWrite(name, base, head, entries, *fork)
            versions = {"m": number + 1}
            checkpoint = empty_checkpoint() | {"channel_values": {"m": write}}
            checkpoint["channel_versions"] = versions
            is_new = not entries or chance.random() < 0.9
            try:
                for _replay in range(2):
                    made = one.put(parent, checkpoint, {}, versions if is_new else {})
            except (ValueError, TranscriptConflictError) as error:
                seen.append(type(error))
            else:
                stored.append((made, TranscriptRef(name, head)))
                seen.append(one.get_transcript(config=made, ref=stored[-1][1]))
        return seen

    ours = outcomes(saver)

    assert ours == outcomes(InMemorySaver())
    assert {ValueError, TranscriptConflictError} <= {x for x in ours if isinstance(x, type)}
    with pytest.raises(ValueError, match="no entry 99"):
        saver.get_transcript(config=on("t"), ref=TranscriptRef("a", 99))


@pytest.mark.slow
def test_the_server_runs_edits_copies_and_rolls_back_a_transcript(serve):
    client = serve(graphs={"chat": transcribed(None)}).client()
    thread = client.threads.create()["thread_id"]

    def said(thread_id):
        messages = client.threads.get_state(thread_id)["values"]["messages"]
        return [message["content"] for message in messages if message["type"] == "human"]

    for text in ("one", "two"):
        client.runs.wait(
            thread, "chat", input={"messages": [{"role": "user", "content": text, "id": text}]}
        )
    client.runs.delete(thread, client.runs.list(thread)[0]["run_id"])
    client.threads.update_state(
        thread, {"messages": [{"role": "user", "content": "1", "id": "one"}]}
    )
    copy = client.threads.copy(thread)["thread_id"]
    client.runs.wait(copy, "chat", input={"messages": ["three"]})

    assert (said(thread), said(copy)) == (["1"], ["1", "three"])
    assert client.threads.get(copy)["values"] == client.threads.get_state(copy)["values"]

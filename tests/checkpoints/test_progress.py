"""What the server asks when it answers an interrupt or retries a run."""

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from checkpoints.progress import (
    forget_used_answer,
    head_id,
    owns_root_checkpoint,
    rewind_unfinished,
)
from checkpoints.questions import Questions
from tests.checkpoints.support import Everything, approval, in_transaction, line, on


def two_questions(saver):
    builder = StateGraph(Everything)
    for name in ("left", "right"):
        builder.add_node(name, lambda _, name=name: {"log": [interrupt(name * 1000)]})
        builder.add_edge(START, name)
    return builder.compile(checkpointer=saver)


def open_interrupts(saver):
    return in_transaction(saver, Questions, saver.serde, "t").waiting


def test_an_interrupt_is_open_until_its_task_has_an_output(saver):
    graph = two_questions(saver)
    assert open_interrupts(saver) == []
    left, right = sorted(graph.invoke({}, on("t"))["__interrupt__"], key=lambda x: x.value)
    assert sorted(open_interrupts(saver)) == sorted([left.id, right.id])

    graph.invoke(Command(resume={left.id: "yes"}), on("t"))

    assert open_interrupts(saver) == [right.id]


def test_the_head_and_its_owner_are_those_of_the_root_graph(saver):
    inner = line(
        Everything, ("one", lambda _: {"text": interrupt(1)}), ("two", lambda _: interrupt(2))
    )
    graph = line(Everything, ("inner", inner), checkpointer=saver)
    assert in_transaction(saver, head_id, "t") is None
    graph.invoke({}, on("t", "r1"))
    graph.invoke(Command(resume="yes"), on("t", "r2"))

    assert in_transaction(saver, head_id, "t") == saver.get(on("t"))["id"]
    assert in_transaction(saver, owns_root_checkpoint, "t", "r1")
    assert not in_transaction(saver, owns_root_checkpoint, "t", "r2")
    assert in_transaction(saver, rewind_unfinished, "t", "r2")
    assert [x.value for x in graph.invoke(None, on("t", "r2"))["__interrupt__"]] == [2]


def test_rewinding_a_run_whose_task_did_not_finish_undoes_its_command(saver):
    graph = approval(saver)
    graph.invoke({"asks": 3}, on("t", "r1"))
    graph.invoke(Command(resume="a"), on("t", "r2"))
    before = saver.get_tuple(on("t"))
    graph.invoke(Command(resume="b", update={"text": "changed"}), on("t", "r3"))

    assert not in_transaction(saver, rewind_unfinished, "t", "r3")

    assert saver.get_tuple(on("t")) == before


def test_rewinding_keeps_the_task_that_used_the_answer(saver):
    graph = two_questions(saver)
    first, second = graph.invoke({}, on("t", "r1"))["__interrupt__"]
    graph.invoke(Command(resume={first.id: "yes"}), on("t", "r2"))

    assert in_transaction(saver, rewind_unfinished, "t", "r2")

    assert open_interrupts(saver) == [second.id]
    assert sorted(graph.invoke(Command(resume="no"), on("t", "r3"))["log"]) == ["no", "yes"]


@pytest.mark.parametrize("thread_id", ["t", "copy"])
def test_a_used_answer_does_not_answer_the_next_question(saver, thread_id):
    graph = approval(saver)
    graph.invoke({"asks": 3}, on("t", "r1"))
    graph.invoke(Command(resume="a"), on("t", "r2"))
    before = saver.get_tuple(on("t"))
    graph.invoke(Command(resume="b"), on("t", "r3"))

    in_transaction(saver, forget_used_answer, "t", "r3")
    saver.copy_thread("t", "copy")

    waiting = graph.invoke(None, on(thread_id, "r4"))["__interrupt__"]
    assert [x.value for x in waiting] == ["question 2"]
    saver.delete_for_runs(["r3", "r4"])
    assert saver.get_tuple(on("t")) == before

"""An answer that names a checkpoint is no time travel: a stale tab pays nothing."""

import asyncio
import operator
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import agentseek
from tests.support.api import EMPTY, refused
from tests.support.features import needs_newer_interrupts
from tests.support.in_process import InProcess
from tests.support.services import eventually

HELD = set()


class Log(TypedDict):
    log: Annotated[list, operator.add]


@agentseek.once
def charge(thread_id):
    Group.objects.create(name=f"{thread_id}/{uuid4()}")


def pay(state, config):
    if (answer := interrupt("Pay?")) == "yes":
        charge(config["configurable"]["thread_id"])
    return {"log": [f"pay:{answer}"]}


def ship(state):
    return {"log": [f"ship:{interrupt('Ship?')}"]}


def insist(state):
    return {"log": [interrupt("Sure?"), interrupt("Really?")]}


async def pay_slowly(state, config):
    update = await asyncio.to_thread(pay, state, config)
    while config["configurable"]["thread_id"] in HELD:
        await asyncio.sleep(0.01)
    return update


def line(*nodes):
    named = [(f"node_{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(Log).add_sequence(named).add_edge(START, "node_0")


GRAPHS = {
    "root": line(pay, ship).compile(),
    "nested": line(line(pay).compile(), line(ship).compile()).compile(),
    "both_nested": line(line(pay, ship).compile()).compile(),
    "twice": line(insist).compile(),
    "twice_nested": line(line(insist).compile()).compile(),
    "parallel": line(pay).add_node(ship).add_edge(START, "ship").compile(),
    "slow": line(pay_slowly).compile(),
}


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stale")
    with InProcess(folder, graphs=GRAPHS, **services_for(database)) as served:
        yield served.start()


class Tab:
    """It shows the thread as it was when the tab was opened."""

    def __init__(self, client, thread, graph, names="root"):
        self.client, self.thread, self.graph = client, thread, graph
        state = client.threads.get_state(thread, subgraphs=True)
        self.ids = {one["value"]: one["id"] for one in state["interrupts"]}
        shown = state if names == "root" else state["tasks"][0]["state"]
        self.checkpoint = shown["checkpoint"]
        if names == "subgraph without map":
            del self.checkpoint["checkpoint_map"]

    def run(self, **options):
        return self.client.runs.wait(self.thread, self.graph, checkpoint=self.checkpoint, **options)

    def answer(self, resume, **options):
        return self.run(command={"resume": resume}, **options)

    def is_stale(self, question="Pay?"):
        before = self.client.threads.get_state(self.thread, subgraphs=True)
        for resume in ("yes", "no", {self.ids[question]: "yes"}):
            with refused(409):
                self.answer(resume)
        return self.client.threads.get_state(self.thread, subgraphs=True) == before


@pytest.fixture
def tabs(client, thread):
    """Runs a graph to its first question, and gives what opens a tab on the thread."""

    def start(graph, names="root", **options):
        client.runs.wait(thread, graph, input=EMPTY, **options)
        return lambda: Tab(client, thread, graph, names)

    return start


def asked(result):
    return [one["value"] for one in result.get("__interrupt__", ())]


def payments(thread):
    return Group.objects.filter(name__startswith=thread).count()


@pytest.mark.parametrize(
    ("graph", "names", "durability"),
    [
        ("root", "root", "async"),
        ("root", "root", "exit"),
        ("nested", "root", "async"),
        ("nested", "subgraph", "exit"),
        ("both_nested", "subgraph", "async"),
        ("both_nested", "subgraph without map", "async"),
    ],
)
def test_a_stale_tab_neither_pays_again_nor_answers_the_next_question(
    tabs, thread, graph, names, durability
):
    open_tab = tabs(graph, names, durability=durability)
    first = open_tab()

    assert asked(first.answer("yes")) == ["Ship?"]
    assert first.is_stale()

    second = open_tab()
    assert second.answer("no", durability=durability)["log"][-1] == "ship:no"
    assert first.is_stale() and second.is_stale("Ship?")
    assert payments(thread) == 1


@pytest.mark.parametrize("names", ["root", "subgraph", "subgraph without map"])
def test_a_question_that_a_new_input_has_replaced_is_closed(tabs, names):
    stale = tabs("nested", names)()
    tabs("nested")

    assert stale.is_stale()


@needs_newer_interrupts
@pytest.mark.parametrize(("graph", "names"), [("twice", "root"), ("twice_nested", "subgraph")])
def test_a_nodes_two_questions_are_answered_in_turn_at_one_checkpoint(tabs, graph, names):
    open_tab = tabs(graph, names)
    first = open_tab()

    assert asked(first.answer("a")) == ["Really?"]
    with refused(409, "is not waiting"):
        first.answer({first.ids["Sure?"]: "again"})
    assert open_tab().answer("b") == {"log": ["a", "b"]}
    assert first.is_stale("Sure?")


def test_two_tabs_answer_one_parallel_question_each(tabs, thread):
    tab = tabs("parallel")()

    assert asked(tab.answer({tab.ids["Pay?"]: "yes"})) == ["Ship?"]
    with refused(409, "is not waiting"):
        tab.answer({tab.ids["Pay?"]: "no"})
    assert tab.answer({tab.ids["Ship?"]: "no"}) == {"log": ["pay:yes", "ship:no"]}
    assert tab.is_stale() and payments(thread) == 1


def test_a_question_that_is_being_answered_takes_no_second_answer(tabs, client, thread):
    tab = tabs("slow")()
    HELD.add(thread)
    run = client.runs.create(thread, "slow", command={"resume": "yes"}, checkpoint=tab.checkpoint)
    eventually(lambda: payments(thread), 1)

    try:
        for strategy in ("enqueue", "interrupt", "rollback"):
            with refused(409, "already answering"):
                options = {"checkpoint": tab.checkpoint, "multitask_strategy": strategy}
                client.runs.create(thread, "slow", command={"resume": "no"}, **options)
    finally:
        HELD.clear()

    assert client.runs.join(thread, run["run_id"]) == {"log": ["pay:yes"]}


@needs_newer_interrupts
@pytest.mark.parametrize(
    ("graph", "names"), [("root", "root"), ("nested", "root"), ("both_nested", "subgraph")]
)
def test_a_fork_asks_again_and_pays_again(tabs, thread, graph, names):
    open_tab = tabs(graph, names)
    past = open_tab()
    past.answer("yes")

    assert asked(past.run()) == ["Pay?"]
    assert past.is_stale() and payments(thread) == 1

    assert asked(open_tab().answer("yes")) == ["Ship?"]
    assert payments(thread) == 2


@needs_newer_interrupts
@pytest.mark.parametrize(("graph", "names"), [("root", "root"), ("nested", "subgraph")])
def test_the_question_at_the_end_of_an_older_branch_is_answered_once(tabs, graph, names):
    open_tab = tabs(graph, names)
    past = open_tab()
    past.answer("yes")
    older_branch = open_tab()
    past.run()
    open_tab().answer("no")

    assert older_branch.answer("today")["log"][-2:] == ["pay:yes", "ship:today"]
    assert older_branch.is_stale("Ship?")


@needs_newer_interrupts
def test_parallel_questions_on_an_older_branch_are_answered_together(tabs, thread):
    open_tab = tabs("parallel")
    past = open_tab()
    past.run()
    older_branch = open_tab()
    past.run()
    pay_id, ship_id = older_branch.ids["Pay?"], older_branch.ids["Ship?"]

    with refused(409, "all at once"):
        older_branch.answer({pay_id: "yes"})
    assert older_branch.answer({pay_id: "yes", ship_id: "no"}) == {"log": ["pay:yes", "ship:no"]}
    assert older_branch.is_stale() and payments(thread) == 1

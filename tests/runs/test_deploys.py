"""A deploy cannot change the question that an answer was given to."""

import operator
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from assistants.graphs import graphs
from runs.deploys.code import code_hash
from runs.deploys.paused_threads import findings
from runs.models import Run
from tests.support.api import refused
from threads.models import Thread


class State(TypedDict, total=False):
    given: Annotated[list, operator.add]


def parallel(state=State, **nodes):
    builder = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile()


def refund(state):
    return {"given": [["refund", interrupt("Refund?")]]}


def waive_then_refund(state):
    return {"given": [["waive", interrupt("Waive?")], ["refund", interrupt("Refund?")]]}


@pytest.fixture
def pause(serve, services_for, database):
    """Gives a paused thread, under which `deploy` replaces the graph."""

    class Paused:
        def __init__(self, graph, **options):
            self.client = serve(graphs={"graph": graph}, **services_for(database)).client()
            self.id = self.client.threads.create()["thread_id"]
            self.run(**{"input": {}} | options)

        def run(self, **options):
            run = self.client.runs.create(self.id, "graph", **options)
            return self.client.runs.join(self.id, run["run_id"])

        def answer(self, answer):
            return self.run(command={"resume": answer})

        def deploy(self, graph):
            graphs()["graph"] = graph

        def asked(self):
            thread = self.client.threads.get(self.id)
            assert thread["status"] == "interrupted"
            return {x["value"]: x["id"] for some in thread["interrupts"].values() for x in some}

        def findings(self):
            return dict(async_to_sync(findings)(Thread.objects.get()))

    return Paused


@pytest.mark.parametrize("by_id", [True, False])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: parallel(inner=x)], ids=["root", "nested"])
@pytest.mark.slow
def test_an_answer_is_not_applied_to_a_question_that_a_deploy_put_first(pause, by_id, wrap):
    thread = pause(parallel(ask=wrap(refund)))
    old = {thread.asked()["Refund?"]: "yes"}
    assert thread.findings() == {}
    thread.deploy(parallel(ask=wrap(waive_then_refund)))
    assert thread.findings() == {"the code of ask has changed": True}

    assert thread.answer(old if by_id else "yes")["__error__"]["error"] == "QuestionChanged"
    first, second = Run.objects.order_by("created_at")
    assert second.has_paused
    assert "" != first.graph_version != second.graph_version
    asked = thread.asked()
    thread.run()
    assert thread.asked() == asked

    for question, answer in (("Waive?", "no"), ("Refund?", "sure")):
        with refused(409, "is not waiting"):
            thread.answer(old)
        result = thread.answer({thread.asked()[question]: answer} if by_id else answer)
    assert result == {"given": [["waive", "no"], ["refund", "sure"]]}


@pytest.mark.slow
def test_answers_before_the_change_stand_and_an_unanswered_question_gets_a_new_id(pause):
    def changed(state):
        return {"given": [interrupt("Waive?"), interrupt("Close the account?")]}

    thread = pause(parallel(one=waive_then_refund))
    thread.answer("no")
    old = thread.asked()["Refund?"]
    thread.deploy(parallel(one=changed))

    assert "__interrupt__" in thread.run()
    assert thread.asked()["Close the account?"] != old
    assert thread.answer("never") == {"given": ["no", "never"]}


@pytest.mark.slow
def test_a_changed_value_or_changed_code_alone_blocks_nothing(pause):
    def stamped(state):
        return {"given": [interrupt(f"Refund {uuid4()}?")]}

    def reworded(state):
        return {"given": [f"refund: {interrupt('Refund?')}"]}

    thread = pause(parallel(ask=stamped, other=lambda state: None))
    thread.deploy(parallel(ask=stamped, other=lambda state: {}))
    assert thread.answer("yes") == {"given": ["yes"]}

    thread = pause(parallel(ask=refund))
    thread.deploy(parallel(ask=reworded))
    assert thread.answer("yes") == {"given": ["refund: yes"]}


def test_a_thread_that_an_earlier_release_paused_is_answered_as_before(pause):
    thread = pause(parallel(ask=refund))
    Run.objects.update(graph_version="", left_by=None)
    thread.deploy(parallel(ask=waive_then_refund))

    assert thread.findings() == {}
    assert thread.answer("yes")["__interrupt__"][0]["value"] == "Refund?"


def test_a_removed_state_key_is_reported_and_its_thread_passes_its_breakpoint(pause):
    class Wider(State):
        note: str

    def node(state):
        return {"given": ["done"]}

    thread = pause(parallel(Wider, node=node), input={"note": "n"}, interrupt_before=["node"])
    thread.deploy(parallel(node=node))

    assert thread.findings() == {
        "it stores note, which its graph no longer has": True,
        "its graph's state schema has changed": False,
    }
    assert thread.run(interrupt_before=["node"]) == {"given": ["done"]}


SOURCE = '''
def helper(): return "Refund?"
@tool
def pay():
    """Pay."""
    return interrupt(helper())
class Desk:
    def ask(self): return TOOLS["pay"].invoke({})
def unused(): return 1
TOOLS = {"pay": pay}
node = lambda state: Desk().ask()
'''


def test_a_nodes_code_includes_what_it_calls_and_nothing_else():
    def hash_of(source):
        exec(source, names := {"__name__": "project", "tool": tool})
        return code_hash(names["node"])

    assert hash_of(SOURCE) == hash_of("# Moved.\n" + SOURCE.replace("return 1", "return 2"))
    assert hash_of(SOURCE) != hash_of(SOURCE.replace("Refund?", "Waive?"))


class Order(BaseModel):
    given: Annotated[list, operator.add] = []


class OrderWithCurrency(Order):
    currency: str


class OrderInEuros(Order):
    currency: str = "EUR"


@pytest.mark.parametrize("by_id", [True, False])
def test_a_field_that_a_deploy_requires_is_named_and_an_update_can_bring_it(pause, by_id):
    thread = pause(parallel(Order, ask=refund), input={"given": []})
    asked = thread.asked()
    thread.deploy(parallel(OrderWithCurrency, ask=refund))
    [(finding, is_serious)] = thread.findings().items()
    assert "currency" in finding and is_serious

    assert "currency\n  Field required" in thread.answer("no")["__error__"]["message"]
    [question] = thread.client.threads.get_state(thread.id)["interrupts"]
    assert question["id"] == asked["Refund?"]

    resume = {question["id"]: "yes"} if by_id else "yes"
    result = thread.run(command={"resume": resume, "update": {"currency": "EUR"}})
    assert result == {"given": [["refund", "yes"]], "currency": "EUR"}


def test_a_field_that_a_subgraph_requires_is_named_and_a_default_can_bring_it(pause):
    def graph(state):
        return parallel(inner=parallel(state, ask=refund))

    thread = pause(graph(Order), input={"given": []})
    thread.deploy(graph(OrderWithCurrency))
    [(finding, is_serious)] = thread.findings().items()
    assert "currency" in finding and is_serious

    assert "currency\n  Field required" in thread.answer("no")["__error__"]["message"]
    thread.deploy(graph(OrderInEuros))
    assert thread.answer("yes") == {"given": [["refund", "yes"]]}

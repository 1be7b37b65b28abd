"""A `once` call or a key is known by what it does, and not by ids or by who is the quicker."""

import asyncio
from itertools import count
from uuid import uuid4

import pytest
from langchain_core.tools import tool
from langgraph.config import get_config
from langgraph.graph import END, StateGraph
from langgraph.types import interrupt

import agentseek
from agentseek.core.fingerprints import fingerprint
from runs.once.models import SavedResult
from tests.runs.once.support import AGAIN, State, around, failing_once, pay, payments


def test_gathered_coroutines_keep_their_keys_whichever_is_the_quicker(start):
    seen, replays = [], count()

    async def key_after(seconds):
        await asyncio.sleep(seconds)
        return agentseek.idempotency_key()

    async def node(state):
        delays = [0, 0.02] if next(replays) else [0.02, 0]
        seen.append(await asyncio.gather(*map(key_after, delays)))
        interrupt("Go on?")

    wait = start(around(node))
    wait()
    wait(command={"resume": "yes"})

    assert seen[0] == seen[1]
    assert len(set(seen[0])) == 2


def retried_tool_call(orders, keys):
    """At each try, its model makes up a new id, and asks for the next of the orders."""
    fail, orders = failing_once(), iter(orders)

    @tool
    def refund(order: str):
        """Refund an order."""
        paid = pay(order)
        keys.append(agentseek.idempotency_key())
        return paid

    def node(state):
        asked = {"name": "refund", "args": {"order": next(orders)}}
        refund.invoke(asked | {"type": "tool_call", "id": uuid4().hex})
        fail()

    return around(node, retry_policy=AGAIN)


def test_a_new_id_for_a_tool_call_makes_no_new_payment_and_no_new_key(start):
    start(retried_tool_call("aa", keys := []))()

    assert payments() == ["a"]
    assert (len(keys), len(set(keys))) == (2, 1)


@pytest.mark.slow
def test_other_arguments_in_a_later_try_are_refused(start):
    with pytest.raises(Exception, match=r"OnceError.*pay"):
        start(retried_tool_call("abb", []))()

    assert payments() == ["a"]


def test_a_resumed_subgraph_keeps_its_count_of_equal_calls(start):
    def instalment(state):
        paid = pay("instalment")
        interrupt("Another?")
        return {"paid": [paid]}

    builder = StateGraph(State).add_node(instalment).set_entry_point("instalment")
    builder.add_conditional_edges("instalment", lambda x: END if x["paid"][2:] else "instalment")
    wait = start(around(builder.compile()))
    wait()

    paid = [wait(command={"resume": "yes"}) for _ in range(3)][-1]["paid"]

    assert len(set(paid)) == 3
    assert payments() == ["instalment"] * 3


def test_a_result_that_format_2_saved_under_its_place_is_found(start):
    task_ids = []

    def node(state):
        task_ids.append(get_config()["metadata"]["langgraph_checkpoint_ns"].partition(":")[2])
        paid = pay("fee")
        interrupt("Go on?")
        return {"paid": [paid]}

    wait = start(around(node))
    wait()
    SavedResult.objects.update(call_id=fingerprint([wait.thread, None, (task_ids[0], "once 0")]))

    assert len(wait(command={"resume": "yes"})["paid"]) == 1
    assert payments() == ["fee"]

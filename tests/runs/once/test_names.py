"""A `once` call or a key is known by what it does, and not by ids or by who is the quicker."""

import asyncio
from contextlib import suppress
from itertools import count
from random import Random
from uuid import uuid4

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import ToolException, tool
from langgraph.config import get_config
from langgraph.func import task
from langgraph.graph import END, MessagesState, StateGraph
from langgraph.types import interrupt

import agentseek
from agentseek.core.fingerprints import fingerprint
from agentseek.core.halting import Reach
from runs.models import Run
from runs.once.models import SavedResult
from tests.runs.once.support import AGAIN, State, around, failing_once, pay, payments


def refusal(wait):
    error = wait(input={"paid": []}, raise_error=False)["__error__"]
    assert error["error"] == "OnceError"
    return error["message"]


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
    assert "pay" in refusal(start(retried_tool_call("abb", [])))
    assert payments() == ["a"]


def calling(kind, work):
    """Makes a call of `work` with an order, as one of the things that can be tried again."""
    if kind == "subgraph":
        graph = around(lambda state: work(state["messages"][0].content), MessagesState)
        return lambda order: graph.invoke({"messages": [HumanMessage(order)]})
    if kind == "task":
        return lambda order: task(work)(order).result()
    wrapped = tool(work, description="Refund.")
    wrapped.handle_tool_error = kind == "tool that returns its error"
    asked = {"type": "tool_call", "name": wrapped.name}
    return lambda order: wrapped.invoke(asked | {"args": {"order": order}, "id": uuid4().hex})


@pytest.mark.parametrize("kind", ["subgraph", "task", "tool", "tool that returns its error"])
def test_after_a_caught_failure_only_an_equal_call_is_its_next_try(start, kind):
    keys, failures = [], iter([True, False, True, False])

    def work(order: str):
        pay(order)
        pay("fee")
        keys.append(agentseek.idempotency_key())
        if next(failures):
            raise ToolException("The receipt was not sent.")

    def node(state):
        for order in "abcc":
            with suppress(ToolException):
                call(order)

    call = calling(kind, work)
    start(around(node))()

    assert payments() == ["a", "b", "c", "fee", "fee", "fee"]
    assert (len(set(keys)), keys[2]) == (3, keys[3])


async def in_a_pool(work, orders):
    waiting = list(orders)

    async def worker():
        while waiting:
            await work(waiting.pop())

    await asyncio.gather(worker(), worker())


async def as_completed(work, orders):
    for result in asyncio.as_completed([work(order) for order in orders]):
        await result


@pytest.mark.parametrize(
    ("spread", "how"),
    [
        (as_completed, "plain"),
        (in_a_pool, "named"),
        (in_a_pool, "subgraph"),
        (as_completed, "subgraph"),
    ],
)
def test_each_order_keeps_its_key_and_its_subgraph_in_any_schedule(start, spread, how):
    keys, results, chance = set(), set(), Random(1)

    async def inner(state):
        keys.add((state["paid"][0], agentseek.idempotency_key()))
        return {"paid": [state["paid"][0].upper()]}

    async def work(order):
        await asyncio.sleep(chance.random() / 100)
        if how == "subgraph":
            results.add((order, (await subgraph.ainvoke({"paid": [order]}))["paid"][-1]))
        else:
            keys.add((order, agentseek.idempotency_key(order if how == "named" else None)))

    async def node(state):
        await spread(work, "abcdefgh")
        interrupt("Go on?")

    subgraph = around(inner)
    wait = start(around(node))
    wait()
    wait(command={"resume": "yes"})

    assert len(keys) == len({key for _, key in keys}) == 8
    assert results == ({(x, x.upper()) for x in "abcdefgh"} if how == "subgraph" else set())


def test_a_pool_of_workers_must_name_its_keys(start):
    async def work(order):
        agentseek.idempotency_key()
        await asyncio.sleep(0)

    async def node(state):
        await in_a_pool(work, "abc")

    assert "idempotency_key(order_id)" in refusal(start(around(node)))


@pytest.mark.parametrize("catches", ["gather", "except"])
def test_code_that_catches_the_servers_stop_has_no_effect_with_it(serve, catches):
    halts, seen = iter([True]), []

    async def first(state):
        if next(halts, False):
            [attempt] = server.runtime.executor._attempts.values()
            attempt.halt.request(Reach.CALLED_NODES)

    async def node(state):
        if catches == "gather":
            [result] = await asyncio.gather(subagent.ainvoke(state), return_exceptions=True)
            seen.append(result)
        else:
            try:
                result = await subagent.ainvoke(state)
            except BaseException:
                result = {"paid": ["apology"]}
        await pay(result["paid"][0])

    builder = StateGraph(State).add_node(first).set_entry_point("first")
    builder.add_node("second", lambda state: {"paid": ["finding"]}).add_edge("first", "second")
    subagent, server = builder.compile(), serve(graphs={"graph": around(node)})
    server.client().runs.wait(None, "graph", input={"paid": []})

    assert (payments(), Run.objects.get().attempt) == (["finding"], 2)
    assert seen == [{"paid": ["finding"]}] * (catches == "gather")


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


@pytest.mark.parametrize("again", ["replay", "retry"])
def test_the_tasks_of_gathered_coroutines_keep_their_results_and_keys(start, again):
    keys, rounds, fail = set(), count(), failing_once()

    @task
    async def look_up(order, seconds):
        await asyncio.sleep(seconds)

    @task
    async def refund(order):
        keys.add((order, agentseek.idempotency_key()))
        return order

    async def settle(order, seconds):
        await look_up(order, seconds)
        return await refund(order)

    async def node(state):
        delays = [0, 0.05] if next(rounds) else [0.05, 0]
        paid = await asyncio.gather(*map(settle, "ab", delays))
        interrupt("Go on?") if again == "replay" else fail()
        return {"paid": paid}

    wait = start(around(node, retry_policy=AGAIN))
    result = wait()
    if again == "replay":
        result = wait(command={"resume": "yes"})

    assert result == {"paid": ["a", "b"]}
    assert len(keys) == len({key for _, key in keys}) == 2

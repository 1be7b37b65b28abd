"""`once` and `idempotency_key()`: a node may run again, and its effects do not."""

import asyncio
import threading
import time
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_config, get_store
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send, interrupt

import agentseek
from agentseek.console.runs.reruns import retry
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import WORKER_LOST
from runs.models import Run
from runs.once.models import SavedResult
from tests.runs.once.support import AGAIN, State, around, failing_once, pay, payments
from tests.support.services import eventually


@pytest.mark.slow
def test_a_replay_after_an_interrupt_or_a_deleted_run_gets_the_saved_result_and_key(start):
    seen = []

    async def node(state):
        fees = await asyncio.gather(pay("fee"), pay("fee"))
        seen.append((*fees, agentseek.idempotency_key(), agentseek.idempotency_key()))
        interrupt("Refund?")
        return {"paid": [await pay("refund")]}

    wait = start(around(node))
    wait()
    first = wait(command={"resume": "yes"})
    wait.client.runs.delete(wait.thread, str(Run.objects.latest("created_at").pk))

    assert wait(command={"resume": "yes"}) == first
    assert payments() == ["fee", "fee", "refund"]
    assert (len(seen), len(set(seen)), len(set(seen[0]))) == (3, 1, 4)

    wait()
    assert set(seen[-1]).isdisjoint(seen[0])
    wait.client.threads.delete(wait.thread)
    assert not SavedResult.objects.exists()


def test_retry_policies_loops_sends_subgraphs_and_tasks_pay_once_each(start):
    fail, inner_fail = failing_once(), failing_once()
    loop = StateGraph(State).add_node("turn", lambda state: {"paid": [pay("loop")]})
    loop.set_entry_point("turn")
    loop.add_conditional_edges("turn", lambda state: END if state["paid"][1:] else "turn")
    unsaved = around(lambda state: {"paid": [pay("unsaved")]}, checkpointer=False)
    in_task = task(lambda: pay("task"), name="in_task")

    def caller(state):
        paid = [*loop.compile().invoke({"paid": []})["paid"], in_task().result()]
        paid += unsaved.invoke({"paid": []})["paid"]
        fail()
        return {"paid": paid}

    def worker(order):
        paid = pay(order)
        inner_fail()
        return {"paid": [paid]}

    builder = StateGraph(State).add_node(caller, retry_policy=AGAIN).set_entry_point("caller")
    builder.add_node(worker, retry_policy=AGAIN)
    builder.add_conditional_edges(START, lambda state: [Send("worker", "sent")] * 2)

    assert len(set(start(builder.compile())()["paid"])) == 6
    assert payments() == ["loop", "loop", "sent", "sent", "task", "unsaved"]


def test_parallel_tool_calls_keep_their_results_in_any_order(start):
    prebuilt = pytest.importorskip("langgraph.prebuilt", exc_type=ImportError)
    order, done = ["a", "b"], {name: threading.Event() for name in "ab"}

    @tool
    def charge(name: str):
        """Charge a card."""
        if name != order[0]:
            done[order[0]].wait(20)
        paid = pay(name)
        done[name].set()
        if name == "b":
            interrupt("Sure?")
        return paid

    wait = start(around(prebuilt.ToolNode([charge]), MessagesState))
    calls = [{"name": "charge", "args": {"name": name}, "id": name} for name in order]
    wait(input={"messages": [AIMessage("", tool_calls=calls).model_dump()]})
    order.reverse()
    done["b"].clear()

    results = wait(command={"resume": "yes"})["messages"][1:]

    assert [Group.objects.get(pk=x["content"]).name[0] for x in results] == payments() == ["a", "b"]


def test_a_body_that_raises_keeps_nothing_and_trying_it_again_is_the_same_call(start):
    fail, keys = failing_once(), []

    @agentseek.once
    def flaky():
        keys.append(agentseek.idempotency_key())
        get_store().put(("tries",), str(len(keys)), {})
        paid = pay("nested")
        fail()
        return paid

    def node(state):
        try:
            flaky()
        except ConnectionError:
            flaky()
        interrupt("Go on?")

    wait = start(around(node))
    wait()
    wait(command={"resume": "yes"})

    assert (payments(), len(keys), len(set(keys))) == (["nested"], 2, 1)
    assert [x["key"] for x in wait.client.store.search_items(["tries"])["items"]] == ["2"]


def test_the_admins_retry_pays_nothing_again_and_a_fork_is_new_work(start):
    fail = failing_once()

    def node(state):
        paid = pay("order")
        fail()
        return {"paid": [paid]}

    wait = start(around(node))
    run = wait.client.runs.create(wait.thread, "graph", input={"paid": []})
    assert "__error__" in wait.client.runs.join(wait.thread, run["run_id"])
    before = wait.client.threads.get_state(wait.thread)["checkpoint_id"]
    wait.client.runs.join(wait.thread, str(retry(Run.objects.get()).pk))
    assert payments() == ["order"]

    wait(checkpoint_id=before)
    assert payments() == ["order"] * 2


@pytest.mark.parametrize("is_functional", [False, True])
def test_a_first_node_whose_worker_is_lost_keeps_its_key(start, is_functional):
    keys = []

    async def node(state):
        keys.append(agentseek.idempotency_key())
        if len(keys) == 1:
            token = get_config()["metadata"]["run_id"], 1
            await asyncio.to_thread(requeue_lost, [token], WORKER_LOST)
        return {"paid": [await pay("order")]}

    result = start(entrypoint()(node) if is_functional else around(node))()

    assert result == {"paid": [Group.objects.get().pk]}
    assert keys == [keys[0]] * 2


def test_a_worker_that_loses_its_run_during_the_body_commits_nothing(serve, postgres_url):
    entered, lost = threading.Event(), threading.Event()

    @agentseek.once
    def slow():
        paid = pay("order")
        entered.set()
        lost.wait(20)
        return paid

    graph = around(lambda state: {"paid": [slow()]})
    client = serve(graphs={"graph": graph}, DATABASE_URL=postgres_url).client()
    run = agentseek.start_run("graph", {"paid": []})
    assert entered.wait(20)
    eventually(lambda: bool(requeue_lost([(run.pk, 1)], WORKER_LOST)))
    lost.set()

    assert client.runs.join(str(run.thread_id), str(run.pk)) == {"paid": [Group.objects.get().pk]}


@pytest.mark.slow
def test_on_sqlite_a_body_that_outlasts_the_lease_costs_no_run_anything(serve):
    entered = threading.Event()

    async def bystander(state):
        await asyncio.to_thread(entered.wait, 20)
        return {"paid": ["nothing"]}

    @agentseek.once
    def slow():
        entered.set()
        time.sleep(2.5)
        return pay("order")

    graphs = {"slow": around(lambda state: {"paid": [slow()]}), "other": around(bystander)}
    client = serve(graphs=graphs, LEASE_SECONDS="1").client()
    runs = [agentseek.start_run(name, {"paid": []}) for name in ("other", "slow")]

    results = [client.runs.join(str(run.thread_id), str(run.pk))["paid"] for run in runs]

    assert results == [["nothing"], [Group.objects.get().pk]]
    assert [run.attempt for run in Run.objects.all()] == [1, 1]


@pytest.mark.slow
def test_what_cannot_be_promised_is_refused(serve):
    def changing(state):
        pay(uuid4())
        interrupt("Go on?")

    def inside_a_transaction(state):
        with transaction.atomic():
            pay("order")

    @agentseek.once
    def unsaved_result(state):
        pay("order")
        return threading.Lock()

    nodes = (changing, inside_a_transaction, unsaved_result)
    client = serve(graphs={node.__name__: around(node) for node in nodes}).client()
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "changing", input={})

    for saying, (thread_id, graph), options in [
        ("with other arguments", (thread, "changing"), {"command": {"resume": "yes"}}),
        ('durability "exit"', (None, "changing"), {"durability": "exit"}),
        ("outside `transaction.atomic", (None, "inside_a_transaction"), {}),
        ("cannot be saved", (None, "unsaved_result"), {}),
    ]:
        run = client.runs.create(thread_id, graph, input={}, **options)
        error = client.runs.join(run["thread_id"], run["run_id"])["__error__"]
        assert (error["error"], saying in error["message"]) == ("OnceError", True), error
    with pytest.raises(agentseek.OnceError, match="only in a node or a tool"):
        pay("order")
    with pytest.raises(TypeError, match="plain `def`"):
        agentseek.once(asyncio.sleep)
    assert len(payments()) == 1

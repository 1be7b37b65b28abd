"""`ask`, `sleep` and `wait_for_event`, wherever a graph may call `interrupt()`."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

import agentseek
from runs.models import Run
from tests.runs.waits import graphs
from tests.runs.waits.graphs import DAY
from tests.runs.waits.support import Waiting
from tests.support.api import race, refused
from tests.support.features import needs, needs_newer_interrupts
from tests.support.services import eventually
from threads.models import Thread

ALONE = """
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.types import Command
from agentseek import ask, sleep, wait_for_event

@entrypoint(checkpointer=InMemorySaver())
def graph(_):
    return [ask("Refund?", timeout=5, default="no"), wait_for_event("paid"), sleep(5)]

config = {"configurable": {"thread_id": "1"}}
for given in ({}, Command(resume="yes"), Command(resume=40), Command(resume=True)):
    result = graph.invoke(given, config)
print(result)
"""


def seconds_until(moment):
    return (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()


def test_an_agent_asks_waits_and_sleeps(start):
    thread = start("story")
    assert (thread.asked, thread.status) == (["Refund?"], "interrupted")
    assert seconds_until(thread.waits[0]["until"]) == pytest.approx(86400, abs=60)

    [waiting] = thread.answer("yes").asked
    assert seconds_until(waiting.pop("until")) == pytest.approx(3 * 86400, abs=60)
    assert waiting == {"type": "agentseek.event", "name": "paid"}

    assert thread.send("paid", {"usd": 40}).asked[0]["type"] == "agentseek.sleep"
    thread.let_pass(2 * DAY).comes_to(["yes", {"usd": 40}, "slept"])
    assert thread.outcomes == ["answered", "event", "deadline"]


def test_at_their_deadlines_the_calls_give_their_defaults(start):
    thread = start("story").let_pass(DAY).comes_to(["no"], "interrupted")

    thread.let_pass(3 * DAY).comes_to(["no", None], "interrupted")


@pytest.mark.parametrize("given", [0.2, -5, "2020-01-01T00:00:00+02:00"])
def test_a_short_sleep_ends_by_itself(start, given):
    start("sleeps", given=given).comes_to(["slept"])


def test_a_subgraph_waits(start):
    thread = start("nested").send("paid", 40)

    thread.let_pass(2 * DAY).comes_to([40, "slept"])


def test_a_loop_takes_each_event_once_and_in_order(new):
    thread = new("loops")
    for name, data in [("tick", 1), ("other", "x"), ("tick", None)]:
        thread.send(name, data)

    thread.run(input={"log": []})
    eventually(lambda: thread.outcomes, ["event", "event", None])
    thread.send("tick", 3).send("tick", 4).comes_to([1, None, 3])

    assert thread.kept == ["x", 4]


@needs_newer_interrupts
def test_parallel_waits_end_one_by_one_and_keep_their_times(start):
    thread = start("parallel")
    # Parallel nodes open their waits in any order.
    others = [wait for wait in thread.waits if wait["kind"] != "question"]
    before = [one for one in thread.asked if one != "Refund?"], others
    [question] = [one["id"] for one in thread.state["interrupts"] if one["value"] == "Refund?"]

    thread.answer({question: "yes"})

    assert (thread.asked, [x for x in thread.waits if not x["outcome"]]) == before
    thread.let_pass(2 * DAY)
    eventually(lambda: [one["type"] for one in thread.asked], ["agentseek.event"])
    thread.send("paid", 40).comes_to(["yes", 40, "slept"])


@needs("langgraph.prebuilt:ToolNode")
def test_the_tools_of_one_node_each_get_their_own_event(new):
    thread = new("tools").run(input={"messages": []})

    thread.send("second", 2).send("first", 1)

    eventually(lambda: thread.status, "idle")
    assert [x["content"] for x in thread.state["values"]["messages"]] == ["", "first 1", "second 2"]


@needs("langgraph.prebuilt:ToolNode")
def test_a_tools_question_is_not_answered_by_the_event_of_a_tool_beside_it(new):
    graphs.turns[:] = ["first"]
    thread = new("tools_in_turn").run(input={"messages": []}).send("paid", 1)

    graphs.turns[:] = ["second", "first"]

    assert thread.send("paid", 2).asked == ["Sure?"]
    assert [x["content"] for x in thread.answer("yes").result["messages"]] == ["", "[1, 2]", "yes"]


@needs("langgraph.prebuilt:ToolNode")
def test_the_tools_of_one_node_lose_none_of_each_others_answers_and_events(new):
    graphs.turns[:] = ["second"]
    thread = new("tools_in_turn").run(input={"messages": []})

    graphs.turns[:] = ["first", "second"]
    thread.answer("yes").send("paid", 1).send("paid", 2)

    assert [x["content"] for x in thread.state["values"]["messages"]] == ["", "[1, 2]", "yes"]


@needs("langgraph.prebuilt:ToolNode")
@pytest.mark.parametrize("lapses", [True, False])
def test_the_tools_of_one_node_each_get_their_own_answer(new, lapses):
    graphs.turns[:] = ["first", "second"]
    thread = new("asking_tools").run(input={"messages": []})
    [shown] = thread.asked
    [other] = {"first", "second"} - {shown}

    graphs.turns[:] = [other, shown]
    thread.let_pass(DAY) if lapses else thread.answer("early")
    eventually(lambda: (thread.asked, thread.status), ([other], "interrupted"))
    results = {x["content"] for x in thread.answer("late").result["messages"][1:]}

    given = {"first": "yes", "second": "no"}[shown] if lapses else "early"
    assert results == {f"{shown}: {given}", f"{other}: late"}


@needs_newer_interrupts
def test_tasks_wait_side_by_side(new):
    thread = new("functional").run(input={}).send("second", 2).send("first", 1)

    thread.comes_to([1, 2])


@needs_newer_interrupts
def test_a_retried_node_gets_its_event_again(start):
    thread = start("retried")
    graphs.failures.append(KeyError())

    assert thread.send("paid", 40).asked == ["Sure?"]

    assert (thread.answer("yes").log, thread.kept) == ([40, "yes"], [])


def test_a_subgraph_that_sleeps_in_its_second_try_sleeps_once(start):
    graphs.failures.append(KeyError())

    start("retried_subgraph").let_pass(2 * DAY).comes_to(["slow", "slept"])


def test_a_subgraph_that_saves_nothing_cannot_wait(new):
    thread = new("unsaved").run(input={}, raise_error=False)

    assert "checkpointer=False" in thread.result["__error__"]["message"]


def test_another_graphs_sleep_sets_no_timer_and_says_so(start):
    thread = start("relays")

    assert "RemoteGraph" in thread.waits[0]["problem"]
    assert not thread.will_wake


def test_of_answers_and_the_deadline_exactly_one_wins(start):
    def attempt(number):
        return thread.create(command={"resume": "yes"}) if number else thread.let_pass(DAY)

    for _ in range(5):
        thread = start("asks")
        accepted = [one for one in race(3, attempt)[1:] if one != 409]

        thread.comes_to(["yes" if accepted else "no"])
        assert Run.objects.filter(thread=thread.id).count() == 2


def test_an_answer_after_the_deadline_is_late_before_the_server_has_noticed(start):
    thread = start("asks").let_pass(DAY, rings=False)

    with refused(409, "late"):
        thread.answer("yes")


def test_an_event_after_the_deadline_is_kept_for_the_next_wait(start):
    thread = start("paid").let_pass(3 * DAY, rings=False)

    assert thread.send("paid", 40).comes_to([None]).kept == [40]


@pytest.mark.parametrize("graph", ["paid", "sleeps", "nested"])
def test_a_client_cannot_answer_in_the_servers_place(start, graph):
    thread = start(graph)

    for resume in ("forged", {thread.state["interrupts"][0]["id"]: "forged"}):
        with refused(409, "takes no answer"):
            thread.answer(resume)


def test_an_answer_at_a_breakpoint_does_not_pass_for_the_event(start):
    thread = start("breakpoint").answer(["agentseek", "id", "event", "paid", "forged"])

    assert (thread.log, thread.asked[0]["name"]) == ([], "paid")
    assert thread.send("paid", 40).log == [40]


def test_an_event_that_comes_while_its_run_is_still_going_is_not_missed(new, gate):
    thread = new("beside_slow")
    thread.create(input={"log": []})
    eventually(lambda: len(thread.asked), 1)

    with refused(409, "takes no answer"):
        thread.answer("forged")
    thread.send("paid", 40)
    gate.set()

    thread.comes_to([40, "slow"])


def test_a_stateless_run_keeps_its_thread_while_it_waits(client, http):
    run = client.runs.create(None, "paid", input={"log": []})
    thread = Waiting(client, http, "paid", run["thread_id"])
    eventually(lambda: thread.status, "interrupted")

    thread.post("paid", 40)

    eventually(Thread.objects.kept().filter(pk=thread.id).exists, False)
    assert Thread.objects.get(pk=thread.id).values == {"log": [40]}


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: agentseek.sleep(), "either"),
        (lambda: agentseek.sleep("3 days"), "timedelta"),
        (lambda: agentseek.sleep(float("nan")), "1,000 years"),
        (lambda: agentseek.sleep(timedelta.max), "1,000 years"),
        (lambda: agentseek.sleep(until=datetime(2030, 1, 1)), "time zone"),
        (lambda: agentseek.ask("?", timeout=5, default=object()), "JSON"),
        (lambda: agentseek.wait_for_event("a\0b"), "printable"),
    ],
)
def test_a_wrong_call_says_why(call, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        call()


@pytest.mark.slow
def test_without_a_server_each_call_is_an_interrupt(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", ALONE], cwd=tmp_path, env={}, capture_output=True, text=True
    )

    assert done.stdout == "['yes', 40, None]\n", done.stderr

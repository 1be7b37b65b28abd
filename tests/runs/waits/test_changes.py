"""What a new message, a cancel, a rollback, an edit, a fork, a copy and a deletion do to a wait."""

import pytest

import agentseek
from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from runs import retention
from runs.models import Run
from runs.waits.models import KeptEvent, Wait
from tests.runs.waits import graphs
from tests.runs.waits.graphs import DAY
from tests.runs.waits.support import Waiting
from tests.support.api import refused
from tests.support.features import needs
from tests.support.services import eventually
from threads.models import Thread


def held_wake_up(thread):
    run_id = thread.post("paid", 40).json()["run_id"]
    assert graphs.reached.wait(30)
    return run_id


def test_a_new_message_gives_the_wait_up(start):
    thread = start("paid").run(input={"given": "skip"})

    assert (thread.outcomes, thread.will_wake) == (["given_up"], False)
    thread.send("paid", 40).run(input={"given": None}).comes_to(["skipped", 40])


def test_a_message_that_overtakes_a_wake_up_leaves_its_event_for_the_next_wait(start, gate):
    thread = start("pays_then_works")
    held_wake_up(thread)

    thread.create(input={"log": ["again"]}, multitask_strategy="rollback")
    gate.set()

    assert thread.comes_to(["again", 40]).outcomes == ["given_up", "event"]


def test_a_cancelled_run_opens_no_wait(client, new, gate):
    thread = new("beside_slow")
    run_id = thread.create(input={"log": []})
    eventually(lambda: len(thread.asked), 1)

    client.runs.cancel(thread.id, run_id, wait=True)
    gate.set()

    assert thread.waits == []
    thread.send("paid", 40).run(input=None).comes_to([40, "slow"])


@pytest.mark.parametrize("action", ["rollback", "interrupt"])
def test_a_wake_up_that_is_stopped_stays_stopped_and_loses_no_event(client, start, gate, action):
    thread = start("pays_then_works")

    client.runs.cancel(thread.id, held_wake_up(thread), action=action, wait=True)
    gate.set()

    assert (thread.log, thread.will_wake) == ([], False)
    assert thread.run(input=None).comes_to([40]).kept == []


@needs("langgraph.prebuilt:ToolNode")
@pytest.mark.parametrize("stopped", [1, 2])
def test_a_chat_that_goes_on_after_a_stop_takes_each_event_once(client, new, gate, stopped):
    thread = new("collects").run(input={"messages": []})
    for number in (1, 2):
        graphs.reached.clear()
        gate.clear() if number == stopped else gate.set()
        run_id = thread.post("paid", number).json()["run_id"]
        assert graphs.reached.wait(30)
        if number == stopped:
            client.runs.cancel(thread.id, run_id, wait=True)
            gate.set()
            run_id = thread.create(input=None)
        client.runs.join(thread.id, run_id)

    assert thread.state["values"]["messages"][1]["content"] == "[1, 2]"
    assert (thread.outcomes, thread.kept, thread.will_wake) == (["event"] * 2, [], False)


def test_a_sync_subagent_that_is_stopped_keeps_the_event_that_it_has_taken(client, start, gate):
    thread = start("delegates")

    client.runs.cancel(thread.id, held_wake_up(thread), wait=True)
    gate.set()

    assert thread.run(input=None).comes_to([40]).kept == []


def test_a_wake_up_that_fails_goes_on_with_its_event(start):
    thread = start("pays_then_works")
    graphs.failures.append(ValueError())

    thread.post("paid", 40)

    assert not thread.comes_to([], "error").will_wake
    assert (thread.run(input=None).log, thread.kept, thread.outcomes) == ([40], [], ["event"])


def test_deleting_the_run_that_replaced_a_wait_brings_the_wait_back(client, start):
    thread = start("paid")
    before = thread.waits
    client.runs.join(thread.id, run_id := thread.create(input={"given": "skip"}))

    client.runs.delete(thread.id, run_id)

    assert thread.waits == before
    thread.let_pass(3 * DAY).comes_to([None])


def test_deleting_a_wake_up_does_not_repeat_it(client, start):
    thread = start("sleeps").let_pass(2 * DAY).comes_to(["slept"])

    client.runs.delete(thread.id, client.runs.list(thread.id)[0]["run_id"])

    assert not thread.will_wake
    assert "deleted" in thread.waits[0]["problem"]


@pytest.mark.parametrize("ending", ["deadline", "event"])
def test_an_edit_of_the_state_leaves_the_wait_and_its_time(client, start, ending):
    thread = start("story").answer("yes")

    client.threads.update_state(thread.id, {"note": "edited"})

    with refused(409, "asks nothing"):
        thread.answer("forged")
    thread.send("paid", 40) if ending == "event" else thread.let_pass(3 * DAY)
    thread.comes_to(["yes", 40 if ending == "event" else None], "interrupted")
    assert thread.outcomes == ["answered", ending, None]


@pytest.mark.parametrize(
    ("graph", "event"), [("loops", "tick"), ("nested", ""), ("parallel", "paid")]
)
def test_an_edit_that_would_lose_what_the_step_has_had_is_refused(client, start, graph, event):
    thread = start(graph).send(event or "other", 1)
    before = thread.waits

    with refused(409, "afresh"):
        client.threads.update_state(thread.id, {"note": "edited"})

    assert thread.waits == before
    client.threads.update_state(thread.id, None, as_node="__end__")
    assert not thread.will_wake


def test_an_answer_that_fails_is_not_followed_by_the_default_or_by_a_late_one(start):
    thread = start("asks_then_works")
    graphs.failures.append(ValueError())

    thread.answer("yes", raise_error=False).let_pass(DAY)

    assert "failed" in thread.waits[0]["problem"]
    with refused(409, "late"):
        thread.answer("late")
    assert (thread.run(input=None).log, thread.outcomes) == (["yes"], ["answered"])


def test_cancelling_the_wake_up_wins_no_more_time(client, start, gate):
    thread = start("asks_then_works").let_pass(DAY)
    assert graphs.reached.wait(30)

    client.runs.cancel(thread.id, client.runs.list(thread.id)[0]["run_id"], action="rollback")

    assert "cancelled" in thread.waits[0]["problem"]
    with refused(409, "late"):
        thread.answer("late")


def test_a_wait_that_comes_back_takes_the_event_that_came_meanwhile(client, start):
    thread = start("paid")
    client.runs.join(thread.id, run_id := thread.create(input={"given": "skip"}))
    thread.send("paid", 40)

    client.runs.delete(thread.id, run_id)

    thread.comes_to([40])


def test_an_edit_that_passes_the_node_gives_its_wait_up(client, start):
    thread = start("story")

    client.threads.update_state(thread.id, {"log": ["edited"]}, as_node="asks")

    assert thread.outcomes == ["given_up"]


def test_a_fork_gives_the_wait_up_and_opens_its_own(client, start):
    thread = start("story").answer("yes")
    [asking] = [x for x in client.threads.get_history(thread.id) if x["next"] == ["asks"]]
    fork = client.threads.update_state(thread.id, {"note": "x"}, checkpoint=asking["checkpoint"])

    thread.run(input=None, checkpoint=fork["checkpoint"])

    assert thread.outcomes == ["answered", "given_up", None]
    thread.let_pass(DAY).comes_to(["no"], "interrupted")


def test_a_copy_never_wakes_by_itself(client, http, start):
    original = start("paid").send("other")

    copy = Waiting(client, http, "paid", client.threads.copy(original.id)["thread_id"])

    assert (copy.will_wake, copy.kept, original.will_wake) == (False, [], True)
    with refused(409):
        copy.answer("forged")
    assert (copy.send("paid", 40).log, original.log) == ([40], [])


def test_a_deleted_thread_leaves_no_wait_and_no_event(client, start):
    thread = start("paid").send("other")

    client.threads.delete(thread.id)

    assert not any(x.objects.filter(thread=thread.id).exists() for x in (Wait, KeptEvent))


def test_a_wake_up_that_is_refused_says_why_and_is_tried_again(start):
    thread = start("paid")
    Run.objects.filter(thread=thread.id).update(tenant=thread.id)
    agentseek.suspend_tenant(thread.id)

    assert "suspended" in thread.send("paid", 40).waits[0]["problem"]

    agentseek.suspend_tenant(thread.id, False)
    thread.comes_to([40])


def test_expiry_and_pruning_spare_a_thread_with_a_timer(start):
    threads = [start("sleeps"), start("confirms")]
    rows, long_ago = Thread.objects.filter(pk__in=[x.id for x in threads]), clock.now() - 9 * DAY

    with atomic():
        rows.update(updated_at=long_ago, ttl_minutes=1, expires_at=long_ago)
        retention.expire_threads(10)
    retention.prune(long_ago + DAY, keep_latest=False, dry_run=False)

    assert [thread.pk for thread in rows.all()] == [threads[0].pk]

"""A graph that sleeps, waits for an event or asks with a deadline, through each official client."""

import asyncio
import re
from uuid import uuid4

import openai
import pytest
from a2a import types
from a2a.types import TaskState
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command

from runs.models import Run
from tests.gateways.support import rpc, says
from tests.gateways.test_a2a import agent as agent
from tests.gateways.test_a2a import get, post, questions_of, reply_of, send, sending
from tests.gateways.test_mcp import connected
from tests.gateways.thread_protocol.support import Conversation, data, statuses, until
from tests.runs.waits.graphs import DAY
from tests.runs.waits.support import Waiting
from tests.support.services import eventually

UNTIL = r"until \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"
BY_ITSELF = r"goes on by itself on thread ([0-9a-f-]{36})\."


@pytest.fixture
def thread_of(server, user, http):
    return lambda thread_id=None: Waiting(server.client(**user), http, "waiting", thread_id)


@pytest.fixture
def chat(server, user):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="-", default_headers=user) as client:

        def say(text, thread=None, stream=False):
            headers = {"X-Thread-Id": thread.id} if thread else {}
            asked = {"model": "waiting", "extra_headers": headers, **says(text)}
            reply = client.chat.completions.create(stream=stream, **asked)
            if stream:
                return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
            return reply.choices[0].message.content

        yield say


def has_run(thread, count):
    """Returns what the last of these runs has said."""
    runs = Run.objects.filter(thread=thread.id).order_by("created_at")
    eventually(lambda: [run.status for run in runs.all()], ["success"] * count)
    return thread.http.get(f"/runs/{runs.last().pk}/join").json()["messages"][-1]["content"]


def state_of(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_is_told_of_a_wait_in_words_and_its_next_message_replaces_it(
    chat, thread_of, stream
):
    thread = thread_of()

    assert re.search(
        f"^The agent has not finished. It waits {UNTIL}", chat("sleep", thread, stream)
    )
    assert 'waits for "paid"' in chat("event", thread, stream)
    assert chat("promise sleep", thread, stream) == "I will write."
    assert chat("hello", thread, stream) == "Got []"
    assert thread.outcomes == ["given_up"] * 3


def test_a_chats_message_answers_the_question_beside_a_sleep(chat, thread_of):
    assert chat("ask beside", thread := thread_of()) == "Refund?"

    assert chat("yes", thread) == "Got ['yes']"
    assert thread.will_wake


def test_a_chats_late_answer_does_not_reach_a_question_that_it_was_never_shown(chat, thread_of):
    chat("ask confirm", thread := thread_of())
    has_run(thread.let_pass(DAY), 2)

    assert chat("yes", thread) == "Sure?"
    assert chat("quite", thread) == "Got ['no', 'quite']"


@pytest.mark.parametrize(
    ("word", "first", "got"), [("sleep", "The", None), ("ask", "Refund?", "no")]
)
def test_a_stateless_chat_is_told_where_its_run_goes_on(chat, thread_of, word, first, got):
    reply = chat(word)

    assert reply.startswith(first)
    assert has_run(thread_of(re.search(BY_ITSELF, reply)[1]).let_pass(DAY), 2) == f"Got {[got]}"


async def test_a_tool_that_waits_has_not_failed_and_says_where_it_goes_on(server, user, thread_of):
    async with connected(server, user) as client:
        results = [
            await client.call_tool("waiting", says(words))
            for words in ("promise event", "ask", "confirm beside")
        ]

    event, ask, confirm = texts = [result.content[0].text for result in results]
    assert [result.is_error for result in results] == [False, False, True]
    assert event.startswith('I will write.\n\nThe agent has not finished. It waits for "paid"')
    assert re.search(f"Refund?.*{UNTIL}", ask, re.DOTALL)
    assert '["Sure?"]' in confirm
    assert "agentseek." not in str(texts)
    thread = thread_of(re.search(BY_ITSELF, event)[1])
    await asyncio.to_thread(thread.post, "paid", 40)
    assert await asyncio.to_thread(has_run, thread, 2) == "Got [40]"


async def test_a_task_that_sleeps_is_working_and_ends_through_its_wake_up(agent, thread_of):
    client = await agent("waiting")
    task = await send(client, "promise sleep")
    assert task.status.state == TaskState.TASK_STATE_WORKING
    assert re.search(UNTIL, task.status.message.parts[0].text)
    assert task.artifacts[0].parts[0].text == "I will write."

    await asyncio.to_thread(lambda: has_run(thread_of(task.context_id).let_pass(DAY), 2))

    task = await client.get_task(types.GetTaskRequest(id=task.id))
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    assert task.artifacts[0].parts[0].text == "Got [None]"


async def test_a_tasks_stream_lasts_through_its_waits(agent, thread_of):
    context_id, reply, sent = str(uuid4()), "", 0
    client = await agent("waiting", streaming=True)

    async for event in sending(client, "promise event nap event", contextId=context_id):
        if event.HasField("artifact_update"):
            update = event.artifact_update
            reply = (reply if update.append else "") + update.artifact.parts[0].text
        if "paid" in str(event.status_update.status.message):
            assert event.status_update.status.state == TaskState.TASK_STATE_WORKING
            sent += 1
            await asyncio.to_thread(thread_of(context_id).post, "paid", sent)

    assert event.status_update.status.state == TaskState.TASK_STATE_COMPLETED
    assert reply == "Got [1, None, 2]"


async def test_cancelling_a_task_that_sleeps_ends_its_subscription_and_its_timer(agent, thread_of):
    task = await send(await agent("waiting"), "sleep")
    client = await agent("waiting", streaming=True)

    async for event in client.subscribe(types.SubscribeToTaskRequest(id=task.id)):
        if event.HasField("task"):
            await client.cancel_task(types.CancelTaskRequest(id=task.id))

    assert event.status_update.status.state == TaskState.TASK_STATE_CANCELED
    assert await asyncio.to_thread(lambda: thread_of(task.context_id).outcomes) == ["given_up"]


def test_a_task_that_is_cancelled_during_a_wake_up_is_not_woken_again(http, thread_of, gate):
    task = post(http, "waiting", "event beside")
    thread = thread_of(task["contextId"])
    thread.post("paid", {"gate": str(gate)})
    eventually(lambda: thread.client.runs.list(thread.id)[0]["status"], "running")

    cancelled = rpc(http, "/a2a/waiting", "CancelTask", id=task["id"])["result"]

    assert (state_of(cancelled), thread.will_wake) == ("CANCELED", False)


def test_a_blocking_call_lasts_through_short_sleeps(http):
    task = post(http, "waiting", "nap nap")

    assert (state_of(task), reply_of(task)) == ("COMPLETED", "Got [None, None]")


@pytest.mark.parametrize(("key", "state"), [("taskId", "COMPLETED"), ("contextId", "CANCELED")])
def test_a_message_replaces_a_tasks_sleep(http, thread_of, key, state):
    task = post(http, "waiting", "sleep")

    answer = post(http, "waiting", "hello", **{key: task.get(key, task["id"])})

    assert (reply_of(answer), state_of(get(http, "waiting", task))) == ("Got []", state)
    assert thread_of(task["contextId"]).outcomes == ["given_up"]


def test_a_task_asks_only_the_question_beside_a_sleep_and_tells_its_deadline(http, thread_of):
    task = post(http, "waiting", "ask beside")
    [question], thread = questions_of(task), thread_of(task["contextId"])
    assert (question["value"], question["until"][:19]) == (
        "Refund?",
        min(wait["until"] for wait in thread.waits)[:19],
    )

    task = post(http, "waiting", "yes", taskId=task["id"])

    assert (state_of(task), reply_of(task)) == ("WORKING", "Got ['yes']")


def test_a_tasks_late_answer_does_not_reach_its_next_question(http, thread_of):
    task = post(http, "waiting", "ask confirm")
    has_run(thread_of(task["contextId"]).let_pass(DAY), 2)

    assert questions_of(post(http, "waiting", "yes", taskId=task["id"]))[0]["value"] == "Sure?"
    assert reply_of(post(http, "waiting", "quite", taskId=task["id"])) == "Got ['no', 'quite']"


def test_a_task_that_waits_outlasts_an_edit_of_the_state(http, thread_of):
    task = post(http, "waiting", "event")
    thread = thread_of(task["contextId"])

    thread.client.threads.update_state(thread.id, {"messages": []})

    assert state_of(get(http, "waiting", task)) == "WORKING"
    has_run(thread.send("paid", 40), 3)
    assert reply_of(get(http, "waiting", task)) == "Got [40]"


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_run_that_is_put_off_neither_ends_a_task_nor_keeps_it_alive(
    http, thread_of, is_cancelled
):
    task = post(http, "waiting", "sleep")
    thread = thread_of(task["contextId"])
    thread.create(input=says("later"), after_seconds=3600)

    if is_cancelled:
        rpc(http, "/a2a/waiting", "CancelTask", id=task["id"])

    expected = ("CANCELED", False) if is_cancelled else ("WORKING", True)
    assert (state_of(get(http, "waiting", task)), thread.will_wake) == expected


def test_the_agent_protocol_names_the_thread_on_which_a_stateless_run_goes_on(http, thread_of):
    paused = http.post("/runs/wait", json={"agent_id": "waiting", **says("event")}).json()

    assert paused["values"]["__interrupt__"][0]["value"]["name"] == "paid"
    woken = thread_of(paused["run"]["thread_id"]).post("paid", 40).json()["run_id"]
    assert http.get(f"/runs/{woken}/wait").json()["messages"][-1]["content"] == "Got [40]"


def test_a_subscriber_of_the_thread_hears_the_wake_up(server, user, thread_of):
    thread, heard = thread_of(), []
    thread.create(input=says("sleep"), stream_resumable=True)

    for part in server.client(**user).threads.join_stream(thread.id, last_event_id="-"):
        if part.event == "metadata" and part.data.get("status") == "run_done":
            if thread.outcomes == ["deadline"]:
                break
            thread.let_pass(DAY)
        heard += part.data.get("messages", [])[-1:]

    assert heard[-1]["content"] == "Got [None]"


def test_the_thread_protocol_streams_the_wake_up(server, user, thread_of):
    talk = Conversation(server, user["x-user"])
    with talk.stream("input", "messages") as events:
        talk.start("waiting", says("event"))
        [asked] = data(until(events), "input.requested")
        thread_of(talk.id).post("paid", 40)
        woken = until(events)

    assert statuses(woken) == ["running", "completed"]
    assert data(woken, "input.answered") == [{"interrupt_ids": [asked["interrupt_id"]]}]
    assert "Got [40]" in str(data(woken, "messages"))


async def test_the_sdks_thread_stream_has_the_output_of_the_wake_up(server, user):
    client = server.async_client(**user)
    async with client.threads.stream(assistant_id="waiting", headers=user) as stream:
        await stream.run.start(input=says("nap"))

        assert "Got [None]" in str((await stream.output)["messages"][-1])


def test_a_remote_graph_answers_the_question_beside_a_sleep_and_never_the_sleep(
    server, user, thread_of
):
    thread = thread_of().run(input=says("ask beside"))
    remote = RemoteGraph("waiting", url=server.url, headers=user)

    def give(given):
        config = {"configurable": {"thread_id": thread.id}}
        with remote.stream_events(given, config, version="v3", headers=user) as run:
            thread.client.runs.join(thread.id, run._run_id)

    give(Command(resume="yes"))
    assert has_run(thread, 2) == "Got ['yes']"
    for late in ("yes", {"approved": True}):
        with pytest.raises(RuntimeError, match="takes no answer"):
            give(Command(resume=late))
    give(says("hello"))
    assert (has_run(thread, 3), sorted(thread.outcomes)) == ("Got []", ["answered", "given_up"])

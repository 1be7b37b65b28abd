import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import TaskState
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from agentseek.core.auth.access import SERVER
from agentseek.gateways.a2a import tasks as a2a_tasks
from assistants.service import get_runnable
from tests.gateways.support import add_assistant, envelope, rpc, runs_of


@pytest.fixture(params=["1.0", "0.3"])
async def agent(request, server, user):
    """Makes official clients, from the card, that speak one version of the protocol."""
    async with httpx.AsyncClient(headers=user, timeout=60) as http:

        async def connect(name, streaming=False, **config):
            card = await A2ACardResolver(http, f"{server.url}/a2a/{name}").get_agent_card()
            [chosen] = [x for x in card.supported_interfaces if x.protocol_version == request.param]
            card.ClearField("supported_interfaces")
            card.supported_interfaces.append(chosen)
            config = ClientConfig(httpx_client=http, streaming=streaming, **config)
            return await create_client(card, config)

        yield connect


def message(*parts, **fields):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": parts, **fields}


def sending(client, *parts, **fields):
    sent = ParseDict({"message": message(*parts, **fields)}, types.SendMessageRequest())
    return client.send_message(sent)


async def send(client, *parts, **fields):
    [response] = [one async for one in sending(client, *parts, **fields)]
    return response.task


def post(http, name, *parts, **fields):
    """The task as JSON, or the error."""
    answer = rpc(http, f"/a2a/{name}", "SendMessage", message=message(*parts, **fields))
    return answer.get("error") or answer["result"]["task"]


def get(http, name, task):
    return rpc(http, f"/a2a/{name}", "GetTask", id=task["id"])["result"]


def reply_of(task):
    return task["artifacts"][0]["parts"][0]["text"]


def questions_of(task):
    return task["status"]["message"]["parts"][-1]["data"]["interrupts"]


def messages_of(http, task):
    return http.get(f"/threads/{task['id'].split(':')[0]}/state").json()["values"]["messages"]


async def test_a_task_keeps_its_own_reply_when_the_conversation_goes_on(agent):
    client = await agent("chat")

    first = await send(client, "one")
    second = await send(client, "two", contextId=first.context_id)
    again = await client.get_task(types.GetTaskRequest(id=first.id))

    assert first.status.state == TaskState.TASK_STATE_COMPLETED
    assert first.artifacts[0].parts[0].text == "You said: one"
    assert second.artifacts[0].parts[0].text == "You said: two"
    assert second.context_id == first.context_id
    assert again == first
    with pytest.raises(errors.UnsupportedOperationError):
        await send(client, "three", taskId=first.id)
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=first.id))
    with pytest.raises(errors.TaskNotFoundError):
        await client.get_task(types.GetTaskRequest(id="missing"))


async def test_a_stream_carries_the_reply_token_by_token_and_once(agent):
    events = [one async for one in sending(await agent("chat", streaming=True), "a b c")]

    pieces = [x.artifact_update for x in events if x.HasField("artifact_update")]
    states = [x.status_update.status.state for x in events if x.HasField("status_update")]
    assert events[0].task.status.state == TaskState.TASK_STATE_SUBMITTED
    assert states == [TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_COMPLETED]
    assert "".join(piece.artifact.parts[0].text for piece in pieces) == "You said: a b c"
    assert [piece.append for piece in pieces[:3]] == [False, True, True]
    assert pieces[-1].last_chunk


async def test_a_later_message_replaces_the_streamed_reply(agent):
    shown = []
    async for event in sending(await agent("rethinks", streaming=True), "hi"):
        for part in event.artifact_update.artifact.parts:
            shown.append((shown[-1] if event.artifact_update.append else "") + part.text)

    assert "a first draft" in shown
    assert shown[-1] == "the last word"


@pytest.mark.slow
async def test_a_client_with_the_default_timeout_outlasts_a_slow_graph(server, user, gate):
    async with httpx.AsyncClient(headers=user, timeout=60) as http:
        config = ClientConfig(httpx_client=http, streaming=False)
        client = await create_client(f"{server.url}/a2a/gated", config)
        # Just under the default of 5: a heartbeat every 5 s would win that race now and then.
        http.timeout = 4.8
        asyncio.get_running_loop().call_later(http.timeout.read + 0.1, gate.touch)

        task = await send(client, str(gate))

    assert task.artifacts[0].parts[0].text == "It is open."


async def test_each_message_on_a_task_answers_one_question(agent):
    client, streaming = await agent("asks_twice"), await agent("asks_twice", streaming=True)

    first = await send(client, "go")
    *_, second = [one async for one in sending(streaming, "yes", taskId=first.id)]
    done = await send(client, {"data": {"ok": False}}, taskId=first.id)

    assert first.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert first.status.message.parts[0].text == "First?"
    assert second.status_update.status.message.parts[0].text == "Second?"
    assert done.id == first.id
    assert done.artifacts[0].parts[0].text == "'yes' then {'ok': False}"
    assert await client.get_task(types.GetTaskRequest(id=first.id)) == done


async def test_a_task_can_be_left_and_followed_later(agent, gate):
    task = await send(await agent("gated", polling=True), str(gate))
    client = await agent("gated", streaming=True)

    following = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
    assert (await anext(following)).task.id == task.id
    gate.touch()
    rest = [one async for one in following]

    assert "".join(p.text for x in rest for p in x.artifact_update.artifact.parts) == "It is open."
    assert rest[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_cancelling_a_task_ends_its_stream(agent, gate):
    client = await agent("gated", streaming=True)
    events = sending(client, str(gate))
    task = (await anext(events)).task
    assert (await anext(events)).status_update.status.state == TaskState.TASK_STATE_WORKING

    cancelled = await client.cancel_task(types.CancelTaskRequest(id=task.id))

    [last] = [one async for one in events]
    assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
    assert last.status_update.status.state == TaskState.TASK_STATE_CANCELED


async def test_data_is_input_and_output_and_a_failure_says_why(agent):
    client = await agent("double")

    doubled = await send(client, {"data": {"quantity": 4}})
    failed = await send(await agent("failing"), "hi")

    assert MessageToDict(doubled.artifacts[0].parts[0].data) == {"quantity": 4, "total": 8}
    assert failed.status.state == TaskState.TASK_STATE_FAILED
    assert failed.status.message.parts[0].text == "ValueError: boom"
    with pytest.raises(errors.ContentTypeNotSupportedError, match="quantity"):
        await send(client, "four")


async def test_files_and_other_data_reach_the_graph_in_the_message(agent, http):
    image = {"raw": "aGk=", "mediaType": "image/png"}

    task = await send(await agent("chat"), "look", image, {"data": {"colour": "red"}})

    assert messages_of(http, {"id": task.id})[0]["content"] == [
        {"type": "text", "text": "look"},
        {"type": "image", "base64": "aGk=", "mime_type": "image/png"},
        {"type": "text", "text": '{"colour":"red"}'},
    ]


def test_a_graph_that_takes_a_string_gets_the_text(http):
    assert reply_of(post(http, "shout", "hi")) == "HI"


def test_an_answer_that_is_sent_again_does_not_answer_the_next_question(http):
    task = post(http, "asks_twice", "go")

    for _ in range(2):
        asking = post(http, "asks_twice", "yes", taskId=task["id"], messageId="answer-1")
        assert questions_of(asking)[0]["value"] == "Second?"


def test_copies_of_an_answer_that_race_answer_one_question(http):
    task = post(http, "asks_twice", "go")

    def answer(_):
        return post(http, "asks_twice", "yes", taskId=task["id"], messageId="answer-1")

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(answer, range(6)))

    assert {one["status"]["state"] for one in answers if "status" in one} == {
        "TASK_STATE_INPUT_REQUIRED"
    }
    assert questions_of(get(http, "asks_twice", task))[0]["value"] == "Second?"
    assert len(runs_of(http)) == 2


@pytest.mark.parametrize("how", [{"command": {"resume": "other"}}, {"input": {"messages": ["go"]}}])
def test_a_task_cannot_answer_a_question_that_another_run_asked(http, how):
    task = post(http, "asks_twice", "go")
    elsewhere = f"/threads/{task['contextId']}/runs/wait"
    assert (
        "__interrupt__" in http.post(elsewhere, json={"assistant_id": "asks_twice", **how}).json()
    )

    assert post(http, "asks_twice", "yes", taskId=task["id"])["code"] == -32004
    assert get(http, "asks_twice", task)["status"]["state"] == "TASK_STATE_CANCELED"


def test_a_cancelled_question_takes_no_answer(http):
    task = post(http, "asks_twice", "go")

    cancelled = rpc(http, "/a2a/asks_twice", "CancelTask", id=task["id"])["result"]

    assert cancelled["status"]["state"] == "TASK_STATE_CANCELED"
    assert post(http, "asks_twice", "yes", taskId=task["id"])["code"] == -32004


def test_a_cancelled_question_is_gone_from_its_thread_and_stays_cancelled_after_a_prune(http):
    task = post(http, "asks_twice", "go")

    rpc(http, "/a2a/asks_twice", "CancelTask", id=task["id"])

    thread = http.get(f"/threads/{task['contextId']}").json()
    assert (thread["status"], thread["interrupts"]) == ("idle", {})
    pruning = {"thread_ids": [task["contextId"]], "strategy": "keep_latest"}
    http.post("/threads/prune", json=pruning).raise_for_status()
    assert get(http, "asks_twice", task)["status"]["state"] == "TASK_STATE_CANCELED"


def test_a_cancel_spares_the_question_of_a_run_that_came_between(server, http):
    task = post(http, "asks_twice", "go")
    thread = f"/threads/{task['contextId']}"
    assistant = server.call(get_runnable(SERVER, "asks_twice"))
    found = server.call(a2a_tasks.find(SERVER, assistant, task["id"]))
    body = {"assistant_id": "asks_twice", "input": {"messages": ["again"]}}
    http.post(f"{thread}/runs/wait", json=body).raise_for_status()

    _, reader = server.call(a2a_tasks.cancel(SERVER, assistant, found))
    reader.close()

    assert http.get(thread).json()["status"] == "interrupted"
    assert get(http, "asks_twice", task)["status"]["state"] == "TASK_STATE_CANCELED"


def test_a_first_message_that_is_sent_again_starts_one_task(http):
    same = {"contextId": "resent", "messageId": "1"}
    with ThreadPoolExecutor(4) as pool:
        tasks = list(pool.map(lambda _: post(http, "chat", "hi", **same), range(4)))
    tasks.append(post(http, "chat", "hi", **same))

    assert {(x["id"], reply_of(x)) for x in tasks} == {(tasks[0]["id"], "You said: hi")}
    assert len(runs_of(http)) == 1
    assert reply_of(post(http, "chat", "other words", **same)) == "You said: other words"


def test_several_questions_are_answered_by_their_ids(http):
    task = post(http, "asks_together", {"data": {}})
    ids = {one["value"]["side"]: one["id"] for one in questions_of(task)}

    vague = post(http, "asks_together", "yes", taskId=task["id"])
    half = post(http, "asks_together", {"data": {ids["left"]: False}}, taskId=task["id"])
    done = post(http, "asks_together", "yes", taskId=task["id"])

    assert ids["left"] in vague["message"]
    assert [one["id"] for one in questions_of(half)] == [ids["right"]]
    assert done["artifacts"][0]["parts"] == [{"data": {"left": False, "right": "yes"}}]


def test_a_message_continues_a_task_from_a_breakpoint(http):
    task = post(http, "pauses", "hi")

    assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    assert reply_of(post(http, "pauses", "go on", taskId=task["id"])) == "You said: hi"


def test_a_named_context_is_one_thread_for_each_user(http, stranger):
    post(http, "chat", "one", contextId="chat-1")
    theirs = post(stranger, "chat", "other", contextId="chat-1")
    mine = post(http, "chat", "two", contextId="chat-1")

    assert get(http, "chat", mine)["contextId"] == theirs["contextId"] == "chat-1"
    assert [one["content"] for one in messages_of(http, mine)[::2]] == ["one", "two"]
    assert [one["content"] for one in messages_of(stranger, theirs)[::2]] == ["other"]


def test_both_routes_give_a_card_that_says_how_to_reach_the_agent(server, http):
    assistant_id = add_assistant(http, "mine")
    path = f"/a2a/{assistant_id}/.well-known/agent-card.json"

    card = http.get("/.well-known/agent-card.json", params={"assistant_id": assistant_id}).json()

    assert card == http.get(path).json()
    assert (card["name"], card["url"]) == ("mine", f"{server.url}/a2a/{assistant_id}")
    assert card["securitySchemes"]["user"]["name"] == "x-user"
    assert http.get(path, headers={"X-Forwarded-Proto": "https"}).json()["url"][:6] == "https:"
    assert http.get("/.well-known/agent-card.json").status_code == 422


def test_what_is_not_offered_is_refused_with_the_protocols_code(http):
    push = {"taskPushNotificationConfig": {"token": "t"}}
    pushed = rpc(http, "/a2a/chat", "SendMessage", message=message("hi"), configuration=push)
    future = http.post(
        "/a2a/chat", json=envelope("GetTask", id="x"), headers={"A2A-Version": "2.0"}
    )
    codes = {"tasks/pushNotificationConfig/set": -32003, "ListTasks": -32004, "Other": -32601}

    assert (pushed["error"]["code"], future.json()["error"]["code"]) == (-32003, -32009)
    assert {name: rpc(http, "/a2a/chat", name)["error"]["code"] for name in codes} == codes
    assert runs_of(http) == []


def test_a_stranger_can_neither_see_nor_change_a_task(http, stranger, gate):
    asking = post(http, "asks_twice", "go")
    later = {"message": message(str(gate)), "configuration": {"returnImmediately": True}}
    running = rpc(http, "/a2a/gated", "SendMessage", **later)["result"]["task"]

    for name, task in [("asks_twice", asking), ("gated", running)]:
        for method in ("GetTask", "CancelTask", "SubscribeToTask"):
            assert rpc(stranger, f"/a2a/{name}", method, id=task["id"])["error"]["code"] == -32001
        assert post(stranger, name, "yes", taskId=task["id"])["code"] == -32001
        assert post(stranger, name, "hi", contextId=task["contextId"])["code"] == -32602

    assert get(http, "asks_twice", asking) == asking
    assert [run["status"] for run in runs_of(http)] == ["pending", "success"]
    assert rpc(http, "/a2a/chat", "GetTask", id=asking["id"])["error"]["code"] == -32001


def test_another_users_assistant_is_no_agent_but_a_default_one_is_everyones(server, http):
    path = f"/a2a/{add_assistant(http, 'secret')}"

    with server.http(**{"x-user": "loner"}) as loner:
        sent = loner.post(path, content=json.dumps(envelope("SendMessage", message=message("hi"))))
        assert (
            sent.status_code == loner.get(f"{path}/.well-known/agent-card.json").status_code == 404
        )
        assert loner.get("/a2a/chat/.well-known/agent-card.json").json()["name"] == "chat"
        assert reply_of(post(loner, "chat", "hi")) == "You said: hi"

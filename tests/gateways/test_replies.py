"""The reply is what the graph kept, through OpenAI's API, MCP and A2A."""

import json
from uuid import uuid4

import httpx
import openai
import pytest
from a2a.client import ClientConfig, create_client

from tests.gateways.replying import CASES, DRAFT, GRAPHS, HOURS, SAFE, streamed_for
from tests.gateways.support import says
from tests.gateways.test_a2a import send, sending
from tests.gateways.test_mcp import connected
from tests.gateways.test_openai import create, reply, text_of
from tests.support.in_process import InProcess

each_agent = pytest.mark.parametrize("name", CASES)


@pytest.fixture(scope="module")
def server(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replies")
    with InProcess(folder, graphs=GRAPHS, **services_for(database)) as deployment:
        yield deployment.start()


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", timeout=60) as client:
        yield client


@pytest.fixture
async def agent(server):
    async with httpx.AsyncClient(timeout=60) as http:
        yield lambda name, streaming=False, **config: create_client(
            f"{server.url}/a2a/{name}",
            ClientConfig(httpx_client=http, streaming=streaming, **config),
        )


@pytest.fixture
def thread():
    return {"X-Thread-Id": str(uuid4())}


def unique():
    return uuid4().hex


def assistant(server, graph_id, **metadata):
    return server.client().assistants.create(graph_id, metadata=metadata)["assistant_id"]


def streamed(*arguments, **keywords):
    return text_of(create(*arguments, stream=True, **keywords))


def reply_in(task):
    return "".join(x.parts[0].text for x in task.artifacts if x.name == "reply")


async def shown_by(events):
    """What an A2A client has on its screen after each piece of the reply."""
    shown = [""]
    async for event in events:
        if (update := event.artifact_update).artifact.name == "reply":
            shown.append((shown[-1] if update.append else "") + update.artifact.parts[0].text)
    return shown


@each_agent
async def test_a_whole_reply_is_what_the_graph_kept_and_no_model_streams(
    server, client, agent, thread, name
):
    expected, before = CASES[name].reply, len(streamed_for)
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Old."}]

    async with connected(server, {}) as tools:
        result = await tools.call_tool(name, says(unique()))

    assert ([x.text for x in result.content], result.is_error) == ([expected], False)
    assert reply_in(await send(await agent(name), unique())) == expected
    assert reply(client, name, messages=history + says(unique())["messages"]) == expected
    assert [reply(client, name, unique(), thread) for _ in range(2)] == [expected] * 2
    assert len(streamed_for) == before


@each_agent
def test_a_stream_ends_with_the_reply_or_fails_if_text_was_taken_back(client, thread, name):
    case = CASES[name]

    for headers in (None, thread, thread):
        chunks = []
        if case.taken_back:
            with pytest.raises(openai.APIError) as failure:
                chunks.extend(create(client, name, unique(), headers, stream=True))
            assert (failure.value.code, text_of(chunks)) == ("reply_restarted", case.taken_back)
        else:
            assert streamed(client, name, unique(), headers) == case.before + case.reply


@each_agent
async def test_an_a2a_stream_replaces_its_text_with_the_reply(agent, name):
    shown = await shown_by(sending(await agent(name, streaming=True), unique()))

    assert shown[-1] == CASES[name].reply
    assert not any(text.startswith(("Inner", "Verdict")) for text in shown)


@pytest.mark.parametrize("name", ["rewritten", "overruled", "retried_check"])
async def test_a_stream_of_the_final_reply_shows_nothing_else(server, client, agent, name):
    final, before = assistant(server, name, reply="final"), len(streamed_for)

    shown = await shown_by(sending(await agent(final, streaming=True), unique()))

    assert shown == ["", CASES[name].reply]
    assert streamed(client, final, unique()) == CASES[name].reply
    assert len(streamed_for) == before


async def test_another_value_of_reply_is_refused(server, client, agent):
    misspelt = assistant(server, "rewritten", reply="last")

    for stream in (False, True):
        with pytest.raises(openai.UnprocessableEntityError, match='can only be "final"'):
            create(client, misspelt, stream=stream)
    with pytest.raises(Exception, match='can only be "final"'):
        await send(await agent(misspelt), "Hi")


async def test_an_a2a_client_that_polls_makes_no_model_stream(server, agent):
    task = await send(await agent("judged", polling=True), text := unique())

    output = server.client().runs.join(*task.id.split(":"))

    assert output["messages"][-1]["content"] == DRAFT
    assert text not in streamed_for


@pytest.mark.parametrize("ask", [reply, streamed])
@pytest.mark.parametrize("name", [x for x in GRAPHS if x.startswith("confirms") and "one" not in x])
def test_an_answer_that_adds_nothing_repeats_nothing(client, thread, ask, name):
    for _ in range(2):
        assert ask(client, name, "Hi", thread) == f"{HOURS}\n\nSend it?"
        assert ask(client, name, "yes", thread) == ""


def test_text_that_waits_in_a_paused_node_is_not_taken_back(client, thread):
    assert streamed(client, "confirms_in_one_node", "Hi", thread) == f"{HOURS}\n\nSend it?"
    assert reply(client, "confirms_in_one_node", "yes", thread) == HOURS


async def test_an_a2a_task_has_the_reply_that_it_wrote_before_its_question(agent):
    client = await agent("confirms")

    asking = await send(client, "Hi")
    done = await send(client, "yes", taskId=asking.id)

    assert reply_in(asking) == reply_in(done) == HOURS


async def test_a_dropped_message_does_not_get_the_reply_to_the_one_before(client, agent, thread):
    turns, context = ("Hi", "rude", "Hi"), {"contextId": unique()}
    chat = await agent("drops")

    tasks = [await send(chat, text, **context) for text in turns]

    assert [reply_in(task) for task in tasks] == ["Hello.", "", "Hello."]
    assert not tasks[1].artifacts
    assert [reply(client, "drops", text, thread) for text in turns] == ["Hello.", "", "Hello."]


@pytest.mark.parametrize("name", ["silent", "silent_without_ids"])
async def test_a_message_that_the_client_sent_is_no_reply(server, client, name):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Old."}]

    async with connected(server, {}) as tools:
        result = await tools.call_tool(name, {"messages": history})

    assert reply(client, name, messages=history) == streamed(client, name, messages=history) == ""
    assert result.content[0].text == ""
    assert result.structured_content["messages"][-1]["content"] == "Old."


@pytest.mark.parametrize("name", ["pair", "function_message", "function_pair", "function_list"])
def test_a_reply_may_be_the_same_as_the_last(client, name):
    history = [*says("Hi")["messages"], {"role": "assistant", "content": HOURS}]

    assert reply(client, name, messages=history + says("Hi")["messages"]) == HOURS


def test_an_output_without_messages_is_json(client):
    assert json.loads(reply(client, "function_data")) == {"answer": HOURS, "sources": 2}
    assert streamed(client, "function_data") == f"{HOURS}\n\n{reply(client, 'function_data')}"


@pytest.mark.parametrize("ask", [reply, streamed])
def test_answer_nodes_give_the_last_message_of_each(server, client, ask):
    assert ask(client, assistant(server, "reviewed", answer_nodes=["n1"])) == HOURS
    both = assistant(server, "reviewed", answer_nodes=["n1", "n0"])
    assert ask(client, both) == f"Welcome.\n\n{HOURS}"


@pytest.mark.parametrize("name", ["rewritten", "replaced", "removed", "overruled", "tool_strategy"])
def test_answer_nodes_do_not_get_around_a_guardrail(server, client, name):
    assert reply(client, assistant(server, name, answer_nodes=["model"])) == CASES[name].reply


def test_a_subgraph_that_answers_is_streamed_and_can_take_text_back(server, client):
    inner = assistant(server, "guarded_as_node", answer_nodes=["n0"])

    assert reply(client, inner) == SAFE
    with pytest.raises(openai.APIError, match="taken back"):
        streamed(client, inner)


@pytest.mark.parametrize("ask", [reply, streamed])
def test_a_repeat_gets_the_same_reply_after_the_thread_has_gone_on(server, client, thread, ask):
    turns = [(text, thread | {"Idempotency-Key": unique()}) for text in ("Hi", "rude", "Bye")]
    stateless = {"Idempotency-Key": unique()}

    for _ in range(2):
        assert [ask(client, "drops", *turn) for turn in turns] == ["Hello.", "", "Hello."]
        assert ask(client, "direct", "Hi", stateless) == HOURS

    pruning = {"thread_ids": [thread["X-Thread-Id"]], "strategy": "keep_latest"}
    server.http().post("/threads/prune", json=pruning).raise_for_status()
    with pytest.raises(openai.APIStatusError, match="pruned") as refusal:
        ask(client, "drops", *turns[1])
    assert refusal.value.status_code == 410


def test_a_repeat_of_a_stream_that_failed_gets_the_reply_alone(client):
    key = {"Idempotency-Key": unique()}
    with pytest.raises(openai.APIError, match="taken back"):
        streamed(client, "rewritten", "Hi", key)

    assert streamed(client, "rewritten", "Hi", key) == SAFE


def test_the_finish_reason_is_the_kept_messages(client):
    reasons = {
        "stop": [{}, {"finish_reason": "tool_calls"}, {"stop_reason": "end_turn"}],
        "length": [
            {"finish_reason": "length"},
            {"finish_reason": "MAX_TOKENS"},
            {"stop_reason": "max_tokens"},
            {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
        ],
        "content_filter": [
            {"finish_reason": "content_filter"},
            {"finish_reason": "SAFETY"},
            {"stop_reason": "refusal"},
            {"prompt_feedback": {"block_reason": "PROHIBITED_CONTENT"}},
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
        ],
    }

    for expected, forms in reasons.items():
        for form in map(json.dumps, forms):
            *_, last = create(client, "stops", form, stream=True)
            [whole] = create(client, "stops", form).choices
            assert (whole.finish_reason, last.choices[0].finish_reason) == (expected,) * 2, form

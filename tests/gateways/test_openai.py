import asyncio
from typing import TypedDict
from uuid import uuid4

import openai
import pytest
from django.db import OperationalError
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, Send, interrupt
from langgraph_sdk import Auth

from agentseek.core.compat.pregel import TOOL_CALL_KEY
from agentseek.core.config.project import project
from runs.models import Run
from tests.support.in_process import InProcess
from tests.support.services import eventually

seen = {}


class Model(BaseChatModel):
    """Says its words. At the word None it waits for ever, and at an exception it raises that."""

    words: list
    message_id: str | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    async def _agenerate(self, *args, **kwargs):
        return await agenerate_from_stream(self._astream())

    async def _astream(self, *args, **kwargs):
        for word in self.words:
            await asyncio.sleep(3600 if word is None else 0)
            if isinstance(word, Exception):
                raise word
            yield ChatGenerationChunk(message=AIMessageChunk(word, id=self.message_id))
        usage = {"input_tokens": 10, "output_tokens": 2, "total_tokens": 12}
        last = AIMessageChunk("", usage_metadata=usage, id=self.message_id)
        yield ChatGenerationChunk(message=last)


def say(*words, **config):
    return Model(words=words).with_config(**config).ainvoke("")


def chain(*nodes, state=MessagesState):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile()


async def plan(state):
    await say("a secret", tags=["nostream"])
    call = {"id": "c1", "name": "look_up", "args": {}}
    return {"messages": [AIMessage((await say("Let me ", "look.")).text, tool_calls=[call])]}


async def act(state):
    found = await say("inner words", metadata={TOOL_CALL_KEY: "c1"})
    return {"messages": [ToolMessage(found.text, tool_call_id="c1")]}


async def answer(state):
    return {"messages": await asyncio.gather(say("It is ", "42."), say("Quite ", "sure."))}


async def echo(state, config):
    seen.update(messages=state["messages"], configurable=config["configurable"])
    return {"messages": [("assistant", f"{len(state['messages'])}: {state['messages'][-1].text}")]}


async def ask(state):
    return {"messages": [{"role": "assistant", "content": f"Sent to {interrupt('Where to?')}."}]}


async def review(state):
    interrupt({"action_requests": [{"name": "refund", "args": {}}], "review_configs": []})


async def fail(state):
    await say("Half", ValueError("boom"))


async def stall(state):
    await say("Half", None)


async def break_off_once(state):
    """The server retries a run that has lost its database, as it does after a crash."""
    is_first = seen.setdefault(state["messages"][-1].text, mark := object()) is mark
    ending = OperationalError("database is locked") if is_first else "le."
    return {"messages": [await say("Who", ending)]}


async def count(length):
    dots = await Model(words=["."] * length, message_id=f"own-{length}").ainvoke("")
    return {"messages": [dots, await Model(words=["!"], message_id=f"next-{length}").ainvoke("")]}


fan_out = StateGraph(MessagesState).add_node(count)
fan_out.add_conditional_edges(START, lambda _: [Send("count", n) for n in (200, 2)])
self_mending = StateGraph(MessagesState).add_edge(START, "break_off_once")
self_mending.add_node(break_off_once, retry_policy=RetryPolicy(0, retry_on=OperationalError))


class Number(TypedDict):
    n: int


auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return (authorization or "").removeprefix("Bearer ").replace("wrong", "")


@auth.on
async def own(ctx, value):
    if ctx.user.identity == "eager" and ctx.action == "create_run":
        raise Auth.exceptions.HTTPException(429, "Slow down.", {"Retry-After": "7"})
    value["metadata"] = (value.get("metadata") or {}) | {"owner": ctx.user.identity}
    return {"owner": ctx.user.identity}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    graphs = {x.__name__: chain(x) for x in (echo, ask, review, fail, stall)}
    graphs |= {"agent": chain(plan, act, answer), "flaky": chain(break_off_once)}
    graphs |= {"fan_out": fan_out, "self_mending": self_mending}
    graphs |= {"nested": chain(plan, ("inner", chain(answer)))}
    graphs |= {"number": chain(("same", lambda state: state), state=Number)}
    with InProcess(tmp_path_factory.mktemp("openai"), graphs=graphs, auth=auth) as deployment:
        yield deployment.start()


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=uuid4().hex, timeout=60) as client:
        yield client


def create(client, model, text="Hi", headers=None, **fields):
    fields.setdefault("messages", [{"role": "user", "content": text}])
    return client.chat.completions.create(model=model, extra_headers=headers, **fields)


def reply(*arguments, **keywords):
    return create(*arguments, **keywords).choices[0].message.content


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def runs_of(client):
    return Run.objects.filter(metadata__holds={"owner": client.api_key})


def test_a_stream_shows_the_root_graphs_text_and_usage_counts_every_call(client):
    whole = create(client, "agent")
    chunks = list(create(client, "agent", stream=True, stream_options={"include_usage": True}))

    said = whole.choices[0].message
    assert said.content == "Quite sure."
    assert text_of(chunks) == "Let me look.\n\nIt is 42.\n\nQuite sure."
    assert not said.tool_calls
    assert not any(choice.delta.tool_calls for chunk in chunks for choice in chunk.choices)
    assert chunks[-2].choices[0].finish_reason == "stop"
    for usage in (whole.usage, chunks[-1].usage):
        assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (50, 10, 60)


def test_parallel_tasks_speak_one_after_the_other(client):
    said = text_of(create(client, "fan_out", stream=True))

    assert sorted(said.split("\n\n")) == ["!", "!", "..", "." * 200]


def test_a_subgraph_that_is_named_as_the_answer_speaks_alone(server, client):
    ours = server.client(authorization=client.api_key).assistants
    ours.create("nested", name="Inner", metadata={"answer_nodes": ["inner"]})

    assert text_of(create(client, "Inner", stream=True)) == "It is 42.\n\nQuite sure."
    assert text_of(create(client, "nested", stream=True)) == "Let me look.\n\nQuite sure."
    assert reply(client, "Inner") == reply(client, "nested") == "Quite sure."


@pytest.mark.slow
def test_models_are_the_chat_graphs_and_the_callers_own_assistants(server, client):
    ours = server.client(authorization=client.api_key).assistants
    made = ours.create("agent", name="Planner", metadata={"answer_nodes": ["plan"]})["assistant_id"]
    stranger = client.with_options(api_key="stranger")

    listed = {model.id for model in client.models.list()}

    assert listed == {*project().graphs, made} - {"number"}
    assert {model.id for model in stranger.models.list()} == listed - {made}
    assert client.models.retrieve("Planner").id == made
    assert reply(client, "Planner") == reply(client, made) == "Let me look."
    for model in (made, "Planner", "missing"):
        with pytest.raises(openai.NotFoundError) as refusal:
            create(stranger, model)
        assert refusal.value.code == "model_not_found"


def test_a_stateless_call_brings_its_history_its_images_and_its_settings(server, client):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    parts = [{"type": "text", "text": "See\u2028this"}, image]
    called = AIMessage("", tool_calls=[{"id": "c1", "name": "f", "args": {"a": None}}])
    history = [("system", "Be brief."), called, ToolMessage("", tool_call_id="c1"), ("user", parts)]
    model = ChatOpenAI(
        model="echo", base_url=f"{server.url}/v1", api_key="ada", temperature=0.5, max_tokens=9
    )

    assert model.invoke(history).text == "4: See\u2028this"
    assert "".join(chunk.text for chunk in model.stream(history)) == "4: See\u2028this"
    assert [message.type for message in seen["messages"]] == ["system", "ai", "tool", "human"]
    assert seen["messages"][1].tool_calls == called.tool_calls
    assert seen["messages"][-1].content == parts
    assert seen["configurable"]["openai"] == {"temperature": 0.5, "max_completion_tokens": 9}
    assert seen["configurable"]["langgraph_auth_user_id"] == "ada"


def test_tools_that_are_only_offered_are_ignored(client):
    tool = {"type": "function", "function": {"name": "f"}}
    some = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [tool]}}

    for fields in ({}, {"tool_choice": "auto"}, {"tool_choice": "none"}, {"tool_choice": some}):
        assert reply(client, "echo", tools=[tool], **fields) == "1: Hi"
        assert seen["configurable"]["openai"] == {}
    assert reply(client, "echo", functions=[tool["function"]], function_call="auto") == "1: Hi"
    with pytest.raises(openai.BadRequestError, match="its own tools"):
        create(client, "echo", tools=[tool], tool_choice=tool)


def test_an_earlier_tool_call_may_have_empty_arguments(client):
    call = {"id": "c1", "type": "function", "function": {"name": "now", "arguments": ""}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "Noon"}

    said = reply(client, "echo", messages=[{"role": "assistant", "tool_calls": [call]}, result])

    assert said == "2: Noon"
    assert [(x["name"], x["args"]) for x in seen["messages"][0].tool_calls] == [("now", {})]


def test_a_thread_takes_the_newest_message_and_is_its_owners_alone(client):
    named, by_id = {"X-Thread-Id": "chat-1"}, {"X-Thread-Id": str(uuid4())}
    stranger = client.with_options(api_key=uuid4().hex)
    history = [{"role": "user", "content": text} for text in ("ignored", "Two")]

    assert reply(client, "echo", "One", named) == reply(client, "echo", "One", by_id) == "1: One"
    assert reply(client, "echo", headers=named, messages=history) == "3: Two"
    assert reply(stranger, "echo", "Mine", named) == "1: Mine"
    with pytest.raises(openai.NotFoundError):
        create(stranger, "echo", headers=by_id)


def test_the_next_message_answers_a_question_and_a_repeat_does_not(client):
    thread = {"X-Thread-Id": str(uuid4())}
    first, second = (thread | {"Idempotency-Key": key} for key in "12")

    assert reply(client, "ask", "Send it", first) == "Where to?"
    assert reply(client, "ask", "Send it", first) == "Where to?"
    assert reply(client, "ask", "Oslo", second) == "Sent to Oslo."
    assert text_of(create(client, "ask", stream=True)) == "Where to?"
    assert reply(client, "ask", "Oslo", second) == "Sent to Oslo."
    assert reply(client, "ask", "Send it", first) == "Where to?"
    assert runs_of(client).count() == 3


def test_a_message_is_no_answer_to_a_review_of_tool_calls(client):
    thread = {"X-Thread-Id": (thread_id := str(uuid4()))}

    asked = reply(client, "review", headers=thread)

    assert "refund" in asked
    assert f"waits on thread {thread_id}" in asked
    assert text_of(create(client, "review", "yes", thread, stream=True)) == asked
    assert runs_of(client).count() == 1


def test_a_failed_run_is_an_error_that_the_client_does_not_retry(client):
    with pytest.raises(openai.InternalServerError, match="ValueError: boom") as failure:
        create(client, "fail")
    assert (failure.value.code, runs_of(client).count()) == ("run_failed", 1)

    chunks = []
    with pytest.raises(openai.APIError, match="ValueError: boom"):
        chunks.extend(create(client, "fail", stream=True))
    assert text_of(chunks) == "Half"


@pytest.mark.parametrize("model", ["flaky", "self_mending"])
@pytest.mark.slow
def test_a_retry_never_repeats_text(client, model):
    assert reply(client, model, uuid4().hex) == "Whole."

    chunks = []
    with pytest.raises(openai.APIError, match="taken back"):
        chunks.extend(create(client, model, uuid4().hex, stream=True))
    assert text_of(chunks) == "Who"


@pytest.mark.slow
def test_leaving_cancels_only_a_stateless_call_without_a_key(client):
    for headers in ({"Idempotency-Key": "k"}, {"X-Thread-Id": "t"}, {}):
        with create(client, "stall", headers=headers, stream=True) as stream:
            assert any(text_of([chunk]) for chunk in stream)
    with pytest.raises(openai.APITimeoutError):
        create(client.with_options(timeout=1, max_retries=0), "stall")

    runs = runs_of(client).order_by("created_at")
    eventually(lambda: runs.filter(status="interrupted").count() == 2)
    assert [run.cancel_reason for run in runs] == ["", "", *["client_disconnected"] * 2]


def test_every_refusal_has_openais_shape(server, client):
    tool = {"type": "function", "function": {"name": "f"}}
    for param, fields in {
        "tool_choice": {"tools": [tool], "tool_choice": "required"},
        "function_call": {"functions": [tool["function"]], "function_call": {"name": "f"}},
        "n": {"n": 2},
        "response_format": {"response_format": {"type": "json_object"}},
        "model": {"model": "number"},
        None: {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
    }.items():
        with pytest.raises(openai.BadRequestError) as refusal:
            create(client, **{"model": "echo"} | fields)
        assert (refusal.value.param, refusal.value.type) == (param, "invalid_request_error")
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{oops"}}
    with pytest.raises(openai.BadRequestError, match="arguments"):
        create(client, "echo", messages=[{"role": "assistant", "tool_calls": [call]}])
    with pytest.raises(openai.UnprocessableEntityError):
        client.models.retrieve("x" * 300)
    with pytest.raises(openai.AuthenticationError) as refusal:
        client.with_options(api_key="wrong").models.list()
    assert refusal.value.body["message"] == "Authentication failed."
    with pytest.raises(openai.RateLimitError) as refusal:
        create(client.with_options(api_key="eager", max_retries=0), "echo")
    assert refusal.value.type == "rate_limit_error"
    assert refusal.value.response.headers["retry-after"] == "7"
    assert "no route" in server.http().post("/v1/embeddings").json()["error"]["message"]
    assert not runs_of(client).exists()


@pytest.mark.slow
def test_a_custom_route_wins_and_leaves_the_others(serve):
    app = """
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
app = Starlette(routes=[Route("/v1/models", lambda request: JSONResponse({"mine": True}))])
"""
    config, files = {"http": {"app": "./own.py:app"}}, {"own.py": app}
    server = serve(config=config, files=files, graphs={"echo": chain(echo)})

    assert server.http().get("/v1/models").json() == {"mine": True}
    assert reply(openai.OpenAI(base_url=f"{server.url}/v1", api_key="x"), "echo") == "1: Hi"

"""The providers' real LangChain packages, against stand-ins that speak their wire formats.

Each reply reports 1,000 input tokens, of which 600 were cached, and 50 output tokens.
"""

import json

import pytest
from langchain_core.tools import StructuredTool
from pydantic import BaseModel

from tests.runs.tracing.support import answering, finished_run, graph_of, usage
from tests.runs.tracing.ways import STREAMED_WAYS, WAYS, calls_of, ended, start


def openai(request, is_streamed):
    used = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}
    used["prompt_tokens_details"] = {"cached_tokens": 600}
    used["completion_tokens_details"] = {"reasoning_tokens": 30}
    head = {"id": "1", "model": "gpt-4o-mini-2024-07-18", "created": 0}
    said, choice = {"role": "assistant", "content": "Hi"}, {"index": 0, "finish_reason": "stop"}
    if not is_streamed:
        return head | {"choices": [choice | {"message": said}], "usage": used}
    asks_usage = request.get("stream_options", {}).get("include_usage")
    last = [head | {"choices": [], "usage": used}] if asks_usage else []
    return [head | {"choices": [choice | {"delta": said}]}, *last]


def anthropic(request, is_streamed):
    used = {"input_tokens": 300, "cache_read_input_tokens": 600, "output_tokens": 50}
    used["cache_creation_input_tokens"] = 100
    used["cache_creation"] = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 0}
    message = {"id": "1", "type": "message", "role": "assistant", "model": request["model"]}
    text, stop = {"type": "text", "text": "Hi"}, {"stop_reason": "end_turn"}
    if not is_streamed:
        return message | stop | {"content": [text], "usage": used}
    opening = message | {"content": [], "usage": used | {"output_tokens": 1}}
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": text | {"text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": text | {"type": "text_delta"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": used},
        {"type": "message_stop"},
    ]


def google(request, is_streamed):
    def reply(written, **ending):
        used = {"promptTokenCount": 1000, "cachedContentTokenCount": 600}
        used |= {"candidatesTokenCount": written, "thoughtsTokenCount": 30}
        used["totalTokenCount"] = 1030 + written
        said = {"content": {"role": "model", "parts": [{"text": "Hi"}]}, **ending}
        return {"candidates": [said], "usageMetadata": used, "modelVersion": "gemini-2.5-flash"}

    last = reply(20, finishReason="STOP")
    return [reply(5), last] if is_streamed else last


def answer(path, body):
    request = json.loads(body)
    provider = google if "gemini" in path else anthropic if "messages" in path else openai
    if not (request.get("stream") or "streamGenerate" in path):
        return "application/json", json.dumps(provider(request, False)).encode()
    return as_stream(provider(request, True))


def as_stream(parts):
    events = [
        (f"event: {x['type']}\n" if "type" in x else "") + f"data: {json.dumps(x)}\n\n"
        for x in parts
    ]
    return "text/event-stream", "".join(events).encode()


@pytest.fixture(scope="module")
def address():
    with answering(answer) as url:
        yield url


def every_way(model):
    """Four calls: from a node and from a tool, each synchronous and not."""

    def plain(state):
        model.invoke("Hi")

    async def awaited(state):
        await model.ainvoke("Hi")

    tool = StructuredTool.from_function(plain, awaited, "ask", "Asks a model.")

    def plain_tool(state):
        tool.invoke({"state": 1})

    async def awaited_tool(state):
        await tool.ainvoke({"state": 1})

    return graph_of(plain, awaited, plain_tool, awaited_tool)


@pytest.mark.parametrize(
    ("provider", "kind", "name", "options", "reasoning", "dollars_a_million"),
    [
        ("openai", "ChatOpenAI", "gpt-4o-mini", {"stream_usage": True}, 30, 60 + 45 + 30),
        ("anthropic", "ChatAnthropic", "claude-haiku-4-5", {}, 0, 300 + 60 + 125 + 250),
        ("google_genai", "ChatGoogleGenerativeAI", "gemini-2.5-flash", {}, 30, 120 + 18 + 125),
    ],
)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_usage_is_the_providers_own(
    serve, address, provider, kind, name, options, reasoning, dollars_a_million, way
):
    make = getattr(pytest.importorskip(f"langchain_{provider}"), kind)
    model = make(model=name, base_url=address, api_key="unused", **options)
    server = serve(graphs={"agent": every_way(model)})
    expected = {"provider": provider, "model": name, "input_tokens": 1000, "output_tokens": 50}
    expected |= {"cached_tokens": 600, "reasoning_tokens": reasoning}
    expected["cost_usd"] = dollars_a_million / 1e6

    run = ended(server, start(server, "agent", way))

    calls = calls_of(server, run)
    assert run["error"] is None
    assert [{key: call[key] for key in expected} for call in calls] == [expected] * 4
    assert {x["first_token_seconds"] is None for x in calls} == {way == "values"}
    assert usage(server.client())[0]["input_tokens"] == 4000


@pytest.mark.parametrize("way", STREAMED_WAYS)
def test_a_stream_from_a_base_url_is_estimated_with_its_tools_and_priced(serve, address, way):
    make = pytest.importorskip("langchain_openai").ChatOpenAI
    tool = {"name": "look_up", "description": "word " * 800, "parameters": {}}
    model = make(model="gpt-4o-mini", base_url=address, api_key="unused").bind_tools([tool])
    server = serve(graphs={"agent": every_way(model)})

    run = ended(server, start(server, "agent", way))

    [spent] = usage(server.client())
    assert spent == run["usage"]
    assert (spent["calls"], spent["estimated_calls"], spent["unknown_calls"]) == (4, 4, 0)
    assert (spent["input_tokens"], spent["output_tokens"]) == (pytest.approx(4100, abs=50), 8)
    assert spent["cost_usd"] == pytest.approx((spent["input_tokens"] * 0.15 + 8 * 0.6) / 1e6)
    assert [call["estimated"] for call in calls_of(server, run)] == [True] * 4


def test_a_structured_reply_that_was_cut_short_counts_although_the_call_fails(serve):
    class Verdict(BaseModel):
        reason: str

    def cut_short(path, body):
        reply = openai({}, is_streamed=False)
        reply["choices"][0]["finish_reason"] = "length"
        return "application/json", json.dumps(reply).encode()

    make = pytest.importorskip("langchain_openai").ChatOpenAI
    with answering(cut_short) as url:
        model = make(model="gpt-4o-mini", base_url=url, api_key="unused")
        server = serve(graphs={"agent": every_way(model.with_structured_output(Verdict))})
        run = finished_run(server.client(), "agent")

    assert run["status"] == "error"
    assert (run["usage"]["input_tokens"], run["usage"]["cost_usd"]) == (1000, 0.000135)

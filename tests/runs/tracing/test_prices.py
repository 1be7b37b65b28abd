"""What costs more than text. Each reply has 1,000 tokens in, and 2,000 out."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from agentseek.core.compat.parts import optional
from tests.runs.tracing.support import Model, answering, graph_of, tokens
from tests.runs.tracing.test_providers import as_stream
from tests.runs.tracing.ways import WAYS, calls_of, ended, start

HAS_NEWER_PRICES = optional("genai_prices.types:PriceContext") is not None
SEARCH = {"type": "server_tool_call", "name": "web_search", "id": "1", "args": {}}
IMAGE = {"type": "image", "base64": "QUJD", "mime_type": "image/png"}
SOUND = [HumanMessage([{"type": "audio", "base64": "QUJD", "mime_type": "audio/wav"}])]
AUDIO = {"input": {"audio": 800}, "output": {"audio": 1500}}
LONG_WRITE = {"input": {"ephemeral_1h_input_tokens": 500, "ephemeral_5m_input_tokens": 100}}


class Saying(Model):
    reply: AIMessage

    def _generate(self, messages, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self.reply.model_copy())])


def saying(model, content="Hi", tier=None, **details):
    used, about = tokens(1000, 2000, **details), {"service_tier": tier}
    reply = AIMessage(content, usage_metadata=used, response_metadata=about)
    return Saying(model=model, reply=reply)


def costs(serve, models, way="values", prompt="Hi", **serving):
    """For each model's call, its cost in millionths of a dollar, and whether that is all of it."""

    async def ask_all(state):
        for model in models:
            await model.ainvoke(prompt)

    server = serve(graphs={"agent": graph_of(ask_all)}, **serving)
    run = ended(server, start(server, "agent", way))
    calls = calls_of(server, run)
    assert run["error"] is None
    assert run["usage"]["unpriced_calls"] == sum(x["unpriced"] for x in calls)
    assert run["usage"]["cost_usd"] == pytest.approx(sum(x["cost_usd"] for x in calls))
    return [(round(x["cost_usd"] * 1e6), not x["unpriced"]) for x in calls]


def test_a_part_with_no_listed_price_makes_a_call_unpriced_and_the_rest_still_costs(serve):
    models = [
        saying("gpt-4o", **AUDIO),
        saying("gpt-4o", [IMAGE]),
        saying("gpt-4o", tier="ultrafast"),
        saying("gpt-4o", [SEARCH | {"name": "code_interpreter"}]),
    ]

    assert costs(serve, models) == [(2500 + 20_000, False)] * 4


def test_every_release_of_the_list_prices_a_part_or_says_that_it_cannot(serve):
    models = [
        saying("gpt-4o", [SEARCH]),
        saying("gpt-4o", tier="priority"),
        saying("claude-haiku-4-5", **LONG_WRITE),
        saying("gpt-4o-realtime-preview", input={"audio": 800, "cache_read": 500}),
        saying("gpt-4", input={"cache_read": 500}),
    ]
    newer = [(32_500, True), (38_250, True), (400 + 125 + 1000 + 10_000, True)]
    older = [(22_500, False), (22_500, False), (400 + 750 + 10_000, False)]
    both = [(500 * 40 + 500 * 2.5 + 40_000, True), (30_000 + 120_000, True)]

    assert costs(serve, models) == (newer if HAS_NEWER_PRICES else older) + both


def test_a_block_that_langchain_cannot_read_loses_no_tokens(serve):
    model = saying("gpt-4o", [{"type": "web_search_call"}])
    model.reply.response_metadata["model_provider"] = "openai"

    assert costs(serve, [model]) == [(22_500, True)]


def test_a_projects_own_price_covers_only_the_parts_that_it_names(serve):
    basic = {"input": 1, "output": 10, "cache_write": 2}
    full = basic | {"input_audio": 5, "output_audio": 20, "cache_write_1h": 4, "web_search": 0.01}
    full |= {"image_generation": 0.04, "tiers": {"priority": {"input": 2, "output": 20}}}
    parts = AUDIO, LONG_WRITE, {"content": [SEARCH]}, {"content": [IMAGE]}, {"tier": "priority"}
    models = [saying(name, **part) for name in ("basic", "full") for part in parts]
    config = {"agentseek": {"prices": {"basic": basic, "full": full}}}

    assert costs(serve, models, config=config) == [
        *[(cost, False) for cost in (21_000, 21_600, 21_000, 21_000, 21_000)],
        *[(cost, True) for cost in (39_200, 22_600, 31_000, 61_000, 42_000)],
    ]


def openai_audio(request):
    used = {"prompt_tokens": 1000, "completion_tokens": 2000, "total_tokens": 3000}
    used["prompt_tokens_details"] = {"audio_tokens": 800}
    used["completion_tokens_details"] = {"audio_tokens": 1500}
    head, said = {"id": "1", "model": request["model"]}, {"role": "assistant", "content": "Hi"}
    choice = {"index": 0, "finish_reason": "stop"}
    whole = head | {"choices": [choice | {"message": said}], "usage": used}
    return whole, [head | {"choices": [choice | {"delta": said}]}, whole | {"choices": []}]


def openai_tools(request):
    """Two searches, a page that was opened, a search of files, and an image if one may be drawn."""
    actions = [{"type": "search", "query": "a"}] * 2 + [{"type": "open_page", "url": "a"}]
    items = [{"type": "web_search_call", "action": action} for action in actions]
    items.append({"type": "file_search_call", "queries": ["a"]})
    if request.get("tools"):
        items.append({"type": "image_generation_call", "result": "QUJD", "output_format": "png"})
    items = [item | {"id": f"ws_{n}", "status": "completed"} for n, item in enumerate(items)]
    whole = {"id": "resp_1", "model": request["model"], "status": "completed", "output": items}
    whole |= {"object": "response", "created_at": 0, "usage": tokens(1000, 2000)}
    return whole, [
        {"type": "response.created", "response": whole | {"output": [], "usage": None}},
        *(
            {"type": "response.output_item.done", "output_index": n, "item": item}
            for n, item in enumerate(items)
        ),
        {"type": "response.completed", "response": whole},
    ]


def anthropic(request):
    """Two searches and one that failed, and 600 of the input written to the cache for an hour."""
    used = {"input_tokens": 400, "cache_creation_input_tokens": 600, "output_tokens": 2000}
    used["server_tool_use"] = {"web_search_requests": 2, "web_fetch_requests": 0}
    failure = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blocks = []
    for n, found in enumerate([[], [], failure]):
        blocks.append({"type": "server_tool_use", "id": f"s{n}", "name": "web_search", "input": {}})
        blocks.append({"type": "web_search_tool_result", "tool_use_id": f"s{n}", "content": found})
    whole = {"id": "1", "type": "message", "role": "assistant", "model": request["model"]}
    lifetimes = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 600}
    # The last event of a stream has neither of these.
    whole["usage"] = used | {"speed": request.get("speed", "standard"), "cache_creation": lifetimes}
    events = [{"type": "message_start", "message": whole | {"content": []}}]
    for n, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": n, "content_block": block})
        events.append({"type": "content_block_stop", "index": n})
    stop = {"stop_reason": "end_turn"}
    events += [{"type": "message_delta", "delta": stop, "usage": used}, {"type": "message_stop"}]
    return whole | stop | {"content": blocks}, events


def google(path):
    """An image from a model that draws, and from any other a text that took two queries."""
    model = path.rpartition("/")[2].partition(":")[0]
    image = {"inlineData": {"mimeType": "image/png", "data": "QUJD"}}
    said = {"content": {"role": "model", "parts": [image if "image" in model else {"text": "Hi"}]}}
    if "image" not in model:
        said["groundingMetadata"] = {"webSearchQueries": ["a", "b"]}
    used = {"promptTokenCount": 1000, "candidatesTokenCount": 1200, "thoughtsTokenCount": 800}
    whole = {"candidates": [said | {"finishReason": "STOP"}], "modelVersion": model}
    whole["usageMetadata"] = used | {"totalTokenCount": 3000}
    return whole, [whole]


@pytest.fixture(scope="module")
def provider():
    def answer(path, body):
        request = json.loads(body)
        routes = {"completions": openai_audio, "responses": openai_tools, "messages": anthropic}
        route = next((x for name, x in routes.items() if name in path), None)
        whole, parts = route(request) if route else google(path)
        is_streamed = request.get("stream") or "streamGenerate" in path
        return as_stream(parts) if is_streamed else ("application/json", json.dumps(whole).encode())

    with answering(answer) as url:

        def make(package, kind, model, **options):
            make = getattr(pytest.importorskip(f"langchain_{package}"), kind)
            return make(model=model, base_url=url, api_key="unused", **options)

        yield make


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_openais_audio_and_tools(serve, provider, way):
    audio = provider("openai", "ChatOpenAI", "gpt-audio", stream_usage=True)
    tools = provider("openai", "ChatOpenAI", "gpt-4o", use_responses_api=True)
    drawing = tools.bind_tools([{"type": "image_generation"}])

    assert costs(serve, [audio, tools, drawing], way) == [
        (200 * 2.5 + 800 * 32 + 500 * 10 + 1500 * 64, True),
        (22_500 + 2 * 10_000 + 2500, True),
        (22_500 + 2 * 10_000 + 2500, False),
    ]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_anthropics_searches_long_cache_writes_and_fast_mode(serve, provider, way):
    standard = provider("anthropic", "ChatAnthropic", "claude-opus-4-8")
    fast = provider("anthropic", "ChatAnthropic", "claude-opus-4-8", model_kwargs={"speed": "fast"})
    for_tokens = 400 * 5 + 600 * 10 + 2000 * 25

    mixed = standard.bind(cache_control={"type": "ephemeral"})
    kept = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    models = [standard, fast, standard.bind(speed="fast"), mixed]

    assert costs(serve, models, way, [HumanMessage([kept])]) == [
        (for_tokens + 20_000, True),
        (2 * for_tokens + 20_000, True),
        (2 * for_tokens + 20_000, True),
        # Only a whole reply says how many of the writes had each lifetime.
        (for_tokens + 20_000, True) if way == "values" else (55_750 + 20_000, False),
    ]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_geminis_images_searches_and_audio(serve, provider, way):
    names = "gemini-3-pro-image-preview", "gemini-2.5-flash-lite", "gemini-3-pro-preview"
    models = [provider("google_genai", "ChatGoogleGenerativeAI", name) for name in names]

    # LangChain drops the count of the audio's tokens, for which only the second charges more.
    assert costs(serve, models, way, SOUND) == [
        (2000 + 800 * 12 + 1200 * 120, True),
        (100 + 800 + 35_000, False),
        (2000 + 24_000 + 2 * 14_000, True),
    ]

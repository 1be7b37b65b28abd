"""What a collector receives: the GenAI conventions' attributes, and content only when asked."""

import copy
import json
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import StructuredTool, ToolException, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command
from opentelemetry import trace
from opentelemetry.util._once import Once

from runs.tracing.otel import content as otel_content
from tests.runs.tracing import test_providers
from tests.runs.tracing.collector import collecting
from tests.runs.tracing.support import Model, answering, ask, finished_run, graph_of

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
KEY = "open-sesame"


@pytest.fixture
def exported(serve, monkeypatch):
    """Runs a graph once. Gives the collector, with the run and the server's log on it."""
    # A process can set its provider only once, so the test borrows that once.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())

    def run(graph, capture="SPAN_ONLY", **more):
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, CAPTURE: capture}
        server = serve(graphs={"agent": graph}, OTEL_BSP_SCHEDULE_DELAY=600_000, **variables)
        collector.run = finished_run(server.client(), "agent", context={"api_key": KEY}, **more)
        trace.get_tracer_provider().force_flush()
        server.stop_serving()
        collector.logs = server.logs()
        return collector

    with collecting() as collector:
        yield run


class Caller(Model):
    """Calls `look_up`, and then answers."""

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(one) for one in tools])

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        if messages[-1].type == "tool":
            return super()._generate(messages)
        call = {"id": "call-1", "name": "look_up", "args": {"topic": "private", "password": "pw"}}
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=[call]))])


@tool
def look_up(
    topic: str, password: str, state: Annotated[dict, InjectedState], runtime: ToolRuntime[dict]
) -> Command:
    """Look up a private topic."""
    answer = ToolMessage(f"private {KEY}", tool_call_id=runtime.tool_call_id, artifact="unsent")
    return Command(update={"messages": [answer], "notes": "unsent"})


@dynamic_prompt
def made_up(request):
    return f"A private rule: use {KEY}."


def agent():
    return create_agent(
        Caller(), [look_up], middleware=[made_up], name="librarian", context_schema=dict
    )


def text(content):
    return {"type": "text", "content": content}


def test_content_goes_out_in_the_conventions_schemas_without_credentials_or_state(exported):
    collector = exported(agent(), "span_only")

    first, second = (span.attributes for span in collector.spans("chat"))
    arguments = {"topic": "private", "password": "[hidden]"}
    call = {"type": "tool_call", "id": "call-1", "name": "look_up", "arguments": arguments}
    answer = {"type": "tool_call_response", "id": "call-1", "response": "private [hidden]"}
    assert first["gen_ai.system_instructions"] == [text("A private rule: use [hidden].")]
    assert [x["parts"] for x in first["gen_ai.output.messages"]] == [[call]]
    assert [(x["role"], x["parts"]) for x in second["gen_ai.input.messages"]] == [
        ("user", [text("a private prompt")]),
        ("assistant", [call]),
        ("tool", [answer]),
    ]
    assert second["gen_ai.output.messages"][0]["parts"] == [text("a private reply")]
    assert second["gen_ai.tool.definitions"] == [
        {"type": "function", **convert_to_openai_tool(look_up)["function"]}
    ]
    assert collector.spans("execute_tool look_up")[0].attributes == {
        "agentseek.span.kind": "tool",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": collector.run["thread_id"],
        "gen_ai.agent.name": "librarian",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "call-1",
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": "private [hidden]",
    }
    assert collector.spans("invoke_agent")[0].attributes["gen_ai.agent.version"] == "1"
    assert not any(x in b"".join(collector.bodies) for x in (KEY.encode(), b"unsent"))


@pytest.mark.parametrize(
    ("value", "is_sent", "warning"),
    [
        ("", False, None),
        ("NO_CONTENT", False, None),
        ("true", True, None),
        ("yes", False, "none of its values. No content is sent"),
        ("EVENT_ONLY", False, "sends no events. No content is sent"),
        ("SPAN_AND_EVENT", True, "sends no events. Content is sent on spans alone"),
    ],
)
def test_each_value_of_the_variable_is_obeyed_or_warned_of(exported, value, is_sent, warning):
    collector = exported(agent(), value)

    assert len(collector.spans("chat")) == 2
    assert (b"private" in b"".join(collector.bodies)) == is_sent
    warnings = [line for line in collector.logs.splitlines() if CAPTURE in line]
    assert [warning in line for line in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("package", "kind", "options", "expected"),
    [
        (
            "openai",
            "ChatOpenAI",
            {"model": "gpt-4o-mini", "seed": 7, "reasoning_effort": "low", "stream_usage": True},
            {"provider.name": "openai", "response.finish_reasons": ["stop"]}
            | {"request.seed": 7, "request.reasoning.level": "low"},
        ),
        (
            "anthropic",
            "ChatAnthropic",
            {"model": "claude-haiku-4-5", "top_k": 5},
            {"provider.name": "anthropic", "response.finish_reasons": ["end_turn"]}
            | {"request.top_k": 5, "usage.cache_write.input_tokens": 100},
        ),
        (
            "google_genai",
            "ChatGoogleGenerativeAI",
            {"model": "gemini-2.5-flash"},
            {"provider.name": "gcp.gen_ai", "response.finish_reasons": ["STOP"]},
        ),
    ],
)
@pytest.mark.slow
def test_a_providers_call_has_its_settings_and_its_response(
    exported, package, kind, options, expected
):
    make = getattr(pytest.importorskip(f"langchain_{package}"), kind)
    with answering(test_providers.answer) as url:
        model = make(base_url=url, api_key="unused", temperature=0, max_tokens=99, **options)

        async def twice(state):
            bound = model.bind_tools([look_up])
            await bound.ainvoke("Hi", stop=["END"])
            async for _ in bound.astream("Hi", stop=["END"]):
                pass

        collector = exported(graph_of(twice))

    expected |= {"request.temperature": 0.0, "request.max_tokens": 99}
    expected |= {"request.stop_sequences": ["END"], "usage.cache_read.input_tokens": 600}
    expected |= {"conversation.id": collector.run["thread_id"]}
    whole, streamed = (span.attributes for span in collector.spans(f"chat {options['model']}"))
    assert [x.get("gen_ai.request.stream") for x in (whole, streamed)] == [None, True]
    # Google's stand-in gives no id, and LangChain's own is not passed off as one.
    assert whole.get("gen_ai.response.id") == (None if package == "google_genai" else "1")
    for attributes in (whole, streamed):
        assert {name: attributes.get(f"gen_ai.{name}") for name in expected} == expected
        [definition] = attributes["gen_ai.tool.definitions"]
        assert (definition["type"], definition["name"]) == ("function", "look_up")
        assert definition["parameters"]["properties"].keys() == {"topic", "password"}
        assert attributes["gen_ai.output.messages"][0]["parts"][0]["content"].startswith("Hi")


def test_other_operations_and_failures_have_the_conventions_names(exported):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query):
            return []

    class Broken(Model):
        def _generate(self, messages, **kwargs):
            raise TimeoutError

    def refuse(topic: str):
        """Refuse."""
        raise ToolException("No")

    def work(state):
        FakeListLLM(responses=["there"]).invoke("Hi")
        Shelf().invoke("x")
        call = {"type": "tool_call", "id": "1", "name": "refuse", "args": {"topic": "x"}}
        StructuredTool.from_function(refuse, handle_tool_error=True).invoke(call)
        Broken().invoke("Hi")

    spans = {span.name: span.attributes for span in exported(graph_of(work)).spans()}

    assert spans["text_completion"]["gen_ai.input.messages"][0]["parts"] == [text("Hi")]
    assert spans["text_completion"]["gen_ai.output.messages"][0]["parts"] == [text("there")]
    assert spans["retrieval"]["agentseek.retriever.name"] == "Shelf"
    assert spans["execute_tool refuse"]["error.type"] == "tool_error"
    assert "gen_ai.tool.call.result" not in spans["execute_tool refuse"]
    failed = spans["chat gpt-4o-mini"]
    assert failed["error.type"] == "TimeoutError"
    assert failed["gen_ai.response.finish_reasons"] == ["error"]
    assert "gen_ai.output.messages" not in failed


def test_attachments_go_out_without_their_bytes_and_the_messages_stay_as_they_were(exported):
    data = "QUJD" * 100_000
    inline = {"type": "base64", "media_type": "application/pdf", "data": data}
    blocks = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        {"type": "document", "source": inline},
        {"type": "image", "url": "https://files.example/cat.png?sig=c2lnbmVk"},
        {"type": "file", "file_id": "file-1"},
        {"type": "blob", "bytes": data},
    ]
    thought = {"type": "thinking", "thinking": "Hm", "signature": data}
    chat = [
        HumanMessage(blocks),
        AIMessage([thought], response_metadata={"model_provider": "anthropic"}),
        ToolMessage(blocks[:1], tool_call_id="1"),
    ]
    before = copy.deepcopy(chat)

    async def look(state):
        await Model().ainvoke(chat)

    collector = exported(graph_of(look))

    image = {"type": "blob", "modality": "image", "mime_type": "image/png"}
    assert [x["parts"] for x in collector.spans("chat")[0].attributes["gen_ai.input.messages"]] == [
        [
            image,
            {"type": "blob", "modality": "document", "mime_type": "application/pdf"},
            {
                "type": "uri",
                "modality": "image",
                "uri": "https://files.example/cat.png?sig=[hidden]",
            },
            {"type": "file", "modality": "document", "file_id": "file-1"},
            {"type": "langchain.blob"},
        ],
        [{"type": "reasoning", "content": "Hm"}],
        [{"type": "tool_call_response", "id": "1", "response": [image]}],
    ]
    assert b"QUJD" not in b"".join(collector.bodies)
    assert chat == before


def test_long_chats_keep_their_newest_messages_and_fit_a_collectors_requests(exported):
    chat = [HumanMessage(f"{n} " + "語" * 10_000) for n in range(50)]
    # The credential lies across the place of the cut.
    chat.append(HumanMessage("x" * 31_995 + KEY + "y" * 1_000_000))

    async def repeat(state):
        for _ in range(30):
            await Model().ainvoke(chat)

    collector = exported(graph_of(repeat))

    calls = collector.spans("chat")
    texts = [x["parts"][0]["content"] for x in calls[-1].attributes["gen_ai.input.messages"]]
    assert [x[:2] for x in texts] == ["46", "47", "48", "49", "xx"]
    assert texts[-1].endswith("x[h [cut from 1,032,006 characters]")
    assert [span.attributes["agentseek.content.cut"] for span in calls] == [True] * 30
    sizes = [len(body) for body in collector.bodies]
    assert max(sizes) < 2_000_000 < sum(sizes)


def test_values_that_otlp_cannot_carry_spoil_neither_the_run_nor_its_spans(exported):
    class Client:
        def __str__(self):
            return "unsent"

    deep = []
    for _ in range(90):
        deep = [{"deeper": deep}]
    odd = {"huge": 2**70, "half": "\ud800", "client": Client(), "deep": deep}

    def work(state):
        schema = {"type": "object", "properties": {}}
        many = StructuredTool(
            name="many", description="", args_schema=schema, func=lambda **_: list(range(50_000))
        )
        many.invoke(odd)
        Model().invoke("\ud800", seed=2**70, temperature="hot", stop=["\ud800", KEY])

    collector = exported(graph_of(work))

    used, asked = (collector.spans(x)[0].attributes for x in ("execute_tool", "chat"))
    assert collector.run["status"] == "success"
    arguments = used["gen_ai.tool.call.arguments"]
    assert "[left out]" in json.dumps(arguments.pop("deep"))
    assert arguments == {"huge": str(2**70), "half": "\ufffd", "client": "<Client>"}
    assert used["gen_ai.tool.call.result"][-2:] == [7998, "[left out]"]
    assert asked["gen_ai.request.stop_sequences"] == ["\ufffd", "[hidden]"]
    assert not asked.keys() & {"gen_ai.request.seed", "gen_ai.request.temperature"}


def test_content_that_cannot_be_read_costs_only_itself(exported, monkeypatch):
    monkeypatch.setattr(otel_content, "of_request", lambda *_: 1 / 0)

    collector = exported(graph_of(ask))

    assert collector.run["status"] == "success"
    assert collector.spans("chat")[0].attributes["gen_ai.usage.input_tokens"] == 100
    assert "could not be exported" in collector.logs

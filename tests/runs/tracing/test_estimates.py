"""Calls that end well, and report no tokens."""

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import BaseModel, Field

from runs.tracing import estimates
from tests.runs.tracing.support import Model, ask, finished_run, graph_of, trace_of

# About 1,000 tokens.
LONG = "word " * 800
CALL = {"name": "save", "args": {"text": LONG}, "id": "1"}
BASE64 = "QUJD" * 100_000


class Form(BaseModel):
    text: str = Field(description=LONG)


class Parrot(Model):
    def _generate(self, messages, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=messages[-1].model_copy())])


def test_an_estimate_has_all_that_the_model_reads_and_writes_as_text(serve):
    silent = Model(usage=None)
    attached = [
        {"type": kind, "base64": BASE64, "mime_type": mime}
        for kind, mime in [("image", "image/png"), ("file", "text/csv"), ("audio", "audio/wav")]
    ]
    thought = {"type": "thinking", "thinking": LONG, "signature": BASE64}
    history = [AIMessage("", tool_calls=[CALL]), ToolMessage(LONG, tool_call_id="1")]
    cases = [
        (silent, LONG, 1000, 0),
        (silent, history, 2000, 0),
        (silent.bind(tools=[{"name": "save", "description": LONG}]), "hi", 1000, 0),
        (silent.bind(response_format=Form), "hi", 1000, 0),
        (silent, "你好世界" * 250, 750, 0),
        (silent, [HumanMessage(attached)], 3 * 85, 0),
        (Parrot(), [AIMessage([thought])], 1000, 1000),
        (Parrot(), [AIMessage(LONG, tool_calls=[CALL])], 2000, 2000),
        (FakeListLLM(responses=[LONG]), LONG, 1000, 1000),
    ]

    def ask_all(state):
        for model, prompt, *_ in cases:
            model.invoke(prompt)

    client = serve(graphs={"agent": graph_of(ask_all)}).client()

    trace = trace_of(client, finished_run(client, "agent"))

    assert trace["usage"]["estimated_calls"] == len(cases)
    assert [(x["input_tokens"], x["output_tokens"]) for x in trace["spans"][1:]] == [
        pytest.approx((read, written), abs=50) for *_, read, written in cases
    ]


def test_a_reply_that_reports_or_is_cached_is_not_estimated(serve, monkeypatch):
    counted, count = [], estimates.count_tokens_approximately
    remembering = Model(usage=None, cache=InMemoryCache())
    remembering.invoke("hi")

    def note_and_count(*args, **kwargs):
        counted.append(args)
        return count(*args, **kwargs)

    def cached(state):
        remembering.invoke("hi")

    monkeypatch.setattr(estimates, "count_tokens_approximately", note_and_count)
    client = serve(graphs={"agent": graph_of(ask, cached)}).client()

    spent = finished_run(client, "agent")["usage"]

    assert (spent["calls"], spent["estimated_calls"], spent["input_tokens"]) == (2, 0, 100)
    assert counted == []


@pytest.mark.parametrize(
    "limit", [{"tokens_per_run": 2500}, {"tokens_per_day": 2500}, {"usd_per_month": 0.0004}]
)
def test_estimates_count_against_a_budget(serve, limit):
    async def loop(state):
        for _ in range(10):
            await Model(usage=None).ainvoke(LONG)

    server = serve(config={"agentseek": {"limits": limit}}, graphs={"loop": graph_of(loop)})

    run = finished_run(server.client(), "loop")

    assert (run["error"]["error"], run["usage"]["estimated_calls"]) == ("BudgetExceeded", 3)

"""The trace context of an MCP call. It needs a process, which can set its provider only once."""

from opentelemetry import trace

from tests.gateways.support import rpc
from tests.gateways.test_mcp import connected
from tests.runs.tracing.collector import collecting

HEADER = {"traceparent": f"00-{'11' * 16}-{'22' * 8}-01", "tracestate": "from=header"}
GRAPH = """
from langgraph.graph import START, MessagesState, StateGraph
agent = StateGraph(MessagesState).add_node("work", lambda _: {}).add_edge(START, "work").compile()
"""
PROJECT = {"config": {"graphs": {"agent": "./graph.py:agent"}}, "files": {"graph.py": GRAPH}}
VALID = f"00-{'ab' * 16}-{'cd' * 8}-01"
MALFORMED = [7, [VALID], {"a": 1}, None, "", "\0é", VALID + "-more", VALID.replace("ab", "00")]


async def test_a_calls_meta_is_the_parent_and_its_header_a_link_or_the_fallback(deploy):
    state = trace.TraceState([("from", "meta")])
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    around = trace.SpanContext(int("ab" * 16, 16), int("cd" * 8, 16), False, sampled, state)
    call = {"name": "agent", "arguments": {"messages": []}}

    with collecting() as collector:
        deployment = deploy(**PROJECT, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url).start()
        for era, headers in (("auto", {}), ("legacy", HEADER)):
            async with connected(deployment, headers, era) as client:
                # The official client puts the current span into `_meta` by itself.
                with trace.use_span(trace.NonRecordingSpan(around)):
                    assert not (await client.call_tool(**call)).is_error
        metas = [{"traceparent": VALID, "tracestate": 7}]
        metas += [{"traceparent": value, "tracestate": "from=meta"} for value in MALFORMED]
        with deployment.http(**HEADER) as http:
            for meta in metas:
                assert not rpc(http, "/mcp", "tools/call", **call, _meta=meta)["result"]["isError"]
        assert deployment.server.stop() == 0

    attempts = [span.sent for span in collector.spans("invoke_agent")]
    assert [
        (
            x.trace_id.hex(),
            x.parent_span_id.hex(),
            x.trace_state,
            [y.span_id.hex() for y in x.links],
        )
        for x in attempts
    ] == [
        ("ab" * 16, "cd" * 8, "from=meta", []),
        ("ab" * 16, "cd" * 8, "from=meta", ["22" * 8]),
        ("ab" * 16, "cd" * 8, "", ["22" * 8]),
        *[("11" * 16, "22" * 8, "from=header", [])] * len(MALFORMED),
    ]
    assert "gen_ai.conversation.id" not in collector.spans("invoke_agent")[0].attributes

"""What needs processes: a crash, and OpenTelemetry, whose provider a process can set only once."""

import sys
import threading
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.runs.tracing import support
from tests.runs.tracing.support import HELLO, answering, ask, finished_run, graph_of, trace_of
from tests.support.services import eventually

TRACE_ID, CALLER_ID = "ab" * 16, "cd" * 8
GRAPHS = """
import asyncio
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from opentelemetry import trace
from models import Model, ask, graph_of

tracer = trace.get_tracer("project")

@tool
def look_up(topic: str) -> str:
    '''Look it up.'''
    with tracer.start_as_current_span("own in tool"):
        return topic

def work(state):
    look_up.invoke("x")
    with tracer.start_as_current_span("own in node"):
        raise ValueError("It broke")

async def hang_once(state, config):
    await Model().ainvoke("hi")
    if config["metadata"]["run_attempt"] == 1:
        await asyncio.Event().wait()

class Stalling(Model):
    async def _astream(self, messages, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk("word " * 80))
        print("It has streamed", flush=True)
        await asyncio.Event().wait()

async def stall_once(state, config):
    if config["metadata"]["run_attempt"] == 1:
        await Stalling().ainvoke("word " * 800, stream=True)

agent, hangs, stalls = graph_of(ask, work), graph_of(ask, hang_once), graph_of(stall_once)
"""
OWN_PROVIDER = """
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
def line(span):
    estimated = span.attributes.get("agentseek.usage.estimated")
    return f"own provider: {span.name}, estimated: {estimated}\\n"
printer = export.ConsoleSpanExporter(formatter=line)
provider.add_span_processor(export.SimpleSpanProcessor(printer))
trace.set_tracer_provider(provider)
"""
LEAKS = """
def leak(state, config):
    key = config["configurable"]["api_key"]
    trace.get_current_span().record_exception(ValueError(f"Noted {key}"))
    with tracer.start_as_current_span("own", attributes={"url.full": f"/maps?key={key}"}):
        raise ValueError(f"Refused {key}")

agent = graph_of(leak)
"""


def project(more=""):
    files = {"graphs.py": GRAPHS + more, "models.py": Path(support.__file__).read_text()}
    graphs = {name: f"./graphs.py:{name}" for name in ("agent", "hangs", "stalls")}
    return {"config": {"dependencies": ["."], "graphs": graphs}, "files": files}


def test_a_killed_attempt_keeps_its_spans_and_its_usage(deploy):
    deployment = deploy(**project()).start()
    client = deployment.client()
    run = client.runs.create(client.threads.create()["thread_id"], "hangs", input=HELLO)
    eventually(lambda: trace_of(client, run)["usage"]["calls"], 2)

    deployment.server.kill()
    client = deployment.start().client()
    client.runs.join(run["thread_id"], run["run_id"])

    trace = trace_of(client, run)
    assert [
        (x["attempt"], x["name"], x["status"]) for x in trace["spans"] if not x["parent_id"]
    ] == [
        (1, "ask", "success"),
        (1, "hang_once", "lost"),
        (2, "hang_once", "success"),
    ]
    assert trace["usage"]["calls"] == support.usage(client)[0]["calls"] == 3


def test_a_call_that_a_handover_cuts_off_is_counted_and_exported_as_an_estimate(deploy):
    deployment = deploy(**project(OWN_PROVIDER), BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS=0).start()
    client, first = deployment.client(), deployment.server
    run = client.runs.create(client.threads.create()["thread_id"], "stalls", input=HELLO)
    first.wait_for("It has streamed")

    assert first.stop() == 0
    first.wait_for("own provider: chat gpt-4o-mini, estimated: True")
    client = deployment.start().client()
    client.runs.join(run["thread_id"], run["run_id"])

    spent = trace_of(client, run)["usage"]
    assert support.usage(client) == [spent]
    assert (spent["estimated_calls"], spent["input_tokens"], spent["output_tokens"]) == (
        1,
        1004,
        101,
    )


def test_two_workers_export_below_the_request_and_share_their_metrics(deploy, services_for):
    spans = {}

    def collect(path, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for scope in resource.scope_spans:
                spans.update({span.span_id.hex(): span for span in scope.spans})
        return "application/x-protobuf", b""

    with answering(collect) as url:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_BSP_SCHEDULE_DELAY": 600_000}
        deployment = deploy(**project(), **services_for("cluster"), **variables).start(workers=2)
        finished_run(deployment.client(traceparent=f"00-{TRACE_ID}-{CALLER_ID}-01"), "agent")
        for _ in range(3):
            finished_run(deployment.client(traceparent="nonsense"), "agent")
        # What they have not sent yet, they send as they stop.
        assert [worker.stop() for worker in deployment.processes[1:]] == [0, 0]

    ours = {span.name: span for span in spans.values() if span.trace_id.hex() == TRACE_ID}
    names = {key: span.name for key, span in spans.items()} | {CALLER_ID: "the request"}
    assert {name: names[span.parent_span_id.hex()] for name, span in ours.items()} == {
        "invoke_agent agent": "the request",
        "ask": "invoke_agent agent",
        "chat gpt-4o-mini": "ask",
        "work": "invoke_agent agent",
        "execute_tool look_up": "work",
        "own in tool": "execute_tool look_up",
        "own in node": "work",
    }
    assert len(spans) == 4 * len(ours)
    said = {x.key: x.value.int_value for x in ours["chat gpt-4o-mini"].attributes}
    assert (said["gen_ai.usage.input_tokens"], said["gen_ai.usage.output_tokens"]) == (100, 20)
    assert ours["work"].status.message == ours["invoke_agent agent"].status.message == "It broke"

    text = deployment.http().get("/metrics").text
    figures = {
        (sample.name.removeprefix("agentseek_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert figures["run_outcomes_total", "agent", "error"] == 4
    assert figures["run_outcomes_total", "hangs", "success"] == 0
    assert figures["tokens_total", "agent", "input"] == 400
    assert figures["queue_wait_seconds_count", "agent"] == 4
    assert figures["run_duration_seconds_bucket", "3600.0", "agent"] == 4
    assert "usd" not in text


def test_a_collector_that_never_answers_holds_up_neither_runs_nor_the_stop(deploy):
    is_asked, may_answer = threading.Event(), threading.Event()

    def hang(path, body):
        is_asked.set()
        may_answer.wait()
        return "application/x-protobuf", b""

    with answering(hang) as url:
        variables = {"OTEL_BSP_SCHEDULE_DELAY": 10, "OTEL_EXPORTER_OTLP_TIMEOUT": 600}
        deployment = deploy(**project(), OTEL_EXPORTER_OTLP_ENDPOINT=url, **variables).start()
        finished_run(deployment.client(), "agent")
        assert is_asked.wait(30)
        assert finished_run(deployment.client(), "agent")["usage"]["calls"] == 1
        assert deployment.server.stop() == 0
        may_answer.set()


def test_no_exported_span_holds_a_credential(deploy):
    bodies = []

    def collect(path, body):
        bodies.append(body)
        return "application/x-protobuf", b""

    with answering(collect) as url:
        deployment = deploy(**project(LEAKS), OTEL_EXPORTER_OTLP_ENDPOINT=url).start()
        run = {"assistant_id": "agent", "input": HELLO, "context": {"api_key": "open-sesame"}}
        deployment.http().post("/runs/wait", json=run)
        assert deployment.server.stop() == 0

    sent = b"".join(bodies)
    assert b"open-sesame" not in sent
    for text in (b"Refused [hidden]", b"/maps?key=[hidden]", b"Noted [hidden]"):
        assert text in sent


def test_a_projects_own_provider_gets_the_spans(deploy):
    deployment = deploy(**project(OWN_PROVIDER)).start()

    finished_run(deployment.client(), "agent")

    deployment.server.wait_for("own provider: chat gpt-4o-mini, estimated: False")


def test_without_the_extra_an_endpoint_is_only_warned_of(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    server = serve(
        graphs={"agent": graph_of(ask)}, OTEL_EXPORTER_OTLP_ENDPOINT="http://127.0.0.1:9"
    )

    assert finished_run(server.client(), "agent")["status"] == "success"
    assert "Install agentseek-django[otel]" in server.logs()

"""An attempt's spans in OpenTelemetry, under its GenAI conventions. This needs the extra `otel`."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentseek.core.secrets import cleared, cleared_error
from runs.models import Run
from runs.tracing.handler import TraceHandler
from runs.tracing.spans import Span

_OPERATIONS = {"model": "chat", "tool": "execute_tool", "retriever": "retrieval"}
# LangChain's names of providers, where the conventions have others.
_PROVIDERS = {
    "amazon_bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


class AttemptExporter:
    """Queues an attempt's spans, and never waits. Make it in the task that runs the graph."""

    def __init__(self, run: Run, handler: TraceHandler) -> None:
        self._tracer = trace.get_tracer("agentseek")
        headers = run.secrets.trace_context if run.secrets else {}
        self._root = self._tracer.start_span(
            f"invoke_agent {run.graph_id}",
            TraceContextTextMapPropagator().extract(headers),
            attributes={
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": run.graph_id,
                "gen_ai.agent.id": str(run.assistant_id),
                "gen_ai.conversation.id": str(run.thread_id),
                "agentseek.run.id": str(run.pk),
                "agentseek.run.attempt": run.attempt,
            },
        )
        context.attach(trace.set_span_in_context(_InnermostSpan(handler, self._root)))

    def start(self, span: Span) -> None:
        attributes: dict[str, Any] = {"agentseek.span.kind": span.kind}
        if operation := _OPERATIONS.get(span.kind):
            attributes["gen_ai.operation.name"] = operation
        if span.kind == "tool":
            attributes["gen_ai.tool.name"] = span.name
        if call := span.call:
            attributes["gen_ai.provider.name"] = _PROVIDERS.get(call.provider, call.provider)
            attributes["gen_ai.request.model"] = call.model
        span.exported = self._tracer.start_span(
            f"{operation} {span.name}" if operation else span.name,
            trace.set_span_in_context(span.parent.exported if span.parent else self._root),
            kind=trace.SpanKind.CLIENT if call else trace.SpanKind.INTERNAL,
            attributes=attributes,
            start_time=int(span.start * 1e9),
        )

    def end(self, span: Span) -> None:
        if (call := span.call) and (report := call.report):
            attributes = {
                "gen_ai.response.model": report.model or None,
                "gen_ai.response.time_to_first_chunk": call.first_token_seconds,
                "gen_ai.usage.input_tokens": report.input_tokens,
                "gen_ai.usage.output_tokens": report.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": report.cached_tokens,
                "gen_ai.usage.cache_creation.input_tokens": report.cache_write_tokens,
                "gen_ai.usage.reasoning.output_tokens": report.reasoning_tokens,
                "agentseek.usage.estimated": report.is_estimated,
            }
            span.exported.set_attributes({k: v for k, v in attributes.items() if v is not None})
        _end(span.exported, span.error)

    def close(self, error: Mapping[str, str] | None) -> None:
        _end(self._root, error)


class _InnermostSpan(trace.NonRecordingSpan):
    """The current span of a graph's own code: that of the node or the tool in which it runs.

    A callback cannot make a span current, since its start and its end run in different contexts.
    """

    def __init__(self, handler: TraceHandler, root: trace.Span) -> None:
        super().__init__(root.get_span_context())
        self._handler, self._root = handler, root

    @property
    def _span(self) -> trace.Span:
        config = var_child_runnable_config.get() or {}
        run_id = getattr(config.get("callbacks"), "parent_run_id", None)
        span = self._handler.span_around(run_id, config.get("metadata"))
        return span.exported if span else self._root

    def get_span_context(self) -> trace.SpanContext:
        return self._span.get_span_context()

    def is_recording(self) -> bool:
        return self._span.is_recording()

    def set_attribute(self, key: str, value: Any) -> None:
        self._span.set_attribute(key, cleared(value))

    def set_attributes(self, attributes: Any) -> None:
        self._span.set_attributes(cleared(dict(attributes)))

    def add_event(self, *args: Any, **kwargs: Any) -> None:
        self._span.add_event(*cleared(args), **cleared(kwargs))

    def record_exception(self, exception: BaseException, *args: Any, **kwargs: Any) -> None:
        self._span.record_exception(cleared_error(exception), *cleared(args), **cleared(kwargs))

    def set_status(self, status: Any, description: str | None = None) -> None:
        if isinstance(status, trace.Status):
            status = trace.Status(status.status_code, cleared(status.description))
        self._span.set_status(status, cleared(description))


def _end(exported: trace.Span, error: Mapping[str, str] | None) -> None:
    if error:
        exported.set_attribute("error.type", error["error"])
        exported.set_status(trace.StatusCode.ERROR, error["message"])
    exported.end()

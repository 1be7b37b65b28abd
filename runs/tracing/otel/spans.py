"""An attempt's spans in OpenTelemetry, under its GenAI conventions. This needs the extra `otel`."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentseek.core.secrets import cleared, cleared_error
from runs.models import Run
from runs.tracing.handler import TraceHandler
from runs.tracing.otel import attributes, content
from runs.tracing.otel.attributes import Attributes
from runs.tracing.otel.setup import LINKED_PARENT, sends_content
from runs.tracing.replies import part
from runs.tracing.spans import Span

logger = logging.getLogger("agentseek.tracing")


class AttemptExporter:
    """Queues an attempt's spans, and never waits. Make it in the task that runs the graph."""

    def __init__(self, run: Run, handler: TraceHandler) -> None:
        self._run, self._tracer = run, trace.get_tracer("agentseek")
        self._sends_content = sends_content()
        headers = run.secrets.trace_context if run.secrets else {}
        self._root = self._tracer.start_span(
            f"invoke_agent {run.graph_id}",
            TraceContextTextMapPropagator().extract(headers),
            attributes=attributes.of_attempt(run),
            links=_links_to(headers.get(LINKED_PARENT, "")),
        )
        context.attach(trace.set_span_in_context(_InnermostSpan(handler, self._root)))
        handler.watchers.append(self)

    def start(self, span: Span) -> None:
        span.exported = self._tracer.start_span(
            attributes.name_of(span),
            trace.set_span_in_context(span.parent.exported if span.parent else self._root),
            kind=trace.SpanKind.CLIENT if span.call else trace.SpanKind.INTERNAL,
            attributes=attributes.at_start(span, self._run),
            start_time=int(span.start * 1e9),
        )

    def began(self, span: Span, given: Any, started: dict[str, Any]) -> None:
        if span.kind == "tool":
            _describe(span, attributes.of_tool_call, started)
            self._add_content(span, content.of_arguments, given)
            return
        if part(started, "metadata").get("ls_model_type") == "llm":
            span.exported.update_name(attributes.name_of(span, "text_completion"))
            span.exported.set_attribute("gen_ai.operation.name", "text_completion")
        _describe(span, attributes.of_request, started)
        self._add_content(span, content.of_request, given, part(started, "invocation_params"))

    def ended(self, span: Span, result: Any) -> None:
        if result is None or not span.exported.is_recording():
            return
        if span.call:
            _describe(span, attributes.of_response, result)
            self._add_content(span, content.of_response, result)
        elif isinstance(result, ToolMessage) and result.status == "error":
            # The tool has handled its own error, and tells the model of it.
            span.exported.set_attribute("error.type", "tool_error")
            span.exported.set_status(trace.StatusCode.ERROR)
        else:
            self._add_content(span, content.of_result, result)

    def end(self, span: Span) -> None:
        if span.call:
            _describe(span, attributes.at_end, span.call, span.status == "success")
        _end(span.exported, span.error)

    def close(self, error: Mapping[str, str] | None) -> None:
        _end(self._root, error)

    def _add_content(self, span: Span, read: Callable[..., Attributes], *values: Any) -> None:
        if self._sends_content:
            _describe(span, read, *values)


def _describe(span: Span, read: Callable[..., Attributes], *values: Any) -> None:
    """A span that is not sampled costs nothing. An error here must not reach the next watcher."""
    if span.exported.is_recording():
        try:
            span.exported.set_attributes(read(*values))
        except Exception:
            logger.exception("Some attributes of the span %r could not be exported", span.name)


def _links_to(traceparent: str) -> list[trace.Link]:
    extracted = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
    linked = trace.get_current_span(extracted).get_span_context()
    return [trace.Link(linked)] if linked.is_valid else []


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

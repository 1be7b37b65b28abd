"""Removing credentials from the spans that a graph's own code and its libraries make."""

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Status

from agentseek.core.secrets import cleared


class ClearingProcessor(BatchSpanProcessor):
    """Not an exporter, which runs apart from the span's run, and so does not know its values."""

    def on_end(self, span: ReadableSpan) -> None:
        # Our own spans have been cleared as they were made.
        is_ours = span.instrumentation_scope and span.instrumentation_scope.name == "agentseek"
        super().on_end(span if is_ours else _cleared_span(span))


def _cleared_span(span: ReadableSpan) -> ReadableSpan:
    return ReadableSpan(
        name=cleared(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=cleared(dict(span.attributes or {})),
        events=[
            Event(cleared(x.name), cleared(dict(x.attributes or {})), x.timestamp)
            for x in span.events
        ],
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code, cleared(span.status.description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )

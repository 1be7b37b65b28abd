"""Keeping each request within a collector's limit, when spans carry prompts and replies."""

from collections.abc import Iterator, Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from agentseek.core.encoding import dumps

# Of the attributes as JSON. Protobuf takes somewhat more, and collectors often stop at 4 MB.
_REQUEST_BYTES = 1_500_000


class SplittingExporter(OTLPSpanExporter):
    """The SDK counts a batch's spans, not its bytes. A refused batch loses other runs' spans."""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.SUCCESS
        for request in _requests(spans):
            if super().export(request) is not SpanExportResult.SUCCESS:
                result = SpanExportResult.FAILURE
        return result


def _requests(spans: Sequence[ReadableSpan]) -> Iterator[Sequence[ReadableSpan]]:
    first = total = 0
    for position, span in enumerate(spans):
        size = len(dumps(span.attributes))
        if total and total + size > _REQUEST_BYTES:
            yield spans[first:position]
            first, total = position, 0
        total += size
    yield spans[first:]

"""An OTLP receiver on loopback, which keeps what it is sent."""

from contextlib import contextmanager
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.runs.tracing.support import answering


class Collector:
    def __init__(self):
        self.url, self.bodies = None, []

    def receive(self, path, body):
        self.bodies.append(body)
        return "application/x-protobuf", b""

    def spans(self, name=""):
        """The spans whose names start so, oldest first, with plain values as their attributes."""
        found = [
            span
            for body in self.bodies
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
            if span.name.startswith(name)
        ]
        return [
            SimpleNamespace(name=span.name, attributes=_mapping(span.attributes), sent=span)
            for span in sorted(found, key=lambda span: span.start_time_unix_nano)
        ]


@contextmanager
def collecting():
    collector = Collector()
    with answering(collector.receive) as collector.url:
        yield collector


def _mapping(pairs):
    return {pair.key: _plain(pair.value) for pair in pairs}


def _plain(value):
    match value.WhichOneof("value"):
        case "array_value":
            return [_plain(item) for item in value.array_value.values]
        case "kvlist_value":
            return _mapping(value.kvlist_value.values)
        case kind:
            return kind and getattr(value, kind)

"""Whether a process sends spans to OpenTelemetry, through which provider, and with what."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from agentseek.core.config.project import project
from agentseek.core.lifetime import per_runtime

logger = logging.getLogger("agentseek.tracing")

# How long a stopping process waits for a collector to take its last spans.
_FLUSH_SECONDS = 2
_CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# In a caller's `trace_context`: a `traceparent` that an attempt links to, beside its parent.
LINKED_PARENT = "linked_traceparent"


def has_provider() -> bool:
    """Whether the project or `exporting` has set a provider. This imports no OpenTelemetry."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )


@per_runtime
def sends_content() -> bool:
    """Whether spans carry prompts and replies. The values are those of the GenAI conventions."""
    given = os.environ.get(_CAPTURE_CONTENT, "").strip()
    # Many instrumentations that read this variable take a boolean.
    mode = {"": "NO_CONTENT", "FALSE": "NO_CONTENT", "TRUE": "SPAN_ONLY"}.get(x := given.upper(), x)
    is_on_spans = mode in ("SPAN_ONLY", "SPAN_AND_EVENT")
    if mode not in ("NO_CONTENT", "SPAN_ONLY"):
        is_known = mode in ("EVENT_ONLY", "SPAN_AND_EVENT")
        logger.warning(
            "%s is %r, %s. %s. Set it to SPAN_ONLY or NO_CONTENT.",
            _CAPTURE_CONTENT,
            given,
            "but AgentSeek sends no events" if is_known else "which is none of its values",
            "Content is sent on spans alone" if is_on_spans else "No content is sent",
        )
    return is_on_spans


@asynccontextmanager
async def exporting() -> AsyncIterator[None]:
    """Around a process's runs. Platforms set these variables unasked, so nothing here may fail."""
    provider = None
    if project().agentseek.tracing and _is_asked_for() and not has_provider():
        try:
            provider = _install_provider()
        except ImportError:
            advice = "Install agentseek-django[otel] to send spans there."
            logger.warning("An OTLP endpoint is set, and ignored. %s", advice)
        except Exception as error:
            logger.warning("An OTLP endpoint is set, and ignored: %s", error)
    if project().agentseek.tracing and has_provider():
        # Any warning then comes at the start, and not with the first run.
        sends_content()
    try:
        yield
    finally:
        if provider:
            # A daemon, because the exporter goes on trying a dead collector.
            flush = threading.Thread(target=provider.shutdown, daemon=True)
            flush.start()
            await asyncio.to_thread(flush.join, _FLUSH_SECONDS)


def _is_asked_for() -> bool:
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    return bool(_otlp_setting("ENDPOINT")) and "otlp" in exporters and not is_disabled


def _otlp_setting(name: str) -> str:
    names = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next(filter(None, (os.environ.get(x, "").strip() for x in names)), "")


def _install_provider() -> Any:
    if (protocol := _otlp_setting("PROTOCOL")) not in ("", "http/protobuf"):
        raise ValueError(f"its protocol is {protocol!r}, and AgentSeek speaks only http/protobuf.")
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    from runs.tracing.otel.clearing import ClearingProcessor
    from runs.tracing.otel.requests import SplittingExporter

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "agentseek"}))
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    exporter = SplittingExporter() if sends_content() else OTLPSpanExporter()
    provider.add_span_processor(ClearingProcessor(exporter))
    # For the whole process, so that the spans which nodes make themselves go out too.
    trace.set_tracer_provider(provider)
    return provider

"""W3C's trace context, which MCP carries in a request's `params._meta`."""

import re
from dataclasses import replace

from agentseek.core.auth.access import Caller
from runs.tracing.otel.setup import LINKED_PARENT

# OpenTelemetry may not be installed, and a malformed parent must not displace the header's.
# An id of zeros is invalid, and only a version after 00 may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff|00.{54})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}"
    r"(-[!-~]{1,400})?"
)
_TRACESTATE = re.compile(r"[\t -~]{1,512}")


def with_trace_context(caller: Caller, traceparent: object, tracestate: object) -> Caller:
    """By OpenTelemetry's conventions for MCP, `_meta` names the parent, and the header a link."""
    if not (isinstance(traceparent, str) and _TRACEPARENT.fullmatch(traceparent)):
        return caller
    traced = {"traceparent": traceparent}
    if isinstance(tracestate, str) and _TRACESTATE.fullmatch(tracestate):
        traced["tracestate"] = tracestate
    if (header := caller.trace_context.get("traceparent", traceparent)) != traceparent:
        traced[LINKED_PARENT] = header
    return replace(caller, trace_context=traced)

"""Tracing an attempt, here and in LangSmith: the little that the worker needs to know."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import langsmith
from langsmith.utils import tracing_is_enabled

from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from runs.models import Run
from runs.tracing.handler import TraceHandler, current_handler, ending_of
from runs.tracing.otel.setup import has_provider
from runs.tracing.trace import room_for_spans


async def start_tracing(handler: TraceHandler) -> None:
    """Trace what the current task runs from now on. With tracing off, nothing is recorded."""
    if not project().agentseek.tracing:
        return
    trace = handler.trace
    if trace.run.attempt > 1:
        trace.room = await db(room_for_spans, trace.run)
    current_handler.set(handler)
    if has_provider():
        from runs.tracing.otel.spans import AttemptExporter

        trace.exporter = AttemptExporter(trace.run, handler)


def stop_tracing(handler: TraceHandler, outcome: object) -> None:
    """Call before the attempt's last write, so that the trace is committed with it."""
    handler.cut_off()
    handler.trace.close()
    if exporter := handler.trace.exporter:
        _, error = ending_of(outcome if isinstance(outcome, BaseException) else None)
        exporter.close(error)


def traced(run: Run) -> AbstractContextManager[Any]:
    """Send the run's trace to the LangSmith project that it names, as well as to the usual one."""
    tracer = run.spec.langsmith_tracer
    if not tracer or not tracing_is_enabled():
        return nullcontext()
    usual = langsmith.utils.get_tracer_project()
    chosen: Any = {"project_name": tracer.get("project_name", usual)}
    if "example_id" in tracer:
        chosen["updates"] = {"reference_example_id": tracer["example_id"]}
    others: Any = [{"project_name": usual}] if chosen["project_name"] != usual else []
    return langsmith.tracing_context(replicas=[chosen, *others])

"""Tracing an attempt: the little that the worker needs to know."""

from agentseek.core.auth.access import Caller
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import Fence
from agentseek.core.labels import label
from runs.models import Run
from runs.tracing.handler import TraceHandler, current_handler, ending_of
from runs.tracing.otel_setup import has_provider
from runs.tracing.trace import Trace, room_for_spans


class Tracing:
    """With tracing off, LangChain never hears of the handler, and so nothing is recorded."""

    def __init__(self, run: Run, fence: Fence, caller: Caller) -> None:
        self.trace = Trace(run, fence, label(caller.user.identity) if caller.user else "")
        self.handler = TraceHandler(self.trace)

    async def start(self) -> None:
        """Trace whatever the current task runs from now on."""
        if not project().agentseek.tracing:
            return
        if self.trace.run.attempt > 1:
            self.trace.room = await db(room_for_spans, self.trace.run)
        current_handler.set(self.handler)
        if has_provider():
            from runs.tracing.otel import AttemptExporter

            self.trace.exporter = AttemptExporter(self.trace.run, self.handler)

    def stop(self, outcome: object) -> None:
        """Call before the attempt's last write, so that the trace is committed with it."""
        self.handler.cut_off()
        self.trace.close()
        if self.trace.exporter:
            _, error = ending_of(outcome if isinstance(outcome, BaseException) else None)
            self.trace.exporter.close(error)

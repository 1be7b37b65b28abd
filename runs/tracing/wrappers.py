"""Counting a reply once, although a model that wraps another one reports it again."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from uuid import UUID

from runs.tracing.replies import Report

# The model calls that were started in this context. Some may have ended since.
_started_here: ContextVar[tuple[UUID, ...]] = ContextVar("model_calls", default=())


@dataclass(slots=True)
class _OpenCall:
    callers: list[UUID]
    inner_reply_ids: set[str] = field(default_factory=set)


class Wrappers:
    """An id alone would not do, since some gateways give every reply the same one."""

    def __init__(self) -> None:
        self._open: dict[UUID, _OpenCall] = {}

    def start(self, run_id: UUID, is_in_batch: bool) -> None:
        callers = [x for x in _started_here.get() if x in self._open]
        self._open[run_id] = _OpenCall(callers)
        # A batch's calls all start in one context, and none of them wraps the next.
        if not is_in_batch:
            _started_here.set((*callers, run_id))

    def end(self, run_id: UUID, report: Report | None) -> Report | None:
        """The report, or one of no tokens if a call inside this one has given it already."""
        call = self._open.pop(run_id, None)
        if call is None or report is None or report.reply_id is None:
            return report
        for caller in filter(None, map(self._open.get, call.callers)):
            caller.inner_reply_ids.add(report.reply_id)
        return Report() if report.reply_id in call.inner_reply_ids else report

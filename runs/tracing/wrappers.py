"""Counting tokens once, although a model that wraps other ones reports them again."""

import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from uuid import UUID

from langchain_core.language_models import BaseLanguageModel

from runs.tracing.meters import Meter
from runs.tracing.replies import Reply, Report

# The model calls that were started in this context. Some may have ended since.
_started_here: ContextVar[tuple[UUID, ...]] = ContextVar("model_calls", default=())
_MODEL_METHODS = ("_generate", "_agenerate", "_stream", "_astream")
# The number of sums doubles with each inner call.
_MOST_SUMS = 1024


@dataclass(slots=True)
class _OpenCall:
    name: str
    meter: Meter
    caller: "_OpenCall | None"
    is_wrapper: bool = False
    # What the calls inside this one have spent, at any depth, and the text of each one's reply.
    inner: list[tuple[Report, str]] = field(default_factory=list)


class Wrappers:
    """LangChain gives an inner call the node as its parent, so the context must show the nesting.

    A reply's id is no help: a wrapper may change it, and some gateways give every reply the same.
    """

    def __init__(self) -> None:
        self._open: dict[UUID, _OpenCall] = {}

    def start(self, run_id: UUID, name: str, meter: Meter) -> None:
        around = {x: call for x in _started_here.get() if (call := self._open.get(x))}
        _started_here.set((*around, run_id))
        # A batch's calls all start in one context, with the same parameters, and wrap no sibling.
        others = [x for x in around.values() if x.meter.parameters is not meter.parameters]
        nearest = next(filter(_is_calling, reversed(others)), None)
        self._open[run_id] = _OpenCall(name, meter, nearest)
        if nearest:
            # Nothing says which call of a batch is the caller, so they share their inner calls.
            for call in (x for x in others if x.meter.parameters is nearest.meter.parameters):
                call.is_wrapper, call.inner = True, nearest.inner

    def is_wrapper(self, run_id: UUID) -> bool:
        return (call := self._open.get(run_id)) is not None and call.is_wrapper

    def end(self, run_id: UUID, report: Report | None, reply: Reply | None) -> Report | None:
        """The report, or one of no tokens if calls inside this one have spent them."""
        call = self._open.pop(run_id, None)
        if call is None or report is None or not (call.is_wrapper or call.caller):
            return report
        text = reply.text if reply else ""
        if call.is_wrapper and (report.is_estimated or _repeats(call.inner, report, text)):
            return Report()
        caller = call.caller
        while caller:
            caller.inner.append((report, text))
            caller = caller.caller
        return report


def _is_calling(call: _OpenCall) -> bool:
    """Between a stream's chunks its reader runs in the same context, and may call models too."""
    return not call.meter.has_streamed or call.is_wrapper or call.name in _models_on_the_stack()


def _models_on_the_stack() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name in _MODEL_METHODS:
            model = frame.f_locals.get("self")
            if isinstance(model, BaseLanguageModel):
                yield model.get_name()
        frame = frame.f_back


def _repeats(inner: list[tuple[Report, str]], report: Report, text: str) -> bool:
    """Any other tokens are the wrapper's own: it may ask a helper, and then its provider."""
    sums, total = {(0, 0)}, (0, 0)
    for spent, said in inner:
        if spent.is_estimated and text and said == text:
            return True
        read, written = spent.input_tokens, spent.output_tokens
        total = total[0] + read, total[1] + written
        earlier = sums if len(sums) < _MOST_SUMS else {(0, 0)}
        sums |= {(a + read, b + written) for a, b in earlier} | {total}
    return (report.input_tokens, report.output_tokens) in sums

"""The callback handler, which turns LangChain's starts and ends into spans."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, Protocol
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, GraphInterrupt, ParentCommand

from agentseek.core.compat.chunks import Listener, follow_chunks
from agentseek.core.compat.tool_calls import without_injected
from agentseek.core.encoding import describe_error
from agentseek.core.halting import Halted
from agentseek.core.labels import label
from runs.tracing import prices
from runs.tracing.meters import Meter
from runs.tracing.replies import Reply, Report, decision_as_result
from runs.tracing.spans import Call, Kind, Span, Status
from runs.tracing.trace import Trace
from runs.tracing.watchers import Watcher
from runs.tracing.wrappers import Wrappers

logger = logging.getLogger("agentseek.tracing")

P = ParamSpec("P")
Metadata = dict[str, Any] | None
# The keyword arguments of a start's callback: `run_id`, `parent_run_id`, `metadata` and others.
Started = dict[str, Any]

_ERROR_LENGTH = 500


class Guard(Protocol):
    """A budget."""

    def before_model_call(self) -> None:
        """What this method raises is raised by the model call, which is not made."""

    def after_model_call(self, model: str) -> None: ...


@dataclass(slots=True)
class _Runnable:
    """Something that LangChain has started. Most are plumbing, and have no span of their own."""

    name: str
    start: float
    # The task of LangGraph's in which the runnable runs.
    namespace: str | None
    # The runnable's own span, or else the nearest one around it.
    span: Span | None
    has_own_span: bool = False


def _harmless(callback: Callable[P, None]) -> Callable[P, None]:
    """The handler's errors reach the graph, so that a budget can stop it. No other may."""

    @wraps(callback)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            callback(*args, **kwargs)
        except Exception:
            logger.exception("A span could not be recorded")

    return guarded


class TraceHandler(BaseCallbackHandler):
    # Otherwise each callback of an async graph would go to another operating-system thread.
    run_inline = True
    raise_error = True

    def __init__(self, trace: Trace, guard: Guard) -> None:
        self.trace, self._guard = trace, guard
        self.watchers: list[Watcher] = []
        self._running: dict[UUID | None, _Runnable] = {}
        self._nodes: dict[str | None, _Runnable] = {}
        self._silent_calls: dict[UUID, Call] = {}
        self._meters: dict[UUID, Meter] = {}
        self._wrappers = Wrappers()

    def span_around(self, run_id: UUID | None, metadata: Metadata) -> Span | None:
        around = self._around(run_id, metadata)
        return around.span if around else None

    def tap(self, run_id: UUID) -> Listener | None:
        meter = self._meters.get(run_id)
        return meter.tap() if meter else None

    def cut_off(self) -> None:
        """Count what the open calls have spent so far. Their ends may come late, or never."""
        for run_id in list(self._meters):
            if (runnable := self._running.get(run_id)) and runnable.span:
                report = self._spent(run_id, None, None)
                self.trace.end(runnable.span, "cancelled", None, report)

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        # LangChain's decision models are reported as chains.
        if kwargs.get("run_type") == "llm":
            self.on_chat_model_start(serialized, [str(inputs)], **kwargs)
        else:
            self._start_chain(serialized, kwargs)

    @_harmless
    def _start_chain(self, serialized: Any, started: Started) -> None:
        parent_run_id, metadata = started.get("parent_run_id"), started.get("metadata")
        name, namespace = _name(serialized, started), _namespace(metadata)
        around = self._around(parent_run_id, metadata)
        if around is None or namespace in (None, around.namespace) or name == START:
            span = around.span if around else None
            self._running[started["run_id"]] = _Runnable(name, time.time(), namespace, span)
            return
        # A graph looks like any other chain, until one of its nodes starts.
        is_in_graph = any(tag.startswith("graph:step:") for tag in started.get("tags") or ())
        if is_in_graph and not around.has_own_span and parent_run_id != self.trace.run.pk:
            self._open(around, "subgraph", metadata)
        self._nodes[namespace] = self._start("node", name, started)

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        self._guard.before_model_call()
        self._start_call(serialized, messages, kwargs)

    def on_llm_start(self, serialized: Any, prompts: Any, **kwargs: Any) -> None:
        self.on_chat_model_start(serialized, prompts, **kwargs)

    def on_llm_new_token(
        self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any
    ) -> None:
        if meter := self._streaming(run_id):
            meter.add_chunk(token if chunk is None else chunk)

    def on_stream_event(self, event: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if meter := self._streaming(run_id):
            meter.add_event(event)

    @_harmless
    def on_tool_start(self, serialized: Any, input_str: Any, **kwargs: Any) -> None:
        tool = self._start("tool", _name(serialized, kwargs), kwargs)
        arguments = without_injected(kwargs.get("inputs"))
        self._tell_start(tool, input_str if arguments is None else arguments, kwargs)

    @_harmless
    def on_retriever_start(self, serialized: Any, query: Any, **kwargs: Any) -> None:
        self._start("retriever", _name(serialized, kwargs), kwargs)

    @_harmless
    def on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None, decision_as_result(outputs) if run_id in self._meters else None)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None, output)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, None, response)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._end(run_id, error)

    on_llm_error = on_tool_error = on_retriever_error = on_chain_error

    def _streaming(self, run_id: UUID) -> Meter | None:
        if call := self._silent_calls.pop(run_id, None):
            call.first_token_seconds = round(time.time() - call.start, 6)
        return self._meters.get(run_id)

    @_harmless
    def _start_call(self, serialized: Any, prompts: Any, started: Started) -> None:
        prices.load_in_background()
        run_id = started["run_id"]
        about, asked = started.get("metadata") or {}, started.get("invocation_params") or {}
        model = about.get("ls_model_name") or asked.get("model") or asked.get("model_name") or ""
        call = Call(label(str(about.get("ls_provider") or "")), label(str(model)), time.time())
        self._silent_calls[run_id] = call
        self._meters[run_id] = meter = Meter(call.model, prompts[0] if prompts else [], asked)
        self._wrappers.start(run_id, _name(serialized, {}), meter)
        runnable = self._start("model", call.model or _name(serialized, started), started, call)
        self._tell_start(runnable, prompts[0] if prompts else [], started)

    @_harmless
    def _tell_start(self, runnable: _Runnable, given: Any, started: Started) -> None:
        for watcher in self.watchers:
            assert runnable.span is not None
            watcher.began(runnable.span, given, started)

    @_harmless
    def _tell_end(self, span: Span, result: Any) -> None:
        for watcher in self.watchers if span.kind in ("model", "tool") else ():
            watcher.ended(span, result)

    def _start(
        self, kind: Kind, name: str, started: Started, call: Call | None = None
    ) -> _Runnable:
        metadata = started.get("metadata")
        around = self.span_around(started.get("parent_run_id"), metadata)
        runnable = _Runnable(name, time.time(), _namespace(metadata), around)
        self._running[started["run_id"]] = runnable
        self._open(runnable, kind, metadata, call)
        return runnable

    def _open(
        self, runnable: _Runnable, kind: Kind, metadata: Metadata, call: Call | None = None
    ) -> None:
        parent = runnable.span
        step = parent.step if parent else (metadata or {}).get("langgraph_step")
        step = step if isinstance(step, int) else None
        runnable.span = Span(kind, label(runnable.name), parent, step, runnable.start, call)
        runnable.has_own_span = True
        self.trace.start(runnable.span)

    @_harmless
    def _end(self, run_id: UUID, error: BaseException | None = None, result: Any = None) -> None:
        runnable = self._running.pop(run_id, None)
        if runnable is None or runnable.span is None or not runnable.has_own_span:
            return
        self._silent_calls.pop(run_id, None)
        self._tell_end(runnable.span, result)
        if runnable.span.kind == "node":
            self._nodes.pop(runnable.namespace, None)
        if runnable.span.call is None:
            self.trace.end(runnable.span, *ending_of(error))
            return
        reply = Reply.of(result) if result else None
        report = self._spent(run_id, error, reply)
        del self._meters[run_id]
        self.trace.end(runnable.span, *ending_of(error), self._wrappers.end(run_id, report, reply))
        self._guard.after_model_call(runnable.span.call.model)

    def _spent(
        self, run_id: UUID, error: BaseException | None, reply: Reply | None
    ) -> Report | None:
        try:
            meter = self._meters[run_id]
            if reply:
                return meter.finished(reply)
            if self._wrappers.is_wrapper(run_id):
                # A wrapper's chunks are those of the calls inside it, which count their own.
                return Report()
            return meter.unfinished(error, was_stopped=ending_of(error)[0] != "error")
        except Exception:
            logger.exception("A model call's tokens could not be counted")
            return None

    def _around(self, parent_run_id: UUID | None, metadata: Metadata) -> _Runnable | None:
        """A call that is given callbacks of its own has no parent, but still names its node."""
        return self._running.get(parent_run_id) or self._nodes.get(_namespace(metadata))


# LangChain adds this handler to all that runs in the context. Passed in the run's config, it would
# displace the graph's own callbacks, and be displaced by those that a node gives to a call.
current_handler: ContextVar[TraceHandler | None] = ContextVar("trace_handler", default=None)
register_configure_hook(current_handler, True, TraceHandler)


def _chunk_listener(run_id: UUID) -> Listener | None:
    handler = current_handler.get()
    return handler.tap(run_id) if handler else None


follow_chunks(_chunk_listener)


def _namespace(metadata: Metadata) -> str | None:
    return metadata.get("langgraph_checkpoint_ns") if metadata else None


def _name(serialized: Any, started: Started) -> str:
    return str(started.get("name") or (serialized or {}).get("name") or "")


def ending_of(error: BaseException | None) -> tuple[Status, dict[str, str] | None]:
    """A span's status and error. LangGraph also raises for what is no failure."""
    if error is None or isinstance(error, ParentCommand):
        return "success", None
    if isinstance(error, GraphInterrupt):
        return "interrupted", None
    if isinstance(error, asyncio.CancelledError | GeneratorExit | GraphBubbleUp | Halted):
        return "cancelled", None
    return "error", {key: _short(text) for key, text in describe_error(error).items()}


def _short(text: str) -> str:
    """JSON cannot carry half a surrogate pair."""
    return text[:_ERROR_LENGTH].encode(errors="replace").decode()

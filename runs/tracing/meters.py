"""What one model call has spent, whether it ends well, breaks off or is still going on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGenerationChunk, LLMResult

from runs.tracing import estimates
from runs.tracing.extras import with_extras
from runs.tracing.replies import Reply, Report, part, report_of


class Meter:
    """Keeps what a call streams, and reads that only if the reply or its usage fails to come."""

    def __init__(
        self, model: str, prompt: Sequence[BaseMessage] | str, parameters: Mapping[str, Any]
    ) -> None:
        self.parameters = parameters
        self._model = model
        self._prompt = [HumanMessage(prompt)] if isinstance(prompt, str) else prompt
        # Chunks, or a token's text where the model gave no chunk.
        self._chunks: list[Any] = []
        self._events: list[Mapping[str, Any]] = []
        self._is_tapped = False

    @property
    def has_streamed(self) -> bool:
        return bool(self._chunks or self._events)

    def add_chunk(self, chunk: object) -> None:
        if not self._is_tapped:
            self._chunks.append(chunk)

    def add_event(self, event: Mapping[str, Any]) -> None:
        if not self._is_tapped:
            self._events.append(event)

    def tap(self) -> Callable[[Any], None]:
        """For chunks on their way to becoming events. What callbacks bring would repeat them."""
        self._is_tapped = True
        return self._chunks.append

    def finished(self, reply: Reply) -> Report:
        if reply.is_from_cache:
            return Report()
        if self._is_tapped and (usages := [*filter(None, map(_usage_of, self._chunks))]):
            reply = replace(reply, usage=reduce(add_usage, usages))
        report = report_of(reply, self.parameters)
        if not (report.input_tokens or report.output_tokens):
            report = self._with_estimate(report, estimates.tokens_in(reply.messages))
        return self._with_extras(report, reply)

    def unfinished(self, error: BaseException | None, was_stopped: bool) -> Report | None:
        """None if nothing shows that the provider has worked on the call."""
        # OpenAI's SDK raises for a structured reply that was cut short, which is paid for.
        if hasattr(completion := getattr(error, "completion", None), "model_dump"):
            said = completion.model_dump(warnings=False)  # type: ignore[union-attr]
            if said.get("usage"):
                return self.finished(Reply([], said, said["usage"]))
        chunks = [*map(_as_chunk, self._chunks[:])] or [*map(_event_as_chunk, self._events[:])]
        if not chunks:
            return None
        reply = _joined(chunks)
        report = report_of(reply, self.parameters)
        reported = max((n + 1 for n, chunk in enumerate(chunks) if _usage_of(chunk)), default=0)
        rest = chunks[reported:] if report.output_tokens else chunks
        unreported = estimates.tokens_in(_joined(rest).messages) if rest else 0
        # A stream may open and then bring only an error. One that we stop has had its prompt read.
        if not (report.input_tokens or report.output_tokens or unreported or was_stopped):
            return None
        if unreported or not report.input_tokens:
            report = self._with_estimate(report, unreported)
        return self._with_extras(report, reply)

    def _with_extras(self, report: Report, reply: Reply) -> Report:
        named = report if report.model else replace(report, model=self._model)
        return with_extras(named, reply, self._prompt, self.parameters)

    def _with_estimate(self, report: Report, more_output: int) -> Report:
        read = report.input_tokens or estimates.input_tokens(self._prompt, self.parameters)
        written = report.output_tokens + more_output
        return replace(report, input_tokens=read, output_tokens=written, is_estimated=True)


def _usage_of(chunk: Any) -> Any:
    usage = getattr(getattr(chunk, "message", None), "usage_metadata", None)
    return usage if usage and (usage.get("input_tokens") or usage.get("output_tokens")) else None


def _as_chunk(chunk: Any) -> ChatGenerationChunk:
    if isinstance(chunk, ChatGenerationChunk) and isinstance(chunk.message, AIMessageChunk):
        return chunk
    return ChatGenerationChunk(message=AIMessageChunk(content=str(getattr(chunk, "text", chunk))))


def _event_as_chunk(event: Mapping[str, Any]) -> ChatGenerationChunk:
    delta = part(event, "delta")
    text = delta.get("text") or delta.get("reasoning") or delta.get("args") or ""
    message = AIMessageChunk(content=text)
    message.usage_metadata = event.get("usage")
    return ChatGenerationChunk(message=message)


def _joined(chunks: list[ChatGenerationChunk]) -> Reply:
    return Reply.of(LLMResult(generations=[[chunks[0] + chunks[1:]]]))

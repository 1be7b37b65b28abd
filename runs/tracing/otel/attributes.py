"""The attributes of OpenTelemetry's GenAI conventions, release 0.1.0, that hold no content."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from agentseek.core.labels import label
from agentseek.core.secrets import cleared
from runs.models import Run
from runs.tracing.replies import Reply, part
from runs.tracing.spans import Call, Span

Attributes = dict[str, Any]

_OPERATIONS = {"model": "chat", "tool": "execute_tool", "retriever": "retrieval"}
# LangChain's names of providers, where the conventions have others.
_PROVIDERS = {
    "": "unknown",
    "amazon_bedrock": "aws.bedrock",
    "anthropic-mantle": "aws.bedrock",
    "azure": "azure.ai.openai",
    # This package speaks to both of Google's backends, and does not say to which.
    "google_genai": "gcp.gen_ai",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "openai-codex": "openai",
    "openai-mantle": "aws.bedrock",
    "xai": "x_ai",
}
# Each attribute below `gen_ai.request`, with its type and the providers' names for the setting.
_SETTINGS: dict[str, tuple[type, tuple[str, ...]]] = {
    "temperature": (float, ("temperature", "ls_temperature")),
    "top_p": (float, ("top_p",)),
    "top_k": (int, ("top_k",)),
    "frequency_penalty": (float, ("frequency_penalty",)),
    "presence_penalty": (float, ("presence_penalty",)),
    "max_tokens": (
        int,
        ("max_tokens", "max_completion_tokens", "max_output_tokens", "ls_max_tokens"),
    ),
    "seed": (int, ("seed",)),
    "choice.count": (int, ("n", "candidate_count")),
    "stop_sequences": (list, ("stop", "stop_sequences", "ls_stop")),
    "reasoning.level": (str, ("reasoning_effort", "effort", "thinking_level")),
    "previous_response.id": (str, ("previous_response_id", "previous_interaction_id")),
}
# The parameters inside which a provider's package keeps further settings.
_GROUPS = ("model_kwargs", "generation_config", "output_config", "reasoning")
_FINISH_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
# How the ids begin that LangChain makes up for a reply that has none.
_MADE_UP_IDS = ("lc_", "run-")


def of_attempt(run: Run) -> Attributes:
    version = run.assistant_version
    return _known(
        {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.graph_id,
            "gen_ai.agent.id": str(run.assistant_id),
            "gen_ai.agent.version": None if version is None else str(version),
            "gen_ai.conversation.id": _conversation_id(run),
            "agentseek.run.id": str(run.pk),
            "agentseek.run.attempt": run.attempt,
        }
    )


def name_of(span: Span, operation: str | None = None) -> str:
    if span.kind not in _OPERATIONS:
        return span.name
    target = span.call.model if span.call else span.name if span.kind == "tool" else ""
    return f"{operation or _OPERATIONS[span.kind]} {target}".rstrip()


def at_start(span: Span, run: Run) -> Attributes:
    attributes: Attributes = {
        "agentseek.span.kind": span.kind,
        "gen_ai.operation.name": _OPERATIONS.get(span.kind),
    }
    if span.kind in ("model", "tool"):
        attributes["gen_ai.conversation.id"] = _conversation_id(run)
    if span.kind == "retriever":
        attributes["agentseek.retriever.name"] = span.name
    if span.kind == "tool":
        attributes["gen_ai.tool.name"] = span.name
        attributes["gen_ai.tool.type"] = "function"
        attributes["gen_ai.agent.name"] = run.graph_id
    if call := span.call:
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(call.provider, call.provider)
        attributes["gen_ai.request.model"] = call.model or None
    return _known(attributes)


def of_tool_call(started: Mapping[str, Any]) -> Attributes:
    agent = part(started, "metadata").get("lc_agent_name")
    call_id = started.get("tool_call_id")
    return _known({"gen_ai.agent.name": _as(str, agent), "gen_ai.tool.call.id": _as(str, call_id)})


def of_request(started: Mapping[str, Any]) -> Attributes:
    asked = part(started, "invocation_params")
    reported = {k: v for k, v in part(started, "metadata").items() if str(k).startswith("ls_")}
    sources = [asked, *(part(asked, group) for group in _GROUPS), reported]
    attributes: Attributes = {"gen_ai.output.type": "json" if _asks_for_json(asked) else None}
    for setting, (kind, names) in _SETTINGS.items():
        values = (_as(kind, source.get(name)) for source in sources for name in names)
        attributes[f"gen_ai.request.{setting}"] = next((x for x in values if x is not None), None)
    if attributes["gen_ai.request.choice.count"] == 1:
        del attributes["gen_ai.request.choice.count"]
    return _known(attributes)


def of_response(result: LLMResult) -> Attributes:
    reply = Reply.of(result)
    choices = [choice for choices in result.generations for choice in choices]
    reasons = [
        _finish_reason({**(choice.generation_info or {}), **message.response_metadata})
        for choice, message in zip(choices, reply.messages, strict=True)
    ]
    # A model that never gives a reason has not failed. A gap among other reasons is a failure.
    listed = [reason or "error" for reason in reasons] if any(reasons) else None
    response_id = _response_id(reply.messages[0], reply.metadata) if choices else None
    return _known({"gen_ai.response.id": response_id, "gen_ai.response.finish_reasons": listed})


def at_end(call: Call, has_succeeded: bool) -> Attributes:
    attributes: Attributes = {
        "gen_ai.request.stream": call.first_token_seconds is not None or None,
        "gen_ai.response.time_to_first_chunk": call.first_token_seconds,
        "gen_ai.response.finish_reasons": None if has_succeeded else ["error"],
    }
    if report := call.report:
        attributes |= {
            "gen_ai.response.model": _as(str, report.model),
            "gen_ai.usage.input_tokens": report.input_tokens,
            "gen_ai.usage.output_tokens": report.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": report.cached_tokens or None,
            "gen_ai.usage.cache_write.input_tokens": report.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": report.reasoning_tokens or None,
            "gen_ai.usage.audio.input_tokens": report.extras.get("input_audio"),
            "gen_ai.usage.audio.output_tokens": report.extras.get("output_audio"),
            "agentseek.usage.estimated": report.is_estimated,
        }
    return _known(attributes)


def _conversation_id(run: Run) -> str | None:
    """The conventions want no made-up id, which that of a stateless run's thread is."""
    return None if run.spec.temporary else str(run.thread_id)


def _asks_for_json(asked: Mapping[str, Any]) -> bool:
    # OpenAI's format is a mapping or a Pydantic class.
    wanted = asked.get("response_format") or part(asked, "output_config").get("format")
    is_text = isinstance(wanted, Mapping) and wanted.get("type") == "text"
    return bool(wanted and not is_text) or asked.get("response_mime_type") == "application/json"


def _finish_reason(said: Mapping[str, Any]) -> str | None:
    reasons = [said.get(name) for name in _FINISH_REASONS]
    # OpenAI's Responses API has a status instead.
    reasons += [part(said, "incomplete_details").get("reason"), said.get("status")]
    return next(filter(None, (_as(str, reason) for reason in reasons)), None)


def _response_id(message: BaseMessage, metadata: Mapping[str, Any]) -> str | None:
    ids = (_as(str, x) for x in (metadata.get("id"), metadata.get("response_id"), message.id))
    return next((x for x in ids if x and not x.startswith(_MADE_UP_IDS)), None)


def _as(kind: type, value: Any) -> Any:
    """The value as an attribute of that type, or None if it is no such thing."""
    if kind is str:
        return label(cleared(value)) if value and isinstance(value, str) else None
    if kind is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [text for item in items[:100] if (text := _as(str, item))] or None
    # OTLP's integers have 64 bits. NaN fails the comparison too.
    return kind(value) if type(value) in (int, float) and abs(value) < 2**63 else None


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}

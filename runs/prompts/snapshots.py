"""A call's start or end as bytes, taken at once, since the graph may change its objects later."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.types import Command
from pydantic import BaseModel

from agentseek.core.secrets import MASK, cleared, holds_credential, masked_settings
from runs.prompts.bounds import LARGEST_VALUE, bounded
from runs.prompts.pages import decoded, digest_of, encoded
from runs.prompts.recent import Encoded, RecentMessages
from runs.tracing.replies import Reply
from runs.tracing.spans import Span

# The most bytes of one call's messages.
LARGEST_CALL = 32_000_000
# A call with no more messages than this is not worth remembering them for.
_FEW = 8

# A model is not sent these. Without them, a reply or a tool's result is the same piece as the
# message that the next call has of it.
_NOT_SENT = frozenset(
    ("id", "response_metadata", "usage_metadata", "artifact", "tool_call_chunks", "chunk_position")
)
# What the providers say of a reply. The rest may hold headers, and costs, which not all may see.
_ABOUT_A_REPLY = (
    *("finish_reason", "stop_reason", "stopReason", "done_reason", "stop_sequence", "status"),
    *("incomplete_details", "prompt_feedback", "safety_ratings", "model_name", "model", "id"),
    *("system_fingerprint", "service_tier"),
)
# LangChain's own names, for a model that does not report its parameters.
_REPORTED = {"ls_model_name": "model", "ls_temperature": "temperature"}
# Below these keys, a name such as `password` is that of an argument, and no setting's.
_SCHEMAS = ("parameters", "input_schema", "schema", "json_schema", "properties", "$defs")


@dataclass(slots=True)
class Snapshot:
    """Becomes an `Entry`. Credentials have not been cleared yet."""

    span: int
    is_end: bool
    line: int = 0
    # For a model's start: the digest of each message.
    messages: list[bytes] | None = None
    digests: dict[str, bytes] = field(default_factory=dict)
    # The bytes of each digest above.
    values: dict[bytes, bytes] = field(default_factory=dict)

    def add(self, name: str, data: bytes) -> None:
        self.digests[name] = digest = digest_of(data)
        self.values[digest] = data


def line_of(span: Span, started: Mapping[str, Any]) -> int:
    """Stands for a model call's agent, and for the nodes, subgraphs and tools around it."""
    names, around = [(started.get("metadata") or {}).get("lc_agent_name")], span.parent
    while around:
        names.append(around.name)
        around = around.parent
    return zlib.crc32(repr(names).encode(errors="replace")) or 1


def of_model_start(
    span: int, line: int, given: Sequence[Any] | str, started: Mapping[str, Any]
) -> Snapshot:
    about = started.get("metadata") or {}
    snapshot = Snapshot(span, False, line)
    messages = [{"content": given, "type": "prompt"}] if isinstance(given, str) else given
    snapshot.messages = _listed(messages, snapshot.values)
    settings = dict(started.get("invocation_params") or {})
    if tools := settings.pop("tools", None):
        tools = tools if isinstance(tools, list | tuple) else [tools]
        snapshot.add("tools", _quickly_encoded([_described(tool) for tool in tools]))
    for theirs, name in _REPORTED.items():
        if about.get(theirs) is not None:
            settings.setdefault(name, about[theirs])
    given_settings = {name: _described(x) for name, x in settings.items() if x is not None}
    snapshot.add("settings", _quickly_encoded(given_settings))
    return snapshot


def of_model_end(span: int, result: LLMResult) -> Snapshot:
    snapshot, reply = Snapshot(span, True), Reply.of(result)
    details = {name: reply.metadata[name] for name in _ABOUT_A_REPLY if reply.metadata.get(name)}
    if reply.messages:
        snapshot.add("message", _quickly_encoded(_as_sent(reply.messages[0])))
    if others := reply.messages[1:]:
        snapshot.add("choices", _quickly_encoded([*map(_as_sent, others)]))
    snapshot.add("details", _quickly_encoded(details))
    return snapshot


def of_tool_start(span: int, arguments: Any) -> Snapshot:
    snapshot = Snapshot(span, False)
    snapshot.add("arguments", encoded(bounded(arguments)))
    return snapshot


def of_tool_end(span: int, output: Any) -> Snapshot:
    snapshot = Snapshot(span, True)
    if not isinstance(output, ToolMessage):
        snapshot.add("result", encoded(bounded(_without_the_chat(output))))
        return snapshot
    snapshot.add("message", encoded(bounded(_as_sent(output))))
    if output.artifact is not None:
        snapshot.add("artifact", encoded(bounded(output.artifact)))
    return snapshot


def _without_the_chat(output: Any) -> Any:
    """A handoff's command passes on the whole chat, which the models' calls have already."""
    if isinstance(output, list) and any(isinstance(item, Command) for item in output):
        return [*map(_without_the_chat, output)]
    update = output.update if isinstance(output, Command) else None
    if not (isinstance(update, dict) and isinstance(chat := update.get("messages"), list)):
        return output
    if last_reply := max((n for n, x in enumerate(chat) if isinstance(x, AIMessage)), default=0):
        chat = [f"[{last_reply:,} earlier messages left out]", *chat[last_reply:]]
    return replace(output, update=update | {"messages": chat})


def without_credentials(name: str, data: bytes) -> bytes:
    """For a snapshot's value of this name. Call it in the run's context, which knows its own."""
    value = decoded(data)
    shown = cleared(_masked(value) if name in ("settings", "tools") else value)
    return data if shown == value else encoded(shown)


def _listed(messages: Sequence[Any], values: dict[bytes, bytes]) -> list[bytes]:
    """If the messages are too large, the first stays, and then as many of the last as fit."""
    listed: list[bytes] = []
    room, encode = LARGEST_CALL, _recent.encoded if len(messages) > _FEW else _encoded_message
    for message in [*messages[:1], *messages[:0:-1]]:
        if is_full := room < 0:
            left_out = f"[{len(messages) - len(listed):,} messages left out]"
            message = {"content": left_out, "type": "note"}
        data, digest = encode(message)
        values[digest] = data
        listed.append(digest)
        room -= len(data)
        if is_full:
            break
    return listed[:1] + listed[:0:-1]


def _encoded_message(message: Any) -> Encoded:
    data = _quickly_encoded(_as_sent(message))
    return Encoded(data, digest_of(data))


_recent = RecentMessages(_encoded_message)


def _as_sent(message: Any) -> Any:
    if not isinstance(message, BaseMessage):
        return message
    extra = message.__pydantic_extra__
    given = message.__dict__ | extra if extra else message.__dict__
    sent = {"content": "", **{k: x for k, x in given.items() if k not in _NOT_SENT and x}}
    if sent.get("type") == "AIMessageChunk":
        sent["type"] = "ai"
    return sent


def _quickly_encoded(value: Any) -> bytes:
    """For what is on its way to a model or from one, and so is hardly ever enormous."""
    data = encoded(value)
    return data if len(data) <= LARGEST_VALUE else encoded(bounded(value))


def _described(value: Any) -> Any:
    """A provider's SDK may be handed a class or a tool, of which it sends the schema."""
    if isinstance(value, type) and issubclass(value, BaseModel):
        return _schema_of(value)
    try:
        return convert_to_openai_tool(value) if isinstance(value, BaseTool) else value
    except Exception:
        return value.name


@lru_cache(maxsize=64)
def _schema_of(model: type[BaseModel]) -> Any:
    try:
        return model.model_json_schema()
    except Exception:
        return model.__name__


def _masked(value: Any) -> Any:
    """Any header may hold a credential, whatever its name."""
    if isinstance(value, list):
        shown = [_masked(item) for item in value]
        is_nested = any(isinstance(item, dict) for item in value)
        return shown if is_nested else masked_settings({"": value})[""]
    if not isinstance(value, dict):
        return value
    shown_object = {}
    for name, item in value.items():
        if name.lower().endswith("headers"):
            item = dict.fromkeys(item, MASK) if isinstance(item, dict) else item and MASK
        elif isinstance(item, dict | list) and not holds_credential(name, item):
            item = item if name in _SCHEMAS else _masked(item)
        else:
            item = masked_settings({name: item})[name]
        shown_object[name] = item
    return shown_object

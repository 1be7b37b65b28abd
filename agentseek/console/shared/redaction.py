"""Keeping credentials off the pages and out of exports."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from agentseek.core.config.project import project
from agentseek.core.db.fields import same_json
from agentseek.core.encoding import jsonable
from agentseek.core.errors import ConfigError
from agentseek.core.lifetime import per_runtime
from agentseek.core.secrets import MASK, cleared, holds_credential
from agentseek.core.secrets.clearing import credential_spans
from agentseek.core.secrets.named import named_spans
from agentseek.core.secrets.spans import Span, masked
from threads.messages import is_message, parsed_json, role_of

# Where the providers put a piece of a tool call's arguments while they stream it.
_PIECES = ("args", "arguments", "partial_json")
_SPEAKERS = ("user", "assistant")
# The kinds of block, and the keys of a block, that hold what was said. Gemini's have no kind.
_SAID_BLOCKS = (None, "text", "input_text", "output_text", "thinking", "reasoning", "summary_text")
_SAID_KEYS = (
    *("content", "parts", "text", "thinking", "reasoning", "summary"),
    *("additional_kwargs", "reasoning_content"),
)
_OPTION = re.compile(r"--[\w-]+")


def redacted(value: Any) -> Any:
    """The value as plain JSON, with a mask for each credential.

    All that is shown passes here, except the text of a user or a model, which is only `cleared`.
    """
    read_own_names()
    return _masked(jsonable(value))


def redacted_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A run's or a cron's arguments, redacted. A webhook may hold a key in all but its host."""
    if webhook := settings.get("webhook"):
        host = urlsplit(webhook).netloc.rpartition("@")[2]
        settings = settings | {"webhook": f"{host}/{MASK}"}
    return redacted(settings)


def redacted_text(message: dict[str, Any], text: str) -> str:
    """A message's text. The rules by name would garble the code in a question or a reply."""
    return cleared(text) if role_of(message) in _SPEAKERS else redacted(text)


def hidden_spans(text: str) -> list[Span]:
    return [*credential_spans(text), *named_spans(text)]


@per_runtime
def read_own_names() -> None:
    """`hidden_names` applies once the project has been read, and a host may not have done so."""
    # A host's admin can show rows before it has a `langgraph.json`. Its checks report that.
    with suppress(ConfigError):
        project()


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return _masked_text(value)
    if isinstance(value, list):
        return [_masked_item(*pair) for pair in zip([None, *value], value, strict=False)]
    if isinstance(value, dict):
        is_speaker = is_message(value) and role_of(value) in _SPEAKERS
        return _masked_speaker(value) if is_speaker else _masked_object(value)
    return value


def _under(name: Any, value: Any) -> Any:
    if not isinstance(name, str) or value is None or isinstance(value, bool):
        return _masked(value)
    if name == "messages" and isinstance(value, str | list):
        return _masked_chat(value)
    return MASK if holds_credential(name, value) else _masked(value)


def _masked_item(previous: Any, item: Any) -> Any:
    if isinstance(item, list) and len(item) == 2:
        return [_masked(item[0]), _under(*item)]
    # A command as a list, such as `["deploy", "--token", "X"]`.
    if isinstance(previous, str) and _OPTION.fullmatch(previous) and not _OPTION.match(str(item)):
        return _under(previous, item)
    return _masked(item)


def _masked_chat(item: Any) -> Any:
    """A message may also be given as a user's bare text, or as a role and a text."""
    match item:
        case str():
            return cleared(item)
        case [str(role), content] if (known := role_of({"role": role})) in (*_SPEAKERS, "tool"):
            return [role, _masked_speech(content) if known in _SPEAKERS else _masked(content)]
        case list():
            return [_masked_chat(one) for one in item]
    return _masked(item)


def _masked_speech(content: Any) -> Any:
    if isinstance(content, str):
        return cleared(content)
    if isinstance(content, list):
        return [_masked_speech(block) for block in content]
    if isinstance(content, dict) and content.get("type") in _SAID_BLOCKS:
        return _masked_speaker(content)
    return _masked(content)


def _masked_speaker(holder: dict[str, Any]) -> dict[str, Any]:
    """A message of a user or a model, or one of its blocks. Its tool calls are not speech."""
    said = {key: _masked_speech(x) for key, x in holder.items() if key in _SAID_KEYS}
    return _masked_object(holder | dict.fromkeys(said)) | said


def _masked_object(value: dict[str, Any]) -> dict[str, Any]:
    if "args" in value and isinstance(description := value.get("description"), str):
        # LangChain's request for approval repeats the tool's arguments as text.
        value = value | {"description": description.partition("\n\nTool: ")[0]}
    label = next((value[key] for key in ("name", "Name", "key", "Key") if key in value), None)
    shown = {k: _under(label if k in ("value", "Value") else k, x) for k, x in value.items()}
    if value.get("type") in ("tool_call_chunk", "input_json_delta") or value.get("name", 1) is None:
        # A piece may begin in the middle of a credential, with no name to know it by.
        pieces = (key for key in _PIECES if isinstance(value.get(key), str) and value[key])
        shown |= {key: MASK for key in pieces if isinstance(parsed_json(value[key]), str)}
    return shown


def _masked_text(text: str) -> str:
    if isinstance(parsed := parsed_json(text), str):
        return masked(text, hidden_spans(text))
    shown = _masked(parsed)
    return text if same_json(shown, parsed) else json.dumps(shown, ensure_ascii=False)

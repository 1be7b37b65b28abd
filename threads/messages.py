"""The one reader of chat messages in their JSON form: who said each, its text and its tool calls.

A state without `add_messages` keeps each message as it was given: in the shape of LangChain,
OpenAI, Anthropic or Gemini, as a (role, text), or as a bare text. Even LangChain's own messages
keep their provider's blocks. A content is a string or a list of blocks.
"""

import json
from typing import Any

from agentseek.core.encoding import parse_body
from agentseek.core.errors import Invalid

Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("user", "human", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
# LangChain has its own names for two of the roles.
_TYPE_BY_ROLE = {"user": "human", "assistant": "ai"}
_ROLE_BY_TYPE = {kind: role for role, kind in _TYPE_BY_ROLE.items()}
# The kinds of block that hold a tool call, a tool's result, and a text of OpenAI's Responses API.
_CALLS = ("tool_call", "tool_use", "function_call")
_RESULTS = ("tool_result", "function_call_output")
_TEXTS = ("input_text", "output_text")


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return any(key in value for key in ("content", "parts", "tool_calls"))
    return "content" in value and "type" in value


def is_langchain_message(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"type", "id", "content"}


def role_of(message: Message) -> str:
    role = str(message.get("role") or message.get("type") or "message")
    return _ROLES.get(role, role)


def type_of(message: Message) -> str:
    """The role under LangChain's name for it, such as "ai", also for a streamed chunk."""
    role = (message.get("role") or message["type"]).removesuffix("MessageChunk").lower()
    return _TYPE_BY_ROLE.get(role, role)


def with_role(item: Any) -> Message:
    """An item of a chat with a `role`, a `content` and no null, as the Agent Protocol wants it."""
    if not isinstance(item, dict):
        return {"role": "user", "content": item if isinstance(item, str) else json.dumps(item)}
    kind = str(item.get("type", "human"))
    return {"role": _ROLE_BY_TYPE.get(kind, kind), "content": ""} | _given(item)


def messages_in(value: Any) -> list[Message] | None:
    """The chat that a graph's input or output is, or has under `messages`. Otherwise None."""
    if isinstance(value, dict) and "messages" in value:
        value = value["messages"]
        if value == []:
            return []
    items = value if isinstance(value, list) and not _is_pair(value) else [value]
    if not any(_is_pair(x) or (is_message(x) and role_of(x) in _ROLES) for x in reversed(items)):
        return None
    return [item if isinstance(item, dict) else _from_short_form(item) for item in items]


def messages_written(values: Any) -> list[Message]:
    """The messages in a node's update, which is a list if the node has returned several."""
    updates = [x for x in (values if isinstance(values, list) else [values]) if isinstance(x, dict)]
    return [message for x in updates if "messages" in x for message in messages_in(x) or ()]


def _is_pair(value: Any) -> bool:
    is_two = isinstance(value, list) and len(value) == 2
    return is_two and isinstance(value[0], str) and value[0] in _ROLES


def _from_short_form(item: Any) -> Message:
    role, content = item if _is_pair(item) else ("user", item)
    return {"role": role, "content": content}


def text_of(message: Message) -> str:
    return "".join(filter(None, map(block_text, blocks_of(message))))


def blocks_of(message: Message) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else [] if content is None else [content]


def block_text(block: Any) -> str | None:
    is_text = isinstance(block, dict) and block.get("type") in ("text", "output_text")
    text = block.get("text") if is_text else block
    return text if isinstance(text, str) else None


def tool_calls_of(message: Message, with_invalid: bool = True) -> list[Any]:
    """The calls that a message lists beside its content. An invalid one has broken arguments."""
    invalid = items_of(message.get("invalid_tool_calls")) if with_invalid else []
    return [*items_of(message.get("tool_calls")), *invalid]


def parsed_json(text: str) -> Any:
    """The object or the list that a tool's arguments or result spell, or else the text itself."""
    try:
        is_json = text.lstrip().startswith(("{", "["))
        return parse_body(text.encode(errors="replace")) if is_json else text
    except Invalid:
        return text


def standard_messages(item: Any) -> list[dict[str, Any]]:
    """An item of a chat in LangChain's shape. Tools' results inside the item become messages."""
    message = _as_message(item)
    parts = message.get("parts")
    given = [_from_gemini(x) for x in parts] if isinstance(parts, list) else blocks_of(message)
    extras = _object(message.get("additional_kwargs"))
    if thought := message.get("reasoning_content") or extras.get("reasoning_content"):
        given = [{"type": "reasoning", "reasoning": thought}, *given]
    blocks, results, in_content = [], [], []
    for block in given:
        kind = _object(block).get("type")
        if kind in _CALLS:
            in_content.append(block)
        elif kind in _RESULTS:
            results.append(_result(block))
        else:
            blocks.append(block | {"type": "text"} if kind in _TEXTS else block)
    # LangChain lists the calls that it found in the content.
    calls = [_call(x) for x in tool_calls_of(message) or in_content if isinstance(x, dict)]
    rest = message | {"role": role_of(message), "content": blocks, "tool_calls": calls}
    return [*results, rest] if blocks or calls or not results else results


def _as_message(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"role": "user", "content": item}
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):
        return {"role": item[0], "content": item[1]}
    if _object(item).get("type") in (*_CALLS, *_RESULTS, "reasoning"):
        # In OpenAI's Responses API calls, results and reasoning stand beside the messages.
        return {"role": "assistant", "content": [item]}
    return item if is_message(item) else {"content": [item]}


def _from_gemini(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if call := _object(part.get("functionCall") or part.get("function_call")):
        return {"type": "tool_call", "id": call.get("name")} | _given(call)
    if result := _object(part.get("functionResponse") or part.get("function_response")):
        call_id = result.get("id") or result.get("name")
        return {"type": "tool_result", "call_id": call_id, "content": [result.get("response")]}
    if file := _object(part.get("inlineData") or part.get("inline_data")):
        return {"type": "media", "mime_type": file.get("mimeType")} | _given(file)
    if isinstance(text := part.get("text"), str):
        return {"type": "reasoning" if part.get("thought") else "text", "text": text}
    return part


def _call(call: dict[str, Any]) -> dict[str, Any]:
    inner = _object(call.get("function")) or call
    args = next((inner[key] for key in ("args", "arguments", "input") if key in inner), None)
    return {
        "id": str(call.get("call_id") or call.get("id") or ""),
        "name": str(inner.get("name") or "tool"),
        "args": parsed_json(args) if isinstance(args, str) else args,
    }


def _result(block: dict[str, Any]) -> dict[str, Any]:
    return {
        "role": "tool",
        "tool_call_id": block.get("tool_use_id") or block.get("call_id"),
        "content": block.get("content", block.get("output")),
        "status": "error" if block.get("is_error") else "success",
        "tool_calls": [],
    }


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

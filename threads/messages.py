"""Reading chat messages in their JSON form. A content is a string or a list of blocks."""

from typing import Any

Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(("user", "human", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return any(key in value for key in ("content", "parts", "tool_calls"))
    return "content" in value and "type" in value


def role_of(message: Message) -> str:
    role = str(message.get("role") or message.get("type") or "message")
    return _ROLES.get(role, role)


def messages_in(value: Any) -> list[Message] | None:
    """The chat that a graph's input or output is, or has under `messages`. None if it is no chat.

    A state without `add_messages` keeps each message as it was given, such as a (role, text).
    """
    if isinstance(value, dict) and "messages" in value:
        value = value["messages"]
        if value == []:
            return []
    items = value if isinstance(value, list) and not _is_pair(value) else [value]
    if not any(_is_pair(x) or (is_message(x) and role_of(x) in _ROLES) for x in reversed(items)):
        return None
    return [item if isinstance(item, dict) else _from_short_form(item) for item in items]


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

"""Reading a chat message in its JSON form, whose content is a string or a list of blocks."""

from typing import Any


def text_of(message: dict[str, Any]) -> str:
    return "".join(filter(None, map(block_text, blocks_of(message))))


def blocks_of(message: dict[str, Any]) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else [] if content is None else [content]


def block_text(block: Any) -> str | None:
    is_text = isinstance(block, dict) and block.get("type") == "text"
    text = block.get("text") if is_text else block
    return text if isinstance(text, str) else None

"""A chat's messages in the shape of OpenAI's chat API, which evaluators take as it is."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from langchain_core.messages import convert_to_openai_messages

from agentseek.core.encoding import dumps
from threads.messages import Message, block_text, blocks_of, standard_messages, text_of

# Gives a value as plain JSON, without its credentials.
Mask = Callable[[Any], Any]

_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")


def openai_messages(item: Message, mask: Mask) -> list[Message]:
    """Some providers put several tools' results in one message, so there may be more than one."""
    if item.get("type") == "remove":
        return [{"role": "remove", "content": "", "id": item.get("id")}]
    messages = [mask(_converted(message)) for message in standard_messages(item)]
    for call in (x["function"] for one in messages for x in one.get("tool_calls", ())):
        # Arguments that a model has garbled are a text already.
        if not isinstance(call["arguments"], str):
            call["arguments"] = dumps(call["arguments"] or {}).decode()
    return messages


def _converted(message: Message) -> Message:
    converted = {"role": message["role"], "content": _content(message)}
    converted |= {name: message[name] for name in ("id", "name") if message.get(name)}
    if message["role"] == "tool":
        converted["tool_call_id"] = message.get("tool_call_id") or ""
        converted |= {"status": "error"} if message.get("status") == "error" else {}
    if calls := message["tool_calls"]:
        converted["tool_calls"] = [
            {"type": "function", "id": x["id"]}
            | {"function": {"name": x["name"], "arguments": x["args"]}}
            for x in calls
        ]
    return converted


def _content(message: Message) -> Any:
    blocks = [x for x in blocks_of(message) if _kind(x) not in _THOUGHTS]
    if all(block_text(x) is not None for x in blocks):
        return text_of(message)
    if not any(isinstance(x, str) or _kind(x) for x in blocks):
        # A tool's result that is data, and no list of blocks.
        return dumps(blocks[0] if len(blocks) == 1 else blocks).decode()
    return [_block(x) for x in blocks]


def _kind(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _block(block: Any) -> Any:
    """LangChain knows each provider's images and files. Any other block stays as it is."""
    if (text := block_text(block)) is not None:
        return {"type": "text", "text": text}
    with suppress(Exception):
        holder = {"role": "user", "content": [block]}
        [block] = convert_to_openai_messages([holder], text_format="block")[0]["content"]
    return block

"""The tokens that a stream shows while it waits for the reply."""

import json

from agentseek.core.errors import Invalid
from assistants.models import Assistant
from runs.streaming.frames import Frame
from runs.streaming.messages import Message, MessageReader, Piece, TakenBack

# `create_agent` makes a node of each of these methods of a middleware.
_HOOKS = (".before_agent", ".before_model", ".after_model", ".after_agent")


def shows_tokens(assistant: Assistant) -> bool:
    """False if the assistant's streams carry nothing but the reply."""
    wish = assistant.metadata.get("reply")
    if wish not in (None, "final"):
        raise Invalid(f'`reply` in the assistant\'s metadata can only be "final", not {wish!r}.')
    return wish is None


def is_middleware(node: str) -> bool:
    return node.endswith(_HOOKS)


class TokenReader:
    """Passes on the text that a model streams, unless it works for a tool or a middleware.

    A message that comes whole is left out. It may be an old one, and if it is the reply, it is
    sent at the end, once the guardrails have seen it.
    """

    def __init__(self) -> None:
        self._reader = MessageReader()
        self._is_shown: dict[str, bool] = {}

    def read(self, frame: Frame) -> Piece | TakenBack | None:
        read = self._reader.read(frame)
        if not isinstance(read, Piece):
            return read
        if not read.text:
            return None
        message = read.message
        if message.id not in self._is_shown:
            is_streamed = message.role == "ai" and not message.is_finished
            self._is_shown[message.id] = is_streamed and not _is_inner(message, frame)
        return read if self._is_shown[message.id] else None


def _is_inner(message: Message, frame: Frame) -> bool:
    # An older `ToolNode` does not mark its subagents' tokens, and is known only by its usual name.
    if message.is_inside_tool or any(x == "tools" or is_middleware(x) for x in message.nodes):
        return True
    # LangChain's middleware marks its own model calls. Older releases stream them all the same.
    is_tuple = frame.name.partition("|")[0] == "messages"
    return is_tuple and "lc_internal_call" in json.loads(frame.data)[1]

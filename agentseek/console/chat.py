"""A state's messages as a conversation."""

from dataclasses import dataclass, field
from typing import Any

from agentseek.console.markup import clipped, one_line, tree
from agentseek.core.encoding import parse_body
from agentseek.core.errors import Invalid
from threads.messages import block_text, blocks_of, text_of

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "developer": "system"}
_STYLED = ("user", "assistant", "system", "tool")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "content" in value and ("type" in value or "role" in value)


def role_of(message: dict[str, Any]) -> str:
    role = str(message.get("role") or message.get("type") or "message")
    return _ROLES.get(role, role)


def gist(message: dict[str, Any]) -> str:
    """The message on one line."""
    calls = [f"→ {call.name}({call.gist})" for call in _calls(message)]
    text = text_of(message)
    parsed = _parsed(text)
    text = text if isinstance(parsed, str) else one_line(parsed, 300)
    return " ".join(filter(None, [clipped(text, 300), *calls]))


@dataclass
class Call:
    id: str
    name: str
    args: Any
    result: "Turn | None" = None

    @property
    def gist(self) -> str:
        return one_line(self.args, 80)

    def arguments(self) -> str:
        return tree(self.args, entries=300)


@dataclass
class Turn:
    """A message, with the results of the tools that it called."""

    message: dict[str, Any]
    calls: list[Call] = field(default_factory=list)

    @property
    def role(self) -> str:
        return role_of(self.message)

    @property
    def style(self) -> str:
        return self.role if self.role in _STYLED else "other"

    @property
    def text(self) -> str:
        return clipped(text_of(self.message))

    @property
    def data(self) -> str:
        """A tool's result as a tree, if it is JSON."""
        parsed = _parsed(text_of(self.message)) if self.role == "tool" else ""
        return "" if isinstance(parsed, str) else tree(parsed, entries=300)

    @property
    def attachments(self) -> list[tuple[str, str]]:
        """Images, reasoning and the like, as data: showing an image would load it from its host."""
        blocks = [block for block in blocks_of(self.message) if block_text(block) is None]
        kinds = [
            block.get("type", "data") if isinstance(block, dict) else "data" for block in blocks
        ]
        pairs = zip(kinds, blocks, strict=True)
        return [(kind, tree(block, entries=100)) for kind, block in pairs if kind != "tool_use"]

    @property
    def tokens(self) -> tuple[int, int] | None:
        usage = self.message.get("usage_metadata")
        if not isinstance(usage, dict):
            return None
        sent, received = usage.get("input_tokens"), usage.get("output_tokens")
        return (sent, received) if isinstance(sent, int) and isinstance(received, int) else None


def split_state(values: Any) -> tuple[list[Turn], Any]:
    """The conversation in a state's JSON, and the rest of the state."""
    messages = values.get("messages") if isinstance(values, dict) else None
    if not isinstance(messages, list):
        return [], values
    turns: list[Turn] = []
    unanswered: dict[str, Call] = {}
    for item in messages:
        turn = Turn(item if is_message(item) else {"content": [item]})
        if call := unanswered.pop(str(turn.message.get("tool_call_id")), None):
            call.result = turn
            continue
        turn.calls = _calls(turn.message)
        unanswered |= {call.id: call for call in turn.calls if call.id}
        turns.append(turn)
    return turns, {name: value for name, value in values.items() if name != "messages"}


def _calls(message: dict[str, Any]) -> list[Call]:
    lists = (message.get(name) for name in ("tool_calls", "invalid_tool_calls"))
    calls = [x for some in lists if isinstance(some, list) for x in some if isinstance(x, dict)]
    return [
        Call(str(x.get("id") or ""), str(x.get("name") or "tool"), x.get("args")) for x in calls
    ]


def _parsed(text: str) -> Any:
    try:
        return parse_body(text.encode()) if text.startswith(("{", "[")) else text
    except Invalid:
        return text

"""A thread as a conversation: its state's messages, and the metadata that its client gave it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from agentseek.console.shared.attachments import attachments_of
from agentseek.console.shared.markup import as_text, clipped, one_line, tree
from agentseek.console.shared.redaction import redacted, redacted_text
from threads.messages import block_text, blocks_of, parsed_json, role_of, standard_messages, text_of
from threads.models import Thread

_STYLED = ("user", "assistant", "system", "tool")
# LangChain leaves the model's call as it was, and puts a reviewer's edit before the result.
_EDITED = re.compile(r".{0,500}?Executed instead: \S+ with arguments (\{.*\})\.$", re.MULTILINE)


def own_metadata(thread: Thread) -> dict[str, Any]:
    return {name: x for name, x in thread.metadata.items() if name not in thread.graph_ids}


def gist(item: Any) -> str:
    """The whole of a message, on one line."""
    return " ".join(f"{one['role']}: {_gist(one)}" for one in standard_messages(item))


def _gist(message: dict[str, Any]) -> str:
    calls = [f"→ {call['name']}({as_text(call['args'])})" for call in message["tool_calls"]]
    rest = [block for block in blocks_of(message) if block_text(block) is None]
    kinds = [f"[{x['type']}]" if isinstance(x, dict) and "type" in x else as_text(x) for x in rest]
    return " ".join(filter(None, [redacted_text(message, text_of(message)), *kinds, *calls]))


@dataclass
class Call:
    id: str
    name: str
    args: Any
    result: "Turn | None" = None

    @cached_property
    def edited(self) -> Any:
        """The arguments that the tool got, if a reviewer replaced the model's."""
        if self.result and (notice := _EDITED.match(text_of(self.result.message))):
            with suppress(ValueError, RecursionError):
                return json.loads(notice[1])
        return None

    @property
    def is_edited(self) -> bool:
        return self.edited is not None

    @property
    def gist(self) -> str:
        return one_line(self.edited if self.is_edited else self.args, 80)

    def arguments(self) -> str:
        return tree(self.edited if self.is_edited else self.args, entries=300)

    def proposed(self) -> str:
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
        return clipped(redacted_text(self.message, text_of(self.message)))

    @property
    def line(self) -> str:
        return _gist(self.message)

    @property
    def data(self) -> str:
        """A tool's result as a tree, if the result is JSON."""
        parsed = parsed_json(text_of(self.message)) if self.role == "tool" else ""
        return "" if isinstance(parsed, str) else tree(parsed, entries=300)

    @property
    def attachments(self) -> list[tuple[str, str]]:
        return attachments_of(redacted(self.message))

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
    # Gemini's calls may have no ids, so that only their order tells two of one tool apart.
    unanswered: dict[str, list[Call]] = {}
    for message in (one for item in messages for one in standard_messages(item)):
        turn = Turn(message, [Call(**call) for call in message["tool_calls"]])
        if calls := unanswered.get(str(message.get("tool_call_id"))):
            calls.pop(0).result = turn
            continue
        for call in turn.calls:
            unanswered[call.id] = [x for x in turn.calls if x.id == call.id]
        turns.append(turn)
    return turns, {name: value for name, value in values.items() if name != "messages"}

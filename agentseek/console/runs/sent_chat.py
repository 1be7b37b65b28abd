"""What a model was sent as a chat, and how that differs from the call before."""

from collections import Counter
from dataclasses import dataclass
from difflib import unified_diff
from itertools import islice
from typing import Any

from django.template.defaultfilters import pluralize

from agentseek.console.shared.chat import Call, Turn
from agentseek.console.shared.markup import clipped, masked_tree
from agentseek.console.shared.redaction import redacted
from runs.prompts.reading import Record
from threads.messages import items_of, standard_messages, text_of

_MESSAGES_A_PAGE = 50
_MOST_TOOLS = 200
# Comparing two texts takes quadratic time at worst.
_MOST_LINES_COMPARED, _MOST_LINES_SHOWN = 2000, 40


@dataclass
class SentTurn(Turn):
    """Each message stands alone and in its place, as the model saw it."""

    number: int = 0
    is_new: bool = False

    @property
    def requests(self) -> list[tuple[Call, bool]]:
        """Each tool call, and whether it is invalid. Those come last."""
        valid = len(self.calls) - len(items_of(self.message.get("invalid_tool_calls")))
        return [(call, place >= valid) for place, call in enumerate(self.calls)]


@dataclass
class SentMessages:
    count: str
    # The first message, if it is not on the page: mostly the system prompt.
    first: list[SentTurn]
    turns: list[SentTurn]
    # Where the pages before and after start, and what is on them.
    earlier: int | None
    later: int | None
    above: str
    below: str


def turns_of(item: Any, number: int = 0, is_new: bool = False) -> list[SentTurn]:
    return [
        SentTurn(message, [Call(**call) for call in message["tool_calls"]], number, is_new)
        for message in standard_messages(item)
    ]


def reply_of(end: Record) -> list[SentTurn]:
    given = [end.values["message"]] if "message" in end.values else []
    return [turn for item in given + end.values.get("choices", []) for turn in turns_of(item)]


def sent_messages(call: Record, before: Record | None, start: int | None) -> SentMessages:
    """A page of the messages. Unless `start` says otherwise, it is the last."""
    is_new, count = call.new_since(before), len(call.items)
    last_start = max(count - _MESSAGES_A_PAGE, 0)
    start = last_start if start is None else min(start, last_start)
    end = min(start + _MESSAGES_A_PAGE, count)

    def turns(places: range) -> list[SentTurn]:
        shown = ((call.message(call.items[n]), n + 1, is_new[n]) for n in places)
        return [turn for one in shown for turn in turns_of(*one)]

    def summary(flags: list[bool], where: str) -> str:
        news = f", {sum(flags):,} new" if any(flags) else ""
        return _counted(len(flags), f"{where} message") + news

    return SentMessages(
        count=_counted(count, "message"),
        first=turns(range(min(start, 1))),
        turns=turns(range(start, end)),
        earlier=max(start - _MESSAGES_A_PAGE, 0) if start > 1 else None,
        later=end if end < count else None,
        above=summary(is_new[1:start], "earlier"),
        below=summary(is_new[end:], "later"),
    )


def changes(call: Record, before: Record | None) -> dict[str, Any]:
    """The tools and the settings, and a summary of what differs from the call before."""
    tools, settings = call.values.get("tools", []), call.values["settings"]
    old_tools = before.values.get("tools", []) if before else []
    shown = {
        "tools": [
            (_name_of(tool), tool not in old_tools, masked_tree(tool, 1, 300))
            for tool in tools[:_MOST_TOOLS]
        ],
        "tool_count": len(tools),
        "more_tools": max(len(tools) - _MOST_TOOLS, 0),
        # These were masked when they were kept, by rules that spare the names in a schema.
        "settings": masked_tree(settings),
    }
    if before is None:
        return shown
    new = sum(call.new_since(before))
    prompt, old_prompt = _system_prompt(call), _system_prompt(before)
    gone = (Counter(before.items) - Counter(call.items)).total()
    if prompt != old_prompt:
        # The prompt is mentioned apart.
        new, gone = new - (prompt is not None), gone - (old_prompt is not None)
    withdrawn = sorted({*map(_name_of, old_tools)} - {*map(_name_of, tools)})
    old_settings = before.values["settings"]
    altered = sorted(
        x for x in {*settings, *old_settings} if settings.get(x) != old_settings.get(x)
    )
    summary = [
        new > 0 and _counted(new, "new message"),
        gone > 0 and f"{_counted(gone, 'message')} no longer sent",
        prompt != old_prompt and "the system prompt changed",
        tools != old_tools and "the tools changed",
        withdrawn and f"no longer offered: {', '.join(withdrawn)}",
        altered and f"changed settings: {', '.join(altered)}",
    ]
    return shown | {
        "summary": clipped("; ".join(x for x in summary if x) or "nothing is new", 1000),
        "prompt_changes": _changed_lines(old_prompt or "", prompt or ""),
        "has_new_settings": bool(altered),
    }


def _system_prompt(call: Record) -> str | None:
    first = standard_messages(call.message(call.items[0]))[0] if call.items else None
    return text_of(first) if first and first["role"] == "system" else None


def _changed_lines(old: str, new: str) -> list[tuple[str, str]]:
    """Each line with `added` or `removed`."""
    if old == new:
        return []
    sides = [redacted(text).splitlines()[:_MOST_LINES_COMPARED] for text in (old, new)]
    lines = (x for x in islice(unified_diff(sides[0], sides[1], n=0), 2, None) if x[0] != "@")
    shown = islice(lines, _MOST_LINES_SHOWN)
    return [("added" if x[0] == "+" else "removed", clipped(x[1:], 2000)) for x in shown]


def _name_of(tool: Any) -> str:
    if not isinstance(tool, dict):
        return clipped(str(tool), 100)
    described = inner if isinstance(inner := tool.get("function"), dict) else tool
    return clipped(str(described.get("name") or tool.get("type") or next(iter(tool), "tool")), 100)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{pluralize(count)}"

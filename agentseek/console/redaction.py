"""Keeping credentials off the pages and out of exports."""

import json
import re
from typing import Any
from urllib.parse import urlsplit

from agentseek.console.credential_names import names_a_credential
from agentseek.core.db.fields import same_json
from agentseek.core.encoding import dumps, jsonable, parse_body
from agentseek.core.errors import Invalid

MASK = "[hidden]"
_MISPLACED = (
    f"It is unclear which value {MASK} stands for. Leave it under its key, and leave a list's item "
    "that holds it unchanged, or else type the real value."
)
# In text: `"name": value` as JSON or Python prints it, perhaps inside a string, or `name=value`.
_NAMED = re.compile(
    r"""(?<![\w.-])(?:(?<=["'])([\w. -]{1,100})\\{0,7}["']\s?:\s*|([\w.-]{1,100})=(?!=))"""
)
# What follows that. Text that was cut short may lack the closing quote.
_QUOTED = re.compile(r"""b?(\\{0,7}["'])((?:(?!\1)(?:\\.|[^\n]))*)""")
_BARE = re.compile(r"""(?!(?:null|None|[Tt]rue|[Ff]alse)\b)[^\s,;&)\[\]{}"']+""")
_URL_PASSWORD = re.compile(r"""(://[^\s/:"']{0,200}:)[^\s/"']{1,500}(?=@)""")
# Where the providers put a piece of a tool call's arguments while they stream it.
_PIECES = ("args", "arguments", "partial_json")


def redacted(value: Any) -> Any:
    """The value as plain JSON, with a mask for each credential. All that is shown passes here."""
    return _masked(jsonable(value))


def restored(edited: Any, original: Any) -> Any:
    """An edit of `redacted(original)`, with the real values where it left the masks.

    Raises Invalid for a mask unless it is certain which value that stands for.
    """
    return _restored(edited, redacted(original), original)


def redacted_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """For a run's or a cron's arguments. Any part of a webhook but its host may hold a key."""
    if webhook := settings.get("webhook"):
        host = urlsplit(webhook).netloc.rpartition("@")[2]
        settings = settings | {"webhook": f"{host}/{MASK}"}
    return redacted(settings)


def parsed_json(text: str) -> Any:
    """The object or the list that the text spells, or else the text."""
    try:
        is_json = text.lstrip().startswith(("{", "["))
        return parse_body(text.encode(errors="replace")) if is_json else text
    except Invalid:
        return text


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        return _masked_text(value)
    if isinstance(value, list):
        return [_masked_item(item) for item in value]
    if isinstance(value, dict):
        return _masked_object(value)
    return value


def _under(name: Any, value: Any) -> Any:
    says_nothing = value is None or isinstance(value, bool)
    is_hidden = isinstance(name, str) and not says_nothing and names_a_credential(name)
    return MASK if is_hidden else _masked(value)


def _masked_item(item: Any) -> Any:
    is_pair = isinstance(item, list) and len(item) == 2
    return [_masked(item[0]), _under(*item)] if is_pair else _masked(item)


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
    if not isinstance(parsed := parsed_json(text), str):
        shown = _masked(parsed)
        return text if same_json(shown, parsed) else json.dumps(shown, ensure_ascii=False)
    if ":" not in text and "=" not in text:
        return text
    text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
    parts, position = [], 0
    for named in _NAMED.finditer(text):
        if named.start() >= position and names_a_credential(named[1] or named[2]):
            start, end = _value_at(text, named.end())
            parts += [text[position:start], MASK if end > start else ""]
            position = end
    return "".join([*parts, text[position:]])


def _value_at(text: str, start: int) -> tuple[int, int]:
    if quoted := _QUOTED.match(text, start):
        return quoted.span(2)
    if text.startswith(("{", "["), start):
        depth = 0
        for bracket in re.compile(r"[][{}]").finditer(text, start):
            depth += 1 if bracket[0] in "[{" else -1
            if not depth:
                return start, bracket.end()
        return start, len(text)
    return bare.span() if (bare := _BARE.match(text, start)) else (start, start)


def _restored(edited: Any, shown: Any, original: Any) -> Any:
    if same_json(edited, shown):
        return original
    if MASK.encode() not in dumps(edited):
        return edited
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {k: _restored(item, shown.get(k), original.get(k)) for k, item in edited.items()}
    if isinstance(edited, list) and isinstance(shown, list):
        if len(edited) == len(shown) == 1:
            return [_restored(edited[0], shown[0], original[0])]
        return [_restored_item(item, shown, original) for item in edited]
    if isinstance(edited, str) and isinstance(original, str) and MASK in original:
        # The text had the word in it already.
        return edited
    raise Invalid(_MISPLACED)


def _restored_item(item: Any, shown: list[Any], originals: list[Any]) -> Any:
    """An item is known by its content, since its position changes when others come or go."""
    if MASK.encode() not in dumps(item):
        return item
    alike = [real for seen, real in zip(shown, originals, strict=True) if same_json(item, seen)]
    if not alike or not all(same_json(real, alike[0]) for real in alike):
        raise Invalid(_MISPLACED)
    return alike[0]

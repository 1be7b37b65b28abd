"""An input schema that is short enough for a model's context."""

from collections.abc import Iterator
from typing import Any

_DEFINITIONS = "#/$defs/"
# This type forbids nothing, so a client that checks its arguments may still send a whole message.
_MESSAGE = {
    "type": "object",
    "properties": {
        "role": {"type": "string", "description": "user, assistant or system"},
        "content": {
            "anyOf": [{"type": "string"}, {"type": "array", "items": {}}],
            "description": "The text, or a list of content blocks",
        },
    },
    "required": ["content"],
}


def with_short_messages(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema with one small type in place of the union of LangChain's types of message."""
    if "AIMessage" not in schema.get("$defs", {}):
        return schema
    short = _shortened(schema)
    definitions, used = short.pop("$defs"), {}
    wanted = list(_references(short))
    while wanted:
        if (name := wanted.pop()) not in used and name in definitions:
            used[name] = definitions[name]
            wanted += _references(used[name])
    return short | ({"$defs": used} if used else {})


def _shortened(value: Any) -> Any:
    if isinstance(value, list):
        return [_shortened(item) for item in value]
    if not isinstance(value, dict):
        return value
    choices = value.get("oneOf")
    if isinstance(choices, list) and {"$ref": f"{_DEFINITIONS}AIMessage"} in choices:
        return _MESSAGE
    return {key: _shortened(item) for key, item in value.items()}


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.startswith(_DEFINITIONS):
        yield value.removeprefix(_DEFINITIONS)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)

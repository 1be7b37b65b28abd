"""Keeping credentials off the pages and out of exports."""

from typing import Any
from urllib.parse import urlsplit

from agentseek.core.encoding import jsonable
from agentseek.core.secrets import split_credentials

MASK = "[hidden]"


def redacted(value: Any) -> Any:
    """The value as plain JSON, with a mask for whatever has a credential's name."""
    return _masked(jsonable(value))


def restored(edited: Any, original: Any) -> Any:
    """An edit of `redacted(original)`, with the real values where it left the masks."""
    if isinstance(edited, dict) and isinstance(original, dict):
        return {key: restored(item, original.get(key, item)) for key, item in edited.items()}
    if isinstance(edited, list) and isinstance(original, list):
        return [*map(restored, edited, original), *edited[len(original) :]]
    return original if edited == MASK else edited


def redacted_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """For a run's or a cron's arguments. Any part of a webhook but its host may hold a key."""
    if webhook := settings.get("webhook"):
        host = urlsplit(webhook).netloc.rpartition("@")[2]
        settings = settings | {"webhook": f"{host}/{MASK}"}
    return redacted(settings)


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if isinstance(value, dict):
        hidden = split_credentials(value)[1]
        if "args" in value and isinstance(description := value.get("description"), str):
            # LangChain's request for approval repeats the tool's arguments as text.
            value = value | {"description": description.partition("\n\nTool: ")[0]}
        return {key: MASK if key in hidden else _masked(item) for key, item in value.items()}
    return value

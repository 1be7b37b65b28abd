"""Keeping credentials off the pages and out of exports."""

from typing import Any
from urllib.parse import urlsplit

from agentseek.core.db.fields import same_json
from agentseek.core.encoding import dumps, jsonable
from agentseek.core.errors import Invalid
from agentseek.core.secrets import split_credentials

MASK = "[hidden]"
_MISPLACED = (
    f"It is unclear which value {MASK} stands for. Leave it under its key, and leave a list's item "
    "that holds it unchanged, or else type the real value."
)


def redacted(value: Any) -> Any:
    """The value as plain JSON, with a mask for whatever has a credential's name."""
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

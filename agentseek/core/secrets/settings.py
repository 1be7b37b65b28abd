"""Keeping the credentials among a run's or a cron's settings apart from what is shown."""

import re
from collections.abc import Mapping
from typing import Any

from agentseek.core.secrets.names import is_credential, split_credentials

_URL_WITH_PASSWORD = re.compile(r"([\w+.-]{1,50}://[^\s/:@]*):[^\s/]+(@\S*)")


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What may be shown, and the whole value of each setting that is or holds a credential."""
    others, hidden = split_credentials(settings)
    shown = {name: _without_credentials(value) for name, value in others.items()}
    return shown, hidden | {name: x for name, x in others.items() if shown[name] is not x}


def with_credentials(shown: Mapping[str, Any], hidden: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `split_settings`, but for a setting that has been given another value since."""
    whole = {
        name: value
        for name, value in hidden.items()
        if name not in shown or shown[name] == _without_credentials(value)
    }
    return {**shown, **whole}


def _without_credentials(value: Any) -> Any:
    """The very object, if it has none. Only text counts: a schema may describe a `password`."""
    if isinstance(value, str):
        url = _URL_WITH_PASSWORD.fullmatch(value)
        return url[1] + url[2] if url else value
    if isinstance(value, list):
        items = list(map(_without_credentials, value))
        return value if all(a is b for a, b in zip(items, value, strict=True)) else items
    if isinstance(value, dict):
        kept = {
            name: _without_credentials(item)
            for name, item in value.items()
            if not (isinstance(item, str) and is_credential(str(name)))
        }
        is_same = len(kept) == len(value) and all(x is value[name] for name, x in kept.items())
        return value if is_same else kept
    return value

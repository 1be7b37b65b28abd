"""Telling credentials from settings, by name."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_CREDENTIAL = re.compile(
    r"(api|access|private|service|auth|license|signing)[-_]?key|token$|secret|passw(or)?d"
    r"|authorization|cookie|credential|bearer|(^|[-_])jwt($|[-_])",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    return _CREDENTIAL.search(name) is not None


def split_credentials(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that may be shown, and those that may not."""
    hidden = {
        name: value
        for name, value in settings.items()
        if not isinstance(value, int | float | None) and is_credential(name)
    }
    return {name: value for name, value in settings.items() if name not in hidden}, hidden

"""Masking the credentials that stay in stored settings, for whoever is shown those.

The credentials stay because a name cannot tell `maps_key` from `customer_key`, and an answer or
a retry that lacked a part of a setting would do something else than its run.
"""

import json
from collections.abc import Mapping
from typing import Any

from agentseek.core.errors import Invalid
from agentseek.core.secrets.named import address_spans
from agentseek.core.secrets.names import holds_credential
from agentseek.core.secrets.spans import MASK, masked


def masked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with a mask for each text that is under a credential's name, at any depth."""
    return {name: _masked(x, holds_credential(str(name), x)) for name, x in settings.items()}


def masked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A run's `kwargs`, or a cron's `payload`."""
    present = [name for name in ("config", "context") if isinstance(options.get(name), dict)]
    return {**options, **{name: masked_settings(options[name]) for name in present}}


def names_with_masks(settings: Mapping[str, Any]) -> list[str]:
    return [name for name, shown in masked_settings(settings).items() if shown != settings[name]]


def unmasked_settings(given: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """With the real value of each known setting that a client has sent back as it was shown.

    Raises Invalid for any other mask in a credential's place: the graph would take it for one.
    """
    settings = dict(given)
    for name, value in given.items():
        if MASK not in (text := json.dumps(value, default=str)):
            continue
        if name in known and masked_settings({name: known[name]}) == {name: value}:
            settings[name] = known[name]
        elif names_with_masks({name: json.loads(text.replace(MASK, "x"))}):
            raise Invalid(f"The setting {name!r} holds {MASK}. Send its real value.")
    return settings


def _masked(value: Any, is_named: bool) -> Any:
    if isinstance(value, str):
        return MASK if is_named and value else masked(value, address_spans(value))
    if isinstance(value, list):
        # A command's arguments, such as `["--token", "X"]`, or a header as a pair.
        pairs = zip([None, *value], value, strict=False)
        return [_masked(x, is_named or _names_the_next(before, value, x)) for before, x in pairs]
    if isinstance(value, dict):
        return {k: _masked(x, is_named or holds_credential(str(k), x)) for k, x in value.items()}
    return value


def _names_the_next(item: Any, items: list[Any], following: Any) -> bool:
    is_name = isinstance(item, str) and (item.startswith("--") or len(items) == 2)
    return is_name and holds_credential(item, following)

"""The hash of a constant that a node's code names."""

from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from weakref import WeakKeyDictionary

from agentseek.core.fingerprints import fingerprint

# A larger container holds data, and neither settings nor a set of tools.
MOST_ITEMS = 200

_SCALARS = (str, int, float, bytes, type(None), Decimal, Enum, date, timedelta)
_CONTAINERS = (tuple, frozenset, list, set, dict)
# Each as this process first saw it, before any run. A counter that runs raise is no deploy.
_of_modules: dict[int, tuple[dict[str, Any], dict[str, str]]] = {}
_of_classes: WeakKeyDictionary[type, dict[str, str]] = WeakKeyDictionary()


def hash_of_global(module: dict[str, Any], name: str) -> str:
    _, seen = _of_modules.setdefault(id(module), (module, {}))
    if name not in seen:
        seen[name] = constant_hash(name, module[name])
    return seen[name]


def hashes_of_attributes(kind: type) -> list[str]:
    if kind not in _of_classes:
        _of_classes[kind] = {name: constant_hash(name, x) for name, x in vars(kind).items()}
    return list(_of_classes[kind].values())


def constant_hash(name: str, value: Any) -> str:
    """Empty for anything but plain data. A list, a set or a dict needs a name in capitals."""
    may_be_a_cache = type(value) in (list, set, dict) and not name.isupper()
    if may_be_a_cache or name.startswith("__") or not _is_plain(value):
        return ""
    return fingerprint([name, value])


def _is_plain(value: Any, depth: int = 0) -> bool:
    # Not `isinstance`, which would make a lazy object, such as Django's settings, set itself up.
    kind = type(value)
    if kind not in _CONTAINERS:
        return issubclass(kind, _SCALARS)
    if len(value) > MOST_ITEMS or depth > 8:
        return False
    return all(_is_plain(x, depth + 1) for x in list(value.items() if kind is dict else value))

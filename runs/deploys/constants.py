"""The hashes of the constants that a node's code names."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from agentseek.core.fingerprints import fingerprint
from runs.deploys.sources import Globals, globals_of, is_framework, is_library, varies

# A larger container holds data, and neither settings nor a set of tools.
MOST_ITEMS = 200

_SCALARS = (str, int, float, bytes, type(None), Decimal, Enum, date, timedelta)
_CONTAINERS = (tuple, frozenset, list, set, dict)


class Global(NamedTuple):
    value: Any
    # Empty unless the value is a constant.
    hash: str


_of_modules: dict[int, tuple[Globals, dict[str, Global]]] = {}


def as_first_seen(module: Globals, name: str) -> Global:
    """A global as this process first saw it. A counter that runs raise is no deploy."""
    _, seen = _of_modules.setdefault(id(module), (module, {}))
    if name not in seen:
        seen[name] = Global(module[name], _hash(module, name, module[name]))
    return seen[name]


def hashes_of_own(value: Any) -> list[str]:
    """Hash a function's defaults and closure, a partial's arguments, or a class's attributes."""
    module, held = _held_by(value)
    if is_framework(module.get("__name__", "").partition(".")[0]):
        return []
    return [_hash(module, name, one) for name, one in held]


def hashes_of_attributes(instance: Any, named_in: str | None) -> dict[str, str]:
    """Hash each attribute of an instance of a project's class, such as the project's settings."""
    kind = type(instance)
    if issubclass(kind, type) or is_library(str(kind.__module__), named_in):
        return {}
    module, held = globals_of(kind.__module__), {}
    # Not `vars`, which a proxy may pass on to what it stands for.
    with suppress(AttributeError):
        held = object.__getattribute__(instance, "__dict__")
    if issubclass(kind, tuple):
        held = dict(zip(getattr(kind, "_fields", ()), instance, strict=False))
    return {name: _hash(module, name, one) for name, one in held.items()}


def _held_by(value: Any) -> tuple[Globals, list[tuple[str, Any]]]:
    if type(value) is FunctionType:
        return value.__globals__, list(_variables(value))
    if type(value) is partial and type(value.func) is FunctionType:
        by_place = zip(value.func.__code__.co_varnames, value.args, strict=False)
        return value.func.__globals__, [*by_place, *value.keywords.items()]
    if issubclass(type(value), type):
        return globals_of(str(value.__module__)), list(vars(value).items())
    return {}, []


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    parameters, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
    yield from zip(reversed(parameters), reversed(defaults), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents


def _hash(module: Globals, name: str, value: Any) -> str:
    """Only plain data has a hash. A list, a set or a dict also needs a name in capitals."""
    may_be_a_cache = type(value) in (list, set, dict) and not name.isupper()
    if may_be_a_cache or name.startswith("__") or (data := _plain(value)) is None:
        return ""
    return "" if varies(module, name) else fingerprint([name, data])


def _plain(value: Any, depth: int = 0) -> Any:
    """The value, with None for each part that is not plain data."""
    # Not `isinstance`, which would make a lazy object, such as Django's settings, set itself up.
    kind = type(value)
    if kind not in _CONTAINERS:
        return value if issubclass(kind, _SCALARS) else None
    if len(value) > MOST_ITEMS or depth > 8:
        return None
    items = [_plain(x, depth + 1) for x in list(value.items() if kind is dict else value)]
    return items if kind in (list, tuple) else sorted(map(fingerprint, items))

"""A hash of the code that a node runs: its own, and the functions and constants that it names.

The code is read as Python has loaded it, since a deploy may have replaced the files already.
Comments and line numbers are therefore no part of the hash, and the minor version of Python is.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable

from agentseek.core.compat.runnables import parts_of
from agentseek.core.fingerprints import fingerprint
from runs.deploys.constants import MOST_ITEMS, as_first_seen, hashes_of_attributes, hashes_of_own
from runs.deploys.sources import Globals, is_framework, is_library

_DATA = (str, int, float, bool, bytes, type(None))


class _Contents(NamedTuple):
    # Kept, so that no other object gets its id.
    owner: Any
    parts: list[Any]
    constants: list[str]
    # Attributes count only if the code names them.
    attributes: dict[str, str]


# By id, the objects that the graphs had when they were loaded. What runs put in them is no deploy.
_loaded: dict[int, _Contents] = {}


def note_as_loaded(nodes: Iterable[Any]) -> None:
    """Note the nodes' constants. Call this before the project serves anything."""
    _loaded.clear()
    for node in nodes:
        code_hash(node, is_loading=True)


def code_hash(node: Any, is_loading: bool = False) -> str:
    """A hash of the node's code, followed by a hash of its constants."""
    hashes: set[str] = set()
    constants: set[str] = set()
    all_names: set[str] = set()
    seen: dict[int, _Contents] = {}
    # Each value comes with the package whose code names it, if the value was found by name.
    waiting: list[tuple[Any, str | None]] = [(node, None)]
    while waiting:
        value, named_in = waiting.pop()
        if type(value) in _DATA or id(value) in seen or _is_dependency(value, named_in):
            continue
        seen[id(value)] = contents = _contents(value, named_in, is_loading)
        waiting += [(part, named_in) for part in contents.parts]
        if type(value) is FunctionType and not is_framework(package := _package(value)):
            digest, names = _read(value.__code__)
            hashes.add(digest)
            all_names |= names
            for module, name, depth in _named(value.__globals__, names, package):
                if is_library(module.get("__name__", ""), package):
                    waiting.append((module[name], package))
                    continue
                found = as_first_seen(module, name)
                constants.add(found.hash)
                # Format 2 did not look deeper, and its hashes are still stored.
                waiting += [(found.value, package)] if depth < 2 else []
    for contents in seen.values():
        constants.update(contents.constants)
        constants.update(x for name, x in contents.attributes.items() if name in all_names)
    return fingerprint(hashes)[:16] + fingerprint(constants - {""})[:16]


def has_changed(then: str, now: str) -> bool:
    """Format 2 stored the hash of the code alone."""
    return not now.startswith(then)


def _contents(value: Any, named_in: str | None, is_loading: bool) -> _Contents:
    if id(value) in _loaded:
        return _loaded[id(value)]
    if not is_loading:
        # A factory has made the value, so its data may belong to one run.
        return _Contents(value, list(_parts(value)), [], {})
    own, attributes = hashes_of_own(value), hashes_of_attributes(value, named_in)
    return _loaded.setdefault(id(value), _Contents(value, list(_parts(value)), own, attributes))


def _parts(value: Any) -> Iterator[Any]:
    # Not `isinstance`, which would make a lazy object, such as Django's settings, set itself up.
    kind = type(value)
    if kind is FunctionType:
        yield vars(value).get("__wrapped__")
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
    elif kind is MethodType:
        yield from (value.__func__, value.__self__)
    elif kind is partial:
        yield from (value.func, value.args, value.keywords)
    elif kind in (staticmethod, classmethod):
        yield value.__func__
    elif kind in (dict, list, tuple):
        if len(value) <= MOST_ITEMS:
            yield from list(value.values() if isinstance(value, dict) else value)
    elif issubclass(kind, type):
        if not is_framework(_package(value)):
            yield from (*vars(value).values(), *value.__bases__)
    else:
        yield kind
        yield from parts_of(value) if issubclass(kind, Runnable) else ()


def _named(
    scope: Globals, names: frozenset[str], package: str, around: tuple[Globals, ...] = ()
) -> Iterator[tuple[Globals, str, int]]:
    """For each `helper` or `module.helper`: the globals that hold it, its name, and the dots."""
    for name in sorted(names & scope.keys()):
        if type(scope[name]) is not ModuleType:
            yield scope, name, len(around)
            continue
        module: Globals = scope[name].__dict__
        is_own = not is_library(module.get("__name__", ""), package)
        if not around or (is_own and not any(module is outer for outer in around)):
            yield from _named(module, names, package, (*around, scope))


@lru_cache(maxsize=4096)
def _read(code: CodeType) -> tuple[str, frozenset[str]]:
    """The code's hash, and the names that the code and the functions inside it use."""
    inner = [_read(one) for one in code.co_consts if isinstance(one, CodeType)]
    digest = fingerprint([code.co_code, code.co_names, code.co_consts, [x for x, _ in inner]])
    return digest, frozenset(code.co_names).union(*(names for _, names in inner))


def _is_dependency(value: Any, named_in: str | None) -> bool:
    """An installed function counts if the node was made of it, or if its own package names it."""
    if not (issubclass(type(value), type) or (type(value) is FunctionType and named_in)):
        return False
    package = _package(value)
    return is_library(package, named_in) and not is_framework(package)


def _package(value: FunctionType | type) -> str:
    """The package of a function's code. A decorator's wrapper claims the wrapped one's module."""
    name = (
        value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
    )
    return str(name).partition(".")[0]

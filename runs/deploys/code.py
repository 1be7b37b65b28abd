"""A hash of the code that a node runs: its own, and the functions and constants that it names.

It reads the code as Python has loaded it, since a deploy may have replaced the files already.
Comments and line numbers are therefore no part of it, and the minor version of Python is.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import starmap
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.runnables import Runnable

from agentseek.core.compat.runnables import parts_of
from agentseek.core.fingerprints import fingerprint
from agentseek.core.imports import OUR_PACKAGES
from runs.deploys.constants import MOST_ITEMS, constant_hash, hash_of_global, hashes_of_attributes

# These only wrap the project's functions. Upgrading them changes no node.
_FRAMEWORKS = {"django", "langchain", "langchain_core", "langgraph", "langsmith", "pydantic"}
_DATA = (str, int, float, bool, bytes, type(None))


def code_hash(node: Any) -> str:
    """Of its code, and then of its constants."""
    hashes: set[str] = set()
    constants: set[str] = set()
    seen: dict[int, Any] = {}
    # Each with the package whose code names it, if it was found by name.
    waiting: list[tuple[Any, str | None]] = [(node, None)]
    while waiting:
        value, named_in = waiting.pop()
        if type(value) in _DATA or id(value) in seen or _is_dependency(value, named_in):
            continue
        seen[id(value)] = value
        waiting += [(part, named_in) for part in _parts(value)]
        if type(value) is FunctionType and not _is_framework(package := _package(value)):
            digest, names = _read(value.__code__)
            hashes.add(digest)
            constants.update(_hashes_of_defaults(value))
            for module, name in _named(value.__globals__, names):
                waiting.append((module[name], package))
                if not _is_library(module.get("__name__", ""), package):
                    constants.add(hash_of_global(module, name))
        elif issubclass(type(value), type) and not _is_framework(_package(value)):
            constants.update(hashes_of_attributes(value))
    return fingerprint(hashes)[:16] + fingerprint(constants - {""})[:16]


def has_changed(then: str, now: str) -> bool:
    """Format 2 stored the hash of the code alone."""
    return not now.startswith(then)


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
        if not _is_framework(_package(value)):
            yield from (*vars(value).values(), *value.__bases__)
    else:
        yield kind
        yield from parts_of(value) if issubclass(kind, Runnable) else ()


def _named(scope: dict[str, Any], names: frozenset[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """As `helper` or as `module.helper`. Each comes with the globals that hold it."""
    for name in names & scope.keys():
        if type(scope[name]) is ModuleType:
            module = vars(scope[name])
            yield from ((module, inner) for inner in names & module.keys())
        else:
            yield scope, name


def _hashes_of_defaults(function: FunctionType) -> Iterator[str]:
    by_place = {str(place): value for place, value in enumerate(function.__defaults__ or ())}
    return starmap(constant_hash, (by_place | (function.__kwdefaults__ or {})).items())


@lru_cache(maxsize=4096)
def _read(code: CodeType) -> tuple[str, frozenset[str]]:
    """Its hash, and the names that it and the functions inside it use."""
    inner = [_read(one) for one in code.co_consts if isinstance(one, CodeType)]
    digest = fingerprint([code.co_code, code.co_names, code.co_consts, [x for x, _ in inner]])
    return digest, frozenset(code.co_names).union(*(names for _, names in inner))


def _is_dependency(value: Any, named_in: str | None) -> bool:
    """An installed function counts if the node was made of it, or if its own package names it."""
    if not (issubclass(type(value), type) or (type(value) is FunctionType and named_in)):
        return False
    package = _package(value)
    return _is_library(package, named_in) and not _is_framework(package)


def _is_library(module: str, named_in: str | None) -> bool:
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return (is_installed and package != named_in) or _is_framework(package)


def _is_framework(package: str) -> bool:
    return package in _FRAMEWORKS or package in OUR_PACKAGES or package in sys.stdlib_module_names


def _package(value: FunctionType | type) -> str:
    """Of a function's code. A decorator's wrapper claims the module of what it wraps."""
    name = (
        value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
    )
    return str(name).partition(".")[0]

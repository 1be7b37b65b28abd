"""Which modules are the project's, and which of their names differ from process to process."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from agentseek.core.config.imports import OUR_PACKAGES

# These packages only wrap the project's functions. Upgrading them changes no node.
_FRAMEWORKS = {"django", "langchain", "langchain_core", "langgraph", "langsmith", "pydantic"}
# The modules and functions that tell the time, make something up, or describe the process.
_VARYING = {
    *("time", "now", "utcnow", "today", "localdate", "localtime"),
    *("random", "secrets", "uuid1", "uuid4", "uuid7", "urandom", "get_random_string", "tempfile"),
    *("getpid", "gethostname", "getfqdn", "platform"),
}

# A module's globals.
Globals = dict[str, Any]


def is_framework(package: str) -> bool:
    return package in _FRAMEWORKS or package in OUR_PACKAGES or package in sys.stdlib_module_names


def is_library(module: str, named_in: str | None) -> bool:
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return (is_installed and package != named_in) or is_framework(package)


def globals_of(module: str) -> Globals:
    return getattr(sys.modules.get(module), "__dict__", {})


def varies(module: Globals, name: str) -> bool:
    """Whether the name's value comes from one of `_VARYING`, as in `STARTED = time.time()`."""
    package = module.get("__name__", "").partition(".")[0]
    waiting, seen = [(module, name)], set()
    while waiting:
        module, name = waiting.pop()
        if is_library(where := module.get("__name__", ""), package):
            if {where, name} & _VARYING:
                return True
        elif (where, name) not in seen:
            seen.add((where, name))
            for definition in _definitions(module.get("__file__") or "").get(name, ()):
                waiting += _uses(module, definition, name)
    return False


def _uses(module: Globals, definition: ast.AST, name: str) -> Iterator[tuple[Globals, str]]:
    if isinstance(definition, ast.ImportFrom):
        relative = "." * definition.level + (definition.module or "")
        # The import may be one of two in a `try`, of which only the other works.
        with suppress(ImportError):
            source = globals_of(resolve_name(relative, module.get("__package__")))
            yield from ((source, x.name) for x in definition.names if (x.asname or x.name) == name)
    for node in ast.walk(definition):
        if isinstance(node, ast.Name):
            yield module, node.id
        elif isinstance(node, ast.Attribute):
            owner = _find(module, node.value)
            if type(owner) is ModuleType:
                yield vars(owner), node.attr
            elif type(owner) is type:
                yield globals_of(owner.__module__), node.attr


def _find(module: Globals, node: ast.AST) -> Any:
    """What `name` or `package.module.name` stands for, or None."""
    if isinstance(node, ast.Attribute) and type(owner := _find(module, node.value)) is ModuleType:
        return vars(owner).get(node.attr)
    return module.get(node.id) if isinstance(node, ast.Name) else None


@cache
def _definitions(file: str) -> dict[str, list[ast.AST]]:
    """By name, all that gives a variable, an attribute or an argument its value, in any scope."""
    found = defaultdict(list)
    # Code may have been made without a file, or shipped without its source.
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(Path(file).read_bytes())):
            for name, definition in _defined_by(node):
                found[name].append(definition)
    return found


def _defined_by(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(node, ast.ImportFrom):
        yield from ((alias.asname or alias.name, node) for alias in node.names)
    elif isinstance(node, ast.FunctionDef):
        yield node.name, node
    elif isinstance(node, ast.keyword) and node.arg:
        yield node.arg, node.value
    elif isinstance(node, ast.arguments):
        by_place = zip(reversed(node.args), reversed(node.defaults), strict=False)
        by_name = zip(node.kwonlyargs, node.kw_defaults, strict=True)
        yield from ((x.arg, default) for x, default in (*by_place, *by_name) if default)
    elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for part in (part for target in targets for part in ast.walk(target)):
            if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, ast.Store):
                yield part.id if isinstance(part, ast.Name) else part.attr, node.value

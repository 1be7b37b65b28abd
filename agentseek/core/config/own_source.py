"""Letting the project's source win over an installed copy of the same package.

The project's folders go last on `sys.path`, so that a file of its own cannot hide a library. After
`pip install .` that would also run the installed copy, and no edit would take effect.
"""

import json
import pkgutil
import sys
import tomllib
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import distribution, packages_distributions
from pathlib import Path
from types import ModuleType
from typing import Any


class SourceFinder(MetaPathFinder, Loader):
    """Finds the project's own packages, also by the names they had while a copy hid them."""

    def __init__(self) -> None:
        self.roots: dict[str, Path] = {}
        self.old_names: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if root := self.roots.get(name):
            return PathFinder.find_spec(name, [str(root)])
        for old, new in self.old_names.items():
            if f"{name}.".startswith(f"{old}."):
                return ModuleSpec(name, self, loader_state=new + name.removeprefix(old))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)


def source_finder() -> SourceFinder:
    found = next((finder for finder in sys.meta_path if isinstance(finder, SourceFinder)), None)
    if found is None:
        sys.meta_path.insert(0, found := SourceFinder())
    return found


def hidden_packages(root: Path, entries: Sequence[Path], reserved: Collection[str]) -> list[str]:
    """The packages in this folder that an installed copy of their own would hide.

    `entries` are the files that langgraph.json names.
    """
    found = []
    for module in pkgutil.iter_modules([str(root)]):
        name = module.name
        if name in reserved or name in sys.stdlib_module_names or name in sys.modules:
            continue
        spec = PathFinder.find_spec(name)
        origin = spec.origin if spec else None
        if not origin or Path(origin).resolve().parents[module.ispkg] == root:
            continue
        installed = Path(origin).parent
        inside = [entry for entry in entries if entry.is_relative_to(root / name)]
        has_entry = any((installed / x.relative_to(root / name)).is_file() for x in inside)
        if has_entry or _was_built_from(root.parent if root.name == "src" else root, name):
            found.append(name)
    return found


def _was_built_from(folder: Path, package: str) -> bool:
    own_name = None
    with suppress(OSError, ValueError):
        declared = tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig"))
        section = declared.get("project") or declared.get("tool", {}).get("poetry", {})
        own_name = section.get("name")
    for name in packages_distributions().get(package, ()):
        origin = json.loads(distribution(name).read_text("direct_url.json") or "{}")
        if origin.get("url") == folder.as_uri() or _normal(name) == _normal(own_name or ""):
            return True
    return False


def _normal(distribution_name: str) -> str:
    return distribution_name.lower().replace("_", "-").replace(".", "-")

"""Importing the objects that `langgraph.json` names."""

import ast
import re
import sys
import traceback
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from os.path import relpath
from pathlib import Path
from types import ModuleType
from typing import Any

from agentseek.core.config.file import Config
from agentseek.core.config.own_source import hidden_packages, source_finder
from agentseek.core.encoding import causes_of
from agentseek.core.secrets import cleared

OUR_PACKAGES = ("agentseek", "assistants", "checkpoints", "runs", "threads")
# Checkpoints record the module of each class that they hold, so this name must never change.
_FALLBACK_PACKAGE = "agentseek_project"
_INSTALLED_AT = Path(__file__).resolve().parents[3]


def import_object(config: Config, key: str, spec: str) -> Any:
    """The object at `./file.py:name` or `package.module:name`. `key` is for the message."""
    location, colon, name = spec.rpartition(":")
    if not (location and colon and name):
        raise config.error(key, f"{spec!r} is not ./file.py:name or package.module:name")
    if location.endswith((".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx")):
        raise config.error(key, f"{location} is JavaScript, and AgentSeek runs Python only")
    roots = _import_roots(config)
    _add_roots(config, roots)
    is_file = location.endswith(".py") or "/" in location or "\\" in location
    file = (config.folder / location.replace("\\", "/")).resolve()
    if is_file and not file.is_file():
        raise config.error(key, f"there is no file {file}")
    if not is_file and (clash := _own_module(location.partition(".")[0], roots)):
        raise config.error(key, _clash_message(clash))
    before = set(sys.modules)
    try:
        module = _import_file(file, config.folder, roots) if is_file else import_module(location)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if _is_project_file(frame.filename, roots)]
        _refuse_clashes(config, key, [frame.filename for frame in own], roots)
        causes = [line for x in causes_of(error) for line in traceback.format_exception_only(x)]
        report = cleared("".join(traceback.format_list(own) + causes))
        raise config.error(key, f"importing {location} failed:\n{report.rstrip()}") from error
    loaded = [getattr(sys.modules[new], "__file__", None) for new in set(sys.modules) - before]
    _refuse_clashes(config, key, [x for x in loaded if x and _is_project_file(x, roots)], roots)
    if not hasattr(module, name):
        raise config.error(key, f"{location} defines no {name!r}")
    return getattr(module, name)


def _import_roots(config: Config) -> list[Path]:
    """The project's folder and its local dependencies, with `src` where they have that layout."""
    folders = [(config.folder / entry).resolve() for entry in [".", *config.dependencies]]
    folders += [folder / "src" for folder in folders if not (folder / "src/__init__.py").exists()]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _add_roots(config: Config, roots: list[Path]) -> None:
    sys.path.extend(str(root) for root in roots if str(root) not in sys.path)
    places = [spec.path.rpartition(":")[0] for spec in config.graphs.values()]
    for root in roots:
        entries = [
            (config.folder / x).resolve()
            if x.endswith(".py")
            else root / f"{x.replace('.', '/')}.py"
            for x in places
        ]
        for name in hidden_packages(root, entries, OUR_PACKAGES):
            source_finder().roots.setdefault(name, root)
            # Checkpoints may hold the package's classes under the name of an import by path.
            source_finder().old_names[_name_by_path(root / name, config.folder)] = name


def _import_file(file: Path, folder: Path, roots: list[Path]) -> ModuleType:
    # The deepest root gives the name that the project's own imports use.
    for root in sorted(roots, key=lambda root: -len(root.parts)):
        if file.is_relative_to(root):
            parts = file.relative_to(root).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            if _is_importable_as(parts, root) and (len(parts) > 1 or not _is_relative(file)):
                return import_module(".".join(parts))
    return _import_by_path(file, folder)


def _is_importable_as(parts: tuple[str, ...], root: Path) -> bool:
    if not parts or not all(part.isidentifier() for part in parts):
        return False
    spec = None if parts[0] in OUR_PACKAGES else find_spec(parts[0])
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(place and Path(place).resolve().parent == root for place in places)


def _is_relative(file: Path) -> bool:
    """Whether the file imports relatively, which a top-level module cannot."""
    return any(isinstance(node, ast.ImportFrom) and node.level for node in _nodes(file))


def _name_by_path(file: Path, folder: Path) -> str:
    """The file's name below a package that stands for the project's folder. Makes the parents."""
    name, place = _FALLBACK_PACKAGE, folder
    for part in Path(relpath(file, folder)).parts:
        if name not in sys.modules:
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(place)]
            sys.modules[name] = module_from_spec(package)
        name += "." + re.sub(r"\W", "_", part.removesuffix(".py"))
        place = (place / part).resolve()
    return name


def _import_by_path(file: Path, folder: Path) -> ModuleType:
    name = _name_by_path(file, folder)
    if name not in sys.modules:
        spec = spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise ImportError(f"{file} is not a Python module")
        sys.modules[name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[name]


def _refuse_clashes(config: Config, key: str, files: list[str], roots: list[Path]) -> None:
    """`import threads` in the project would silently get our app instead of its own module."""
    own = {name: file for name in OUR_PACKAGES if (file := _own_module(name, roots))}
    for file in files if own else ():
        for node in _nodes(Path(file)):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module or ""]
            else:
                continue
            for name in names:
                if clash := own.get(name.partition(".")[0]):
                    raise config.error(key, f"{file} imports {name}. {_clash_message(clash)}")


def _own_module(name: str, roots: list[Path]) -> str | None:
    """The project's module that has the name of one of our packages. A data folder is none."""
    if name not in OUR_PACKAGES:
        return None
    roots = [root for root in roots if root != _INSTALLED_AT]
    spec = PathFinder.find_spec(name, list(map(str, roots)))
    if spec is None or spec.origin:
        return spec.origin if spec else None
    return next((str(root / name) for root in roots if any((root / name).glob("*.py"))), None)


def _clash_message(file: str) -> str:
    return f"{file} has the name of a package of AgentSeek. Rename it, or import it relatively."


def _is_project_file(file: str, roots: list[Path]) -> bool:
    path = Path(file)
    is_ours = any(path.is_relative_to(_INSTALLED_AT / name) for name in OUR_PACKAGES)
    is_inside = any(path.is_relative_to(root) for root in roots)
    return path.suffix == ".py" and is_inside and not is_ours and "site-packages" not in path.parts


def _nodes(file: Path) -> list[ast.AST]:
    return list(ast.walk(ast.parse(file.read_bytes(), file)))

"""Bundling the project's `ui` entries with `@langchain/langgraph-ui`, unless that was done."""

import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from agentseek.core.config.file import Config
from agentseek.core.config.project import data_folder, project
from agentseek.core.lifetime import per_runtime

logger = logging.getLogger("agentseek.ui")

_SOURCE = re.compile(r".*\.([cm]?[jt]sx?|css|json)|yarn\.lock|pnpm-lock\.yaml|bun\.lockb?")
_BUILD_SECONDS = 300
# All that the bundler needs. It runs the project's npm packages, which have no use for its keys.
_PASSED_ON = ("PATH", "HOME", "TMPDIR", "NODE_OPTIONS", "NODE_PATH", "ESBUILD_BINARY_PATH")


class Asset(NamedTuple):
    content: bytes
    etag: str


@per_runtime
def bundles() -> dict[str, dict[str, Asset]]:
    """Each entry's files, in memory: another server may replace the build on disk."""
    config = project()
    for name, path in config.ui.items():
        if name in ("", ".", "..") or "/" in name:
            raise config.error("ui", f"{name!r} cannot be a name, since it is part of a URL")
        if not (config.folder / path).is_file():
            raise config.error(f"ui.{name}", f"there is no file {path}")
    if not config.ui:
        return {}
    try:
        home = data_folder(config.folder)
        with FileLock(home / "ui.lock"):
            _bring_up_to_date(config, home / "ui")
            return {name: _read(home / "ui" / "public" / name) for name in config.ui}
    except OSError as error:
        raise config.error("ui", f"the bundles cannot be built or read: {error}") from None


def _bring_up_to_date(config: Config, output: Path) -> None:
    settings = {
        "LANGGRAPH_UI": json.dumps(config.ui),
        "LANGGRAPH_UI_CONFIG": json.dumps({"shared": config.ui_config.shared}),
    }
    digest = hashlib.sha256(json.dumps(settings).encode())
    for file in sorted(_sources(config.folder)):
        digest.update(os.fsencode(file.relative_to(config.folder)))
        with file.open("rb") as source:
            digest.update(hashlib.file_digest(source, "sha256").digest())
    stamp = output / "sources.sha256"
    if stamp.is_file() and stamp.read_text() == digest.hexdigest():
        return
    command = [_bundler(config), "build", "-o", str(output)]
    logger.info("Bundling the UI components of %s", ", ".join(config.ui))
    shutil.rmtree(output, ignore_errors=True)
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | settings
    try:
        done = subprocess.run(
            command,
            cwd=config.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_BUILD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise config.error("ui", f"bundling took more than {_BUILD_SECONDS} seconds") from None
    if done.returncode:
        raise config.error("ui", f"bundling failed:\n{done.stderr.strip()[:4000]}")
    # Last, so that a build that was cut short is done again.
    stamp.write_text(digest.hexdigest())


def _sources(folder: Path) -> Iterator[Path]:
    """Whatever an entry might import. The lock files stand for `node_modules`."""
    for place, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files and Path(place) != folder:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
        found = (Path(place, name) for name in files if _SOURCE.fullmatch(name))
        yield from filter(Path.is_file, found)


def _bundler(config: Config) -> str:
    if not shutil.which("node"):
        advice = "Install Node 20 or newer, or remove this key"
        raise config.error("ui", f"bundling needs Node, which is not on PATH. {advice}")
    near = [str(x / "node_modules" / ".bin") for x in (config.folder, *config.folder.parents)]
    found = shutil.which("langgraphjs-ui", path=os.pathsep.join([*near, *os.get_exec_path()]))
    if found is None:
        advice = f"Run `npm install --save-dev @langchain/langgraph-ui` in {config.folder}"
        raise config.error("ui", f"bundling needs @langchain/langgraph-ui. {advice}")
    return found


def _read(folder: Path) -> dict[str, Asset]:
    files = {file.name: file.read_bytes() for file in sorted(folder.iterdir())}
    return {name: Asset(x, f'"{hashlib.sha256(x).hexdigest()[:32]}"') for name, x in files.items()}

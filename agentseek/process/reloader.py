"""`dev`: keeping a server running, and starting it afresh when the project changes."""

import inspect
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import Change, DefaultFilter, watch

from agentseek.core.config.file import Config, load_config
from agentseek.core.config.project import data_folder, project
from agentseek.core.errors import ConfigError
from agentseek.process.cli import ORIGINAL_ENVIRONMENT

CHILD_MARK = "AGENTSEEK_DEV_CHILD"
_UI_SUFFIXES = (".js", ".jsx", ".ts", ".tsx", ".css")


class ProjectFilter(DefaultFilter):
    ignore_dirs = (*DefaultFilter.ignore_dirs, ".agentseek", "site-packages")

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    def __call__(self, change: Change, path: str) -> bool:
        suffixes = (".py", *(_UI_SUFFIXES if self.config.ui else ()))
        is_source = path.endswith(suffixes) and super().__call__(change, path)
        return is_source or Path(path) in _own_files(self.config)


class ImportedFiles:
    """The list of the files that the server has imported. The server writes it for `dev`."""

    def __init__(self, supervisor: int | None = None) -> None:
        self.file = data_folder(project().folder) / f"imported-{supervisor or os.getpid()}.json"

    def read(self) -> set[Path] | None:
        """None until the server has loaded the project."""
        try:
            return {Path(name).resolve() for name in json.loads(self.file.read_bytes())}
        except FileNotFoundError:
            return None

    def keep_written(self) -> None:
        """In the server. A graph may import more as it runs."""
        self._write()
        threading.Thread(target=self._follow, name="agentseek-imports", daemon=True).start()

    def _follow(self) -> None:
        while True:
            time.sleep(0.2)
            if len(sys.modules) != self._count:
                self._write()

    def _write(self) -> None:
        modules = list(sys.modules.values())
        self._count = len(modules)
        # Not `getattr`, which would make a lazy module load itself.
        files = [inspect.getattr_static(module, "__file__", None) for module in modules]
        own = [file for file in files if isinstance(file, str) and "site-packages" not in file]
        (draft := self.file.with_suffix(".tmp")).write_text(json.dumps(own))
        draft.replace(self.file)


def supervise() -> None:
    """A first start that fails ends `dev`. After an edit, a failure waits for the next edit."""
    is_stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: is_stopping.set())
    wanted = ProjectFilter(project())
    imported = ImportedFiles()
    server: subprocess.Popen[bytes] | None = _start(imported)
    has_restarted = False
    try:
        for changes in watch(
            *_folders(wanted.config),
            watch_filter=wanted,
            stop_event=is_stopping,
            rust_timeout=200,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            is_up = server is not None and server.poll() is None
            in_use = imported.read() if is_up else None
            if paths := sorted({x for _, x in changes if _matters(Path(x), in_use, wanted.config)}):
                print(f"{paths[0]} changed. Restarting.", flush=True)
                _stop(server)
                # Bytecode goes by the second and the size, so it can miss a quick edit.
                for path in paths:
                    Path(cache_from_source(path)).unlink(missing_ok=True)
                with suppress(ConfigError):
                    wanted.config = load_config(wanted.config.file)
                server, has_restarted = _start(imported), True
            elif server is not None and server.poll() is not None:
                if not has_restarted:
                    sys.exit(server.returncode)
                print("The server has stopped. Save a file to start it again.", flush=True)
                server = None
    finally:
        _stop(server)
        imported.file.unlink(missing_ok=True)


def _matters(file: Path, imported: set[Path] | None, config: Config) -> bool:
    """A file that a graph writes, such as a coding agent's script, must not restart its run."""
    if imported is None or file in _own_files(config):
        return True
    if file.suffix == ".py":
        # A package may look for new modules in its folder.
        return not imported.isdisjoint((file.resolve(), file.resolve().with_name("__init__.py")))
    with suppress(OSError):
        command = ["git", "check-ignore", "--quiet", "--", str(file)]
        return subprocess.run(command, cwd=config.folder, capture_output=True).returncode != 0
    return True


def _start(imported: ImportedFiles) -> "subprocess.Popen[bytes]":
    imported.file.unlink(missing_ok=True)
    # -P keeps the project's folder from going before our packages on the path.
    command = [sys.executable, "-P", "-m", "agentseek", *sys.argv[1:]]
    return subprocess.Popen(command, env=ORIGINAL_ENVIRONMENT | {CHILD_MARK: str(os.getpid())})


def _stop(server: "subprocess.Popen[bytes] | None") -> None:
    if server is not None:
        server.terminate()
        try:
            server.wait(15)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def _own_files(config: Config) -> list[Path]:
    env_files = [(config.folder / config.env).resolve()] if isinstance(config.env, str) else []
    return [config.file, *env_files]


def _folders(config: Config) -> list[Path]:
    """The project's folder, and whatever it uses outside it."""
    files = [spec.path.rpartition(":")[0] for spec in config.graphs.values()]
    places = [(config.folder / x).resolve() for x in [*config.dependencies, *files]]
    outside = [x for x in [*places, *_own_files(config)] if not x.is_relative_to(config.folder)]
    return [config.folder, *{x if x.is_dir() else x.parent for x in outside if x.exists()}]

"""`dev`: keeping a server running, and starting it afresh when the project changes."""

import signal
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from watchfiles import Change, DefaultFilter, watch

from agentseek.cli import ORIGINAL_ENVIRONMENT
from agentseek.core.config import Config, load_config
from agentseek.core.errors import ConfigError
from agentseek.core.project import project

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


def supervise() -> None:
    """A first start that fails ends it. After an edit, a failure waits for the next one."""
    is_stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: is_stopping.set())
    wanted = ProjectFilter(project())
    server: subprocess.Popen[bytes] | None = _start()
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
            if changes:
                paths = sorted({path for _, path in changes})
                print(f"{paths[0]} changed. Restarting.", flush=True)
                _stop(server)
                # Bytecode goes by the second and the size, so it can miss a quick edit.
                for path in paths:
                    Path(cache_from_source(path)).unlink(missing_ok=True)
                with suppress(ConfigError):
                    wanted.config = load_config(wanted.config.file)
                server, has_restarted = _start(), True
            elif server is not None and server.poll() is not None:
                if not has_restarted:
                    sys.exit(server.returncode)
                print("The server has stopped. Save a file to start it again.", flush=True)
                server = None
    finally:
        _stop(server)


def _start() -> "subprocess.Popen[bytes]":
    # -P keeps the project's folder from going before our packages on the path.
    command = [sys.executable, "-P", "-m", "agentseek", *sys.argv[1:]]
    return subprocess.Popen(command, env=ORIGINAL_ENVIRONMENT | {CHILD_MARK: "1"})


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

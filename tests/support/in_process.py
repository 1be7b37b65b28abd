"""The real server inside pytest's own process: Daphne, the ASGI app, the executor and SQLite.

It listens on a loopback port from an operating-system thread of its own, so the SDKs, httpx and
WebSockets reach it as they reach any server. A test may use the ORM beside it.

A process has one `Runtime`, so one project is open at a time.
"""

import asyncio
import logging.config
import os
import runpy
import shutil
import socket
import sys
import threading
from contextlib import AsyncExitStack, ExitStack, chdir, contextmanager
from functools import cache
from importlib import import_module, invalidate_caches
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from unittest.mock import patch

import django
from asgiref.local import Local
from django.db import connections
from django.test import override_settings
from django.urls import clear_url_caches
from twisted.internet import asyncioreactor

from agentseek.core import lifetime
from agentseek.core.config.project import use_project
from tests.support.server import Deployment, clean_environment

# These modules read the project as they are imported.
_READ_AT_IMPORT = ("agentseek.web.api", "agentseek.urls", "agentseek.site_urls")
# The module through which a langgraph.json names the objects that a test has made.
_GIVEN = "given_by_the_test"
# The projects that have been entered, of which the last is open.
_entered = []


class InProcess(Deployment):
    """A `Deployment` whose project is also that of this process, for the length of a `with`.

    `start()` serves it here. With REDIS_URL it starts a cluster's processes instead, and only the
    ORM is here. `graphs` and `auth` take objects, so that a test needs no project folder.

    Entering a second one stops the first, which starts again on its port when the second is left.
    So a fixture that makes one has the scope of a package at most.
    """

    def __init__(
        self, folder, project=None, config=None, files=None, graphs=None, auth=None, **env
    ):
        self._given, config = ModuleType(_GIVEN), dict(config or {})
        for number, (name, graph) in enumerate((graphs or {}).items()):
            setattr(self._given, f"graph_{number}", graph)
            config["graphs"] = config.get("graphs", {}) | {name: f"{_GIVEN}:graph_{number}"}
        if auth:
            self._given.auth = auth
            config["auth"] = config.get("auth", {}) | {"path": f"{_GIVEN}:auth"}
        super().__init__(folder, project, config or None, files, **env)
        self._log_file, self._opened = self.folder / "in-process.log", ExitStack()
        self._log_file.touch()
        self._is_served, self.port = False, 0

    def __enter__(self):
        if _entered:
            _entered[-1]._opened.close()
        _entered.append(self)
        try:
            self._open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        super().__exit__()
        was_open = _entered[-1] is self
        _entered.remove(self)
        self._opened.close()
        if was_open and _entered:
            _entered[-1]._open()

    def start(self, workers=1):
        if "REDIS_URL" in self.environment:
            return super().start(workers)
        self._serve()
        return self

    def migrate(self):
        """Make the tables, for a test that needs the ORM and no server. `start()` does it too."""
        from agentseek.core.db.migrate import migrate

        database = connections["default"]
        file = Path(database.settings_dict["NAME"])
        if database.vendor != "sqlite" or file.exists():
            migrate("default")
        elif (migrated := Path(_scratch().name, "migrated.sqlite3")).exists():
            shutil.copy(migrated, file)
        else:
            migrate("default")
            database.close()
            shutil.copy(file, migrated)
        return self

    def logs(self):
        return self._log_file.read_text(errors="replace") + super().logs()

    def _open(self):
        enter = self._opened.enter_context
        enter(chdir(self.folder))
        enter(patch.dict(os.environ, self.environment))
        enter(_project_modules(self.folder, self._given))
        enter(_project_settings(self._log_file))
        if self._is_served:
            self._serve()

    def _serve(self):
        from agentseek.gateways.ui.routes import prepare_ui
        from agentseek.process.runtime import Runtime

        self.migrate()
        self.runtime = Runtime(serves=True)
        self.runtime.open(migrates=False)
        prepare_ui()
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.setblocking(False)
        if not self._is_served:
            self._is_served, self.port = True, listener.getsockname()[1]
            self.url = f"http://127.0.0.1:{self.port}"
        self._serving = AsyncExitStack()
        self._opened.callback(self.stop_serving)
        self.call(_serve(self.runtime, listener, self._serving))

    def stop_serving(self):
        self.call(self._serving.aclose())

    def call(self, coroutine):
        """Run it on the server's event loop, and return its result."""
        return asyncio.run_coroutine_threadsafe(coroutine, _server_loop()).result()


def set_up_django():
    """With the server's own settings and no project yet, so that a test may import any model."""
    for name in os.environ.keys() - clean_environment().keys():
        del os.environ[name]
    variables = {
        "DJANGO_SETTINGS_MODULE": "agentseek.settings",
        "AGENTSEEK_CONFIG": _scratch().name,
    }
    with patch.dict(os.environ, variables):
        # Logging stays pytest's, except while a project is open.
        import_module("agentseek.settings").LOGGING_CONFIG = None
        django.setup()


@cache
def _scratch():
    return TemporaryDirectory(prefix="agentseek-test-")


@contextmanager
def _project_modules(folder, given):
    """Forget the project's modules afterwards, since the next has others of the same names."""
    before, sys.modules[_GIVEN] = set(sys.modules), given
    invalidate_caches()
    try:
        with patch.object(sys, "path", [*sys.path]):
            yield
    finally:
        for name in sys.modules.keys() - before:
            found = vars(sys.modules[name])
            places = [found.get("__file__"), *getattr(found.get("__path__"), "_path", ())]
            is_inside = any(place and Path(place).is_relative_to(folder) for place in places)
            if is_inside or name.startswith((_GIVEN, "agentseek_project")):
                del sys.modules[name]


@contextmanager
def _project_settings(log_file):
    """Django's settings as `agentseek-api` would read them here, and nothing of earlier ones."""
    _forget_project()
    names = runpy.run_path(import_module("agentseek.settings").__file__)
    read = {name: value for name, value in names.items() if name.isupper()}
    del read["INSTALLED_APPS"]
    databases = connections.configure_settings(read.pop("DATABASES"))
    with (
        override_settings(**read),
        _logging_to(log_file, read["LOGGING"]),
        # Each operating-system thread keeps its connection in this, and so now gets a new one.
        patch.object(connections, "_connections", Local(thread_critical=True)),
        patch.dict(connections.settings, databases),
    ):
        try:
            yield
        finally:
            _forget_project()
            connections.close_all()


def _forget_project():
    """What `Runtime.close` does, also for a project that was never served."""
    lifetime.close_all()
    for name in _READ_AT_IMPORT:
        sys.modules.pop(name, None)
    clear_url_caches()
    use_project(None)


@contextmanager
def _logging_to(file, config):
    """The server's log in its own form. pytest also shows it beside a test that fails."""
    root, make = logging.getLogger(), logging.config.DictConfigurator(config)
    handler, level = logging.FileHandler(file, errors="backslashreplace"), root.level
    handler.setFormatter(make.configure_formatter(dict(config["formatters"]["plain"])))
    handler.addFilter(make.configure_filter(dict(config["filters"]["context"])))
    for name, logger in config["loggers"].items():
        logging.getLogger(name).setLevel(logger["level"])
    root.setLevel(config["root"]["level"])
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
        handler.close()


@cache
def _server_loop():
    """Twisted's reactor cannot start twice, so every project is served from this one loop."""
    from runs.worker.event_loop import GraphLoop

    asyncioreactor.install(loop := GraphLoop())
    reactor = sys.modules["twisted.internet.reactor"]
    threading.Thread(target=reactor.run, args=[False], name="server", daemon=True).start()
    # As in `serve`. A test's own work would otherwise hold up each of the server's steps.
    sys.setswitchinterval(0.0005)
    return loop


async def _serve(runtime, listener, stack):
    """What `serve` does, except that closing the stack stops it, where a signal would."""
    from agentseek.core.compat.daphne import PacedServer, reactor
    from agentseek.web.application import Front

    stack.push_async_callback(_cancel_leftovers, reactor)
    server = PacedServer(Front(), listener, on_ready=None)
    # With this, Daphne gets ready and leaves the reactor alone.
    server.abort_start = True
    server.run()
    stack.push_async_callback(server.cut_connections)
    await stack.enter_async_context(runtime.running())
    stack.callback(runtime.hurry)
    server.listen()


async def _cancel_leftovers(reactor):
    """What would end with the process: the port, its connections, timers and tasks."""
    reactor.disconnectAll()
    for timer in reactor.getDelayedCalls():
        timer.cancel()
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=5)

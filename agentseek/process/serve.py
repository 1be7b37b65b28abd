"""The `serve` process: Daphne, and in embedded mode the executor, on one event loop."""

import asyncio
import ipaddress
import logging
import os
import secrets
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.handlers.asgi import ASGIHandler
from django.db import connections
from django.utils.module_loading import import_string
from starlette.types import ASGIApp
from twisted.internet import asyncioreactor

from agentseek.core.config.options import options
from agentseek.core.config.project import is_standalone, project
from agentseek.core.errors import ConfigError
from agentseek.core.http.addresses import api_prefix
from agentseek.core.open_files import raise_file_limit
from agentseek.gateways.ui.routes import prepare_ui
from agentseek.process.runtime import Runtime
from agentseek.process.startup import tune_interpreter
from agentseek.process.wrapper import RUNTIME_KEY, Wrapper
from agentseek.web.application import Front
from runs.worker.event_loop import GraphLoop

logger = logging.getLogger("agentseek")

_ANSWERING_SECONDS = 5


def serve(
    host: str | None, port: int | None, migrates: bool, on_loaded: Callable[[], None] | None = None
) -> None:
    raise_file_limit()
    loop = _reactors_loop()
    asyncio.set_event_loop(loop)
    from agentseek.core.compat.daphne import PacedServer

    project()
    default_host = "127.0.0.1" if options().dev else os.environ.get("HOST") or "0.0.0.0"
    listener = _bind(host or default_host, _port() if port is None else port)
    runtime = Runtime(serves=True)
    runtime.open(migrates)
    prepare_ui()
    if on_loaded:
        on_loaded()
    url = _url(listener) + api_prefix()
    os.environ.setdefault("LANGGRAPH_API_URL", url)
    # A Django project's users are its own business.
    banner = _banner(url) + (greet_first_user() if options().dev and is_standalone() else "")
    lives: list[asyncio.Task[None]] = []
    server = PacedServer(
        _application(runtime),
        listener,
        lambda: lives.append(loop.create_task(_live(runtime, server, banner))),
    )
    if not project().auth.path and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        if options().open_access:
            logger.warning("With OPEN_ACCESS, anyone who can reach this port may use the API.")
        else:
            logger.info("Other machines need an API key. Make one with the command `createkey`.")
    tune_interpreter()
    server.run()
    runtime.close()
    lives[0].result()


def _reactors_loop() -> asyncio.AbstractEventLoop:
    """Importing Daphne installs a reactor on a loop of its own. A host's apps may have done so."""
    if reactor := sys.modules.get("twisted.internet.reactor"):
        return reactor._asyncioEventloop
    loop = GraphLoop()
    asyncioreactor.install(loop)
    return loop


def _application(runtime: Runtime) -> Any:
    if is_standalone():
        return Front()
    path = getattr(settings, "ASGI_APPLICATION", None)
    site: Any = import_string(path) if path else Wrapper(cast(ASGIApp, ASGIHandler()))
    # The host's wrapper then uses this runtime, and does not start one of its own.
    return lambda scope, receive, send: site({**scope, RUNTIME_KEY: runtime}, receive, send)


async def _live(runtime: Runtime, server: Any, banner: str) -> None:
    loop, is_stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, is_stopping.set)
    try:
        async with runtime.running():
            server.listen()
            print(banner, flush=True)
            await is_stopping.wait()
            logger.info("Stopping. Runs are handed over at their next step; signal again to hurry.")
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, runtime.hurry)
            server.stop_listening()
        deadline = loop.time() + _ANSWERING_SECONDS
        # At least one pause, in which the streams send what the last commit brought.
        await asyncio.sleep(0.05)
        while server.unanswered() and loop.time() < deadline:
            await asyncio.sleep(0.05)
        await server.cut_connections()
    finally:
        server.stop()


def _port() -> int:
    text = os.environ.get("PORT", "").strip() or "2024"
    if not text.isdecimal():
        raise ConfigError(f"PORT must be a number, not {text!r}")
    return int(text)


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.socket(family)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Connections inherit the option. Else a stream's second write waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on {host}:{port}: {error}") from None
    listener.setblocking(False)
    return listener


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    host = "127.0.0.1" if address == "0.0.0.0" else "::1" if address == "::" else address
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _banner(url: str) -> str:
    where = "in this process" if options().embedded else "on `runworker` processes"
    playground = f"  Playground  {url}/admin/agentseek/playground/\n" if is_standalone() else ""
    admin = f"  Admin       {url}/admin/\n" if is_standalone() else ""
    return (
        f"AgentSeek is serving {', '.join(project().graphs)}. Runs execute {where}.\n"
        f"{playground}  API         {url}\n"
        f"  Docs        {url}/docs\n{admin}"
        f"  Studio      https://smith.langchain.com/studio/?baseUrl={url}\n"
    )


def greet_first_user() -> str:
    """Make the first admin user. The password is shown this once, and kept only as a hash."""
    users, password = get_user_model().objects, secrets.token_urlsafe(12)
    try:
        if not users.exists():
            users.create_superuser("admin", password=password)
            return f"\nSign in to the admin as admin, with the password {password}\n"
        return f"\nTo set a new admin password: {_command('changepassword', 'admin')}\n"
    finally:
        connections.close_all()


def _command(*arguments: str) -> str:
    """The command as it must be typed here. A virtual environment may be in use but not active."""
    found = shutil.which("agentseek-api")
    is_ours = found and Path(found).parent == Path(sys.executable).parent
    program = ["agentseek-api"] if is_ours else [sys.executable, "-m", "agentseek"]
    config = os.environ.get("AGENTSEEK_CONFIG")
    return shlex.join([*program, *arguments, *(["--config", config] if config else [])])

"""Starting the server from Python, alone or inside a host. This needs no Django set up."""

import os
from typing import Any

import django

from agentseek.core.config.file import Config
from agentseek.core.config.project import use_project
from agentseek.host import wrapped


def run_server(
    config: Config, *, host: str | None = None, port: int | None = None, migrate: bool = True
) -> None:
    """Serve the project until SIGTERM or SIGINT, as `agentseek-api serve` does.

    Call it once, from the main operating-system thread, before Django has been set up.
    """
    use_project(config)
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentseek.settings"
    django.setup()
    from agentseek.process.serve import serve

    serve(host, port, migrate)


def wrap_asgi(application: Any) -> Any:
    """Answer the routes of `include("agentseek.urls")`, and pass every other request on."""
    from agentseek.process.wrapper import Wrapper

    wrapped.append(application)
    return Wrapper(application)

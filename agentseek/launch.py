"""Starting the server from Python."""

import os

import django

from agentseek.core.config import Config
from agentseek.core.project import use_project


def run_server(
    config: Config, *, host: str | None = None, port: int | None = None, migrate: bool = True
) -> None:
    """Serve the project until SIGTERM or SIGINT, as `agentseek-api serve` does.

    Call it once, from the main operating-system thread, before Django has been set up.
    """
    use_project(config)
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentseek.settings"
    django.setup()
    from agentseek.serving import serve

    serve(host, port, migrate)

"""What the commands that start a process share."""

import atexit
import os
import sys
import threading
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from agentseek.core.errors import ConfigError


class ProcessCommand(BaseCommand):
    # Starting checks the project itself, with better messages, and after it has migrated.
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        # `agentseek.process.cli` has taken it already. It is declared for the help.
        parser.add_argument(
            "--config", help="the project's langgraph.json (default: ./langgraph.json)"
        )
        parser.add_argument(
            "--no-migrate",
            dest="migrates",
            action="store_false",
            help="apply no migrations at start",
        )

    def execute(self, *args: Any, **options: Any) -> None:
        if options.get("config"):
            raise CommandError("Inside a Django project, set AGENTSEEK['CONFIG'], not --config.")
        try:
            super().execute(*args, **options)
        except ConfigError as error:
            raise CommandError(error) from None
        if _is_still_busy():
            atexit._run_exitfuncs()
            os._exit(0)


def _is_still_busy() -> bool:
    """Python would wait for the project's synchronous code, or for a writer whose database is down.

    Neither can be stopped, and their runs and requests have been given up.
    """
    frames = sys._current_frames()
    pools = ("agentseek-node", "agentseek-writer", "agentseek-auth", "agentseek-factory")
    ours = [x.ident or 0 for x in threading.enumerate() if x.name.startswith(pools)]
    return any(key in frames and frames[key].f_code.co_name != "_worker" for key in ours)

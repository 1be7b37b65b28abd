"""What the commands that start a process share."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from agentseek.core.errors import ConfigError


class ProcessCommand(BaseCommand):
    # Starting checks the project itself, with better messages, and after it has migrated.
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        # `agentseek.cli` has taken it already. It is declared for the help.
        parser.add_argument(
            "--config", help="the project's langgraph.json (default: ./langgraph.json)"
        )
        parser.add_argument(
            "--no-migrate",
            dest="migrates",
            action="store_false",
            help="apply no migrations at start",
        )

    def execute(self, *args: Any, **options: Any) -> Any:
        if options.get("config"):
            raise CommandError("Inside a Django project, set AGENTSEEK['CONFIG'], not --config.")
        try:
            return super().execute(*args, **options)
        except ConfigError as error:
            raise CommandError(error) from None

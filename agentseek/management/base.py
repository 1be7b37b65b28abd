"""What the commands share."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.template.defaultfilters import pluralize

from agentseek.core.config.options import options as agentseek_options
from agentseek.core.db.migrate import pending_migrations
from agentseek.core.db.thread_pools import is_at_work
from agentseek.core.encryption.records import check_keys
from agentseek.core.errors import ConfigError, RequestError


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{pluralize(count)}"


@contextmanager
def command_errors(*also: type[Exception]) -> Iterator[None]:
    """Print a fault of the configuration or the database as one line, with no traceback."""
    expected: tuple[type[Exception], ...] = (ConfigError, *also)
    try:
        yield
    except expected as error:
        raise CommandError(error) from None
    except DatabaseError as error:
        raise CommandError(f"The database cannot be used: {error}") from None


def require_migrated() -> None:
    if pending_migrations(agentseek_options().database):
        raise CommandError("The database needs migrations. Run the `migrate` command first.")


class DataCommand(BaseCommand):
    """A command that works on stored data, also while servers run, and applies no migrations."""

    requires_system_checks: list[str] = []

    def work(self, options: dict[str, Any]) -> None:
        raise NotImplementedError

    def handle(self, *args: Any, **options: Any) -> None:
        with command_errors(RequestError):
            require_migrated()
            check_keys()
            self.work(options)


class ProcessCommand(BaseCommand):
    # Starting checks the project itself, with better messages, and after it has migrated.
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        # `agentseek.process.cli` has taken --config already. It is declared for the help.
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
        # Python would wait for the project's synchronous code, or for a writer whose database is
        # down. Neither can be stopped, and their runs and requests have been given up. A large
        # deletion may take minutes, and can be cut short.
        if is_at_work("node", "writer", "auth", "factory", "db-deletions"):
            atexit._run_exitfuncs()
            os._exit(0)

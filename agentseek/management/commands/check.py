import asyncio
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.core.management.commands import check
from django.db import Error as DatabaseError

from agentseek.core.errors import ConfigError


class Command(check.Command):
    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--threads",
            action="store_true",
            help="Also list the paused threads that the graphs could not resume, and fail if any.",
        )

    def handle(self, *app_labels: Any, **options: Any) -> None:
        super().handle(*app_labels, **options)
        if options["threads"]:
            from agentseek.startup import load_project

            try:
                load_project()
                asyncio.run(self._check_threads())
            except (ConfigError, DatabaseError) as error:
                raise CommandError(f"The threads cannot be checked: {error}") from None

    async def _check_threads(self) -> None:
        from agentseek.stranded import obstacle, paused_threads

        paused = stranded = 0
        async for thread in paused_threads():
            paused += 1
            if reason := await obstacle(thread):
                stranded += 1
                self.stdout.write(f"{thread.pk}: {reason}")
        if stranded:
            raise CommandError(f"{stranded} of {paused} paused threads could not be resumed.")
        self.stdout.write(f"All {paused} paused threads can be resumed.")

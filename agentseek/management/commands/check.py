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
            help="Also list paused threads whose graph has changed, and fail if any is at risk.",
        )

    def handle(self, *app_labels: Any, **options: Any) -> None:
        super().handle(*app_labels, **options)
        if options["threads"]:
            from agentseek.process.runtime import Runtime
            from agentseek.process.startup import load_project

            try:
                Runtime(serves=False)
                load_project()
                asyncio.run(self._check_threads())
            except (ConfigError, DatabaseError) as error:
                raise CommandError(f"The threads cannot be checked: {error}") from None

    async def _check_threads(self) -> None:
        from runs.deploys.paused_threads import findings, paused_threads

        paused = blocked = 0
        async for thread in paused_threads():
            paused += 1
            if found := await findings(thread):
                blocked += any(one.is_serious for one in found)
                self.stdout.write(f"{thread.pk}: {'; '.join(one.text for one in found)}")
        if blocked:
            raise CommandError(
                f"{blocked} of {paused} paused threads could not be resumed as they are."
            )
        self.stdout.write(f"All {paused} paused threads can be resumed.")

from typing import Any

from django.core.management.base import CommandError, CommandParser

from agentseek.management.base import ProcessCommand


class Command(ProcessCommand):
    help = "Run graphs in Celery workers, under a supervisor. It needs REDIS_URL."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--processes",
            type=int,
            help="how many execute runs (default: $WORKER_PROCESSES, or 1); 0 for no supervisor",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        from agentseek.process.worker import work

        if (options["processes"] or 0) < 0:
            raise CommandError("--processes cannot be negative.")
        work(options["migrates"], options["processes"])

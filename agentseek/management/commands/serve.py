from typing import Any

from django.core.management.base import CommandParser

from agentseek.management.base import ProcessCommand


class Command(ProcessCommand):
    help = "Serve the API and the admin. Without REDIS_URL, also run the graphs."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("-p", "--port", type=int, help="default: $PORT, or 2024")
        parser.add_argument("--host", help="default: $HOST or 0.0.0.0; 127.0.0.1 for dev")

    def handle(self, *args: Any, **options: Any) -> None:
        from agentseek.process.serve import serve

        serve(options["host"], options["port"], options["migrates"])

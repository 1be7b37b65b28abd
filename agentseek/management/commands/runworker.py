from typing import Any

from agentseek.management.base import ProcessCommand


class Command(ProcessCommand):
    help = "Run graphs as a Celery worker. It needs REDIS_URL."

    def handle(self, *args: Any, **options: Any) -> None:
        from agentseek.working import work

        work(options["migrates"])

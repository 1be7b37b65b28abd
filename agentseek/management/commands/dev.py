import os
from typing import Any

from django.core.management.base import CommandError

from agentseek.core.project import is_standalone
from agentseek.management.commands import serve
from agentseek.reloading import CHILD_MARK, supervise


class Command(serve.Command):
    help = "Serve on 127.0.0.1, and restart when a graph, langgraph.json or the env file changes."

    def handle(self, *args: Any, **options: Any) -> None:
        if not is_standalone():
            raise CommandError("Inside a Django project, use its `runserver`, or `serve`.")
        if os.environ.pop(CHILD_MARK, None):
            super().handle(*args, **options)
        else:
            supervise()

import os
from typing import Any

from agentseek.management.commands import serve
from agentseek.reloading import CHILD_MARK, supervise


class Command(serve.Command):
    help = "Serve on 127.0.0.1, and restart when a graph, langgraph.json or the env file changes."

    def handle(self, *args: Any, **options: Any) -> None:
        if os.environ.pop(CHILD_MARK, None):
            super().handle(*args, **options)
        else:
            supervise()

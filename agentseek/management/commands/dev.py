import logging
import os
from typing import Any

from django.core.management.base import CommandError

from agentseek.core.auth.authentication import trusts_studio
from agentseek.core.config.options import options as agentseek_options
from agentseek.core.config.project import is_standalone, project
from agentseek.management.commands import serve
from agentseek.process.reloader import CHILD_MARK, ImportedFiles, supervise

logger = logging.getLogger("agentseek")


class Command(serve.Command):
    help = "Serve on 127.0.0.1, and restart when a graph, langgraph.json or the env file changes."

    def handle(self, *args: Any, **options: Any) -> None:
        if not is_standalone():
            raise CommandError("Inside a Django project, use its `runserver`, or `serve`.")
        if supervisor := os.environ.pop(CHILD_MARK, None):
            is_loopback = options["host"] in (None, "localhost", "127.0.0.1", "::1")
            if project().auth.path and trusts_studio() and not is_loopback:
                is_open = agentseek_options().open_access
                who = "With OPEN_ACCESS, anyone" if is_open else "Only a caller on this machine"
                logger.warning("%s may skip authentication with Studio's header.", who)
            from agentseek.process.serve import serve as run

            loaded = ImportedFiles(int(supervisor)).keep_written
            run(options["host"], options["port"], options["migrates"], on_loaded=loaded)
        else:
            supervise()

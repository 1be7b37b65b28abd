from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from agentseek.core.config.options import options as agentseek_options
from agentseek.core.config.project import is_standalone, project
from agentseek.core.db.migrate import migrate
from agentseek.core.errors import Invalid
from agentseek.management.base import command_errors, require_migrated
from runs.api_keys.models import ApiKey


class Command(BaseCommand):
    help = "Print a new API key, with which another machine can call a server that has no auth."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", help="the tenant that the key's runs count for")

    def handle(self, *args: Any, **options: Any) -> None:
        with command_errors(Invalid):
            if project().auth.path:
                raise CommandError(
                    "This project has `auth`, so its `authenticate` decides who gets in, "
                    "and API keys are not consulted. No key was made."
                )
            # As `serve` does, so that a key can be made before the first start.
            if is_standalone():
                migrate(agentseek_options().database)
            else:
                require_migrated()
            key = ApiKey.objects.issue(options["name"])
        # Only the key goes to standard output, so that a script can capture it.
        self.stdout.write(key)
        note = "This key reaches all data, and is not shown again. You can revoke it in the admin."
        self.stderr.write(note, style_func=str)

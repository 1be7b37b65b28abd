from typing import Any

from django.contrib.auth import get_user_model
from django.core.management.base import BaseCommand, CommandError, CommandParser

from agentseek.console.sign_in.browsers import link_for
from agentseek.core.config.project import is_standalone


class Command(BaseCommand):
    help = "Print a link to the admin's sign-in that others' wrong passwords do not hold up."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("username")

    def handle(self, *args: Any, username: str, **options: Any) -> None:
        if not is_standalone():
            raise CommandError(
                "A Django project's sign-in is its own. AgentSeek does not limit it."
            )
        user = get_user_model().objects.filter(username=username, is_active=True, is_staff=True)
        if not (found := user.first()):
            raise CommandError(f"No active staff user is named {username!r}.")
        self.stdout.write("Open this path on your server within an hour, and enter the password:")
        self.stdout.write(link_for(found))

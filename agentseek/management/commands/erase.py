from typing import Any

from django.core.management.base import CommandParser

from agentseek.core.config.options import options as agentseek_options
from agentseek.core.db import dialects
from agentseek.management.belongings import BelongingsCommand
from agentseek.privacy import erasure


class Command(BelongingsCommand):
    help = "Delete a user's or a tenant's threads, assistants, crons and store items."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--dry-run", action="store_true", help="only say what would go")

    def work(self, options: dict[str, Any]) -> None:
        found = self.find(options)
        erasure.check(found)
        if not options["dry_run"]:
            erasure.erase(found)
            dialects.erase_old_pages(agentseek_options().database)
        self.stdout.write(self.summary("Would erase" if options["dry_run"] else "Erased", found))

import shutil
import sys
from os import O_CREAT, O_TRUNC, O_WRONLY
from os import open as open_descriptor
from tempfile import TemporaryFile
from typing import Any

from django.core.management.base import CommandError, CommandParser

from agentseek.management.belongings import BelongingsCommand
from agentseek.privacy.export import export


class Command(BelongingsCommand):
    help = "Write a user's or a tenant's threads, assistants, crons and store items as JSON."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")

    def work(self, options: dict[str, Any]) -> None:
        found, path = self.find(options), options["output"]
        # Nothing is given out before all of it is there, so that no part can pass for the whole.
        with TemporaryFile() as whole:
            export(found, whole)
            whole.seek(0)
            if path is None:
                shutil.copyfileobj(whole, sys.stdout.buffer)
                self.stderr.write(self.summary("Exported", found), style_func=str)
                return
            try:
                with open(open_descriptor(path, O_WRONLY | O_CREAT | O_TRUNC, 0o600), "wb") as file:
                    shutil.copyfileobj(whole, file)
            except OSError as error:
                raise CommandError(f"{path} cannot be written: {error.strerror}") from None
        self.stdout.write(self.summary("Exported", found))

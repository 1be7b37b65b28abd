import shutil
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from django.core.management.base import CommandError, CommandParser

from agentseek.management.belongings import BelongingsCommand
from agentseek.privacy.export import export


class Command(BelongingsCommand):
    help = "Write a user's or a tenant's threads, assistants, crons and store items as JSON."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "-o", "--output", type=Path, metavar="FILE", help="default: standard output"
        )

    def work(self, options: dict[str, Any]) -> None:
        found, path = self.find(options), options["output"]
        # Nothing is given out before all of it is there, so that no part can pass for the whole.
        with TemporaryFile() as whole:
            export(found, whole)
            whole.write(b"\n")
            whole.seek(0)
            if path is None:
                self.stdout.ending = ""
                shutil.copyfileobj(TextIOWrapper(whole, "utf-8"), self.stdout)
                self.stderr.write(self.summary("Exported", found), style_func=str)
                return
            try:
                path.touch(mode=0o600)
                with path.open("wb") as file:
                    shutil.copyfileobj(whole, file)
            except OSError as error:
                raise CommandError(f"{path} cannot be written: {error.strerror}") from None
        self.stdout.write(self.summary("Exported", found))

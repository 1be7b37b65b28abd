import re
from argparse import ArgumentTypeError
from datetime import datetime, timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError
from django.template.defaultfilters import filesizeformat, pluralize
from django.utils import timezone

from agentseek.core.db.migrate import pending_migrations
from agentseek.core.encryption.records import check_keys
from agentseek.core.options import options as agentseek_options
from runs import retention

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _time_ago(age: str) -> datetime:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", age)):
        raise ArgumentTypeError(f"expected a number and s, m, h, d or w, such as 30d, not {age!r}")
    try:
        return timezone.now() - timedelta(**{_UNITS[match[2]]: float(match[1])})
    except OverflowError:
        raise ArgumentTypeError(f"{age} is too long ago") from None


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{pluralize(count)}"


class Command(BaseCommand):
    help = "Delete threads that have not changed for a while, or only their older checkpoints."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--older-than",
            required=True,
            type=_time_ago,
            metavar="AGE",
            help="time since a thread's last change, such as 90m, 12h, 30d or 8w",
        )
        parser.add_argument(
            "--keep-latest", action="store_true", help="keep each thread and its current state"
        )
        parser.add_argument("--dry-run", action="store_true", help="only say what would be freed")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            if pending_migrations(agentseek_options().database):
                raise CommandError(
                    "The database needs migrations. Run the `migrate` command first."
                )
            check_keys()
            freed = retention.prune(
                options["older_than"], options["keep_latest"], options["dry_run"]
            )
        except DatabaseError as error:
            raise CommandError(f"The database cannot be used: {error}") from None
        threads, checkpoints = (
            _some(freed.threads, "thread"),
            _some(freed.checkpoints, "checkpoint"),
        )
        if options["keep_latest"]:
            what = f"{checkpoints} of {threads}"
        else:
            what = f"{threads} with {_some(freed.runs, 'run')} and {checkpoints}"
        size = filesizeformat(freed.checkpoint_bytes)
        verb = "Would delete" if options["dry_run"] else "Deleted"
        self.stdout.write(f"{verb} {what}, freeing {size} of checkpoint data.")

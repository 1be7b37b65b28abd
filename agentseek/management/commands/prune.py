import re
from argparse import ArgumentTypeError
from datetime import timedelta
from typing import Any

from django.core.management.base import CommandParser
from django.template.defaultfilters import filesizeformat

from agentseek.core import clock
from agentseek.management.base import DataCommand, some
from runs import retention

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST = timedelta(days=1000 * 366)


def _age(age: str) -> timedelta:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", age)):
        raise ArgumentTypeError(f"expected a number and s, m, h, d or w, such as 30d, not {age!r}")
    if (count := float(match[1])) > _LONGEST / (unit := timedelta(**{_UNITS[match[2]]: 1})):
        raise ArgumentTypeError(f"{age} is too long ago")
    return count * unit


class Command(DataCommand):
    help = "Delete threads that have not changed for a while, or only their older checkpoints."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--older-than",
            required=True,
            type=_age,
            metavar="AGE",
            help="time since a thread's last change, such as 90m, 12h, 30d or 8w",
        )
        parser.add_argument(
            "--keep-latest", action="store_true", help="keep each thread and its current state"
        )
        parser.add_argument("--dry-run", action="store_true", help="only say what would be freed")

    def work(self, options: dict[str, Any]) -> None:
        clock.synchronize()
        before = clock.now() - options["older_than"]
        freed = retention.prune(before, options["keep_latest"], options["dry_run"])
        threads = some(freed.threads, "thread")
        checkpoints = some(freed.checkpoints, "checkpoint")
        if options["keep_latest"]:
            what = f"{checkpoints} of {threads}"
        else:
            what = f"{threads} with {some(freed.runs, 'run')} and {checkpoints}"
        size = filesizeformat(freed.checkpoint_bytes)
        verb = "Would delete" if options["dry_run"] else "Deleted"
        self.stdout.write(f"{verb} {what}, freeing {size} of checkpoint data.")

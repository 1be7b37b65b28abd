"""What `erase` and `export` share."""

from collections import Counter
from typing import Any

from django.core.management.base import CommandParser

from agentseek.management.base import DataCommand, some
from agentseek.privacy.belongings import Belongings


class BelongingsCommand(DataCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        whose = parser.add_mutually_exclusive_group(required=True)
        whose.add_argument("--user", metavar="IDENTITY", help="a user's identity")
        whose.add_argument(
            "--tenant", metavar="NAME", help="a fairness group, or an API key's name"
        )

    def find(self, options: dict[str, Any]) -> Belongings:
        if options["user"] is not None:
            return Belongings.of_user(options["user"])
        return Belongings.of_tenant(options["tenant"])

    def summary(self, verb: str, found: Belongings) -> str:
        *others, last = (some(n, kind[:-1].replace("_", " ")) for kind, n in found.counts.items())
        text = f"{verb} {', '.join(others)} and {last}."
        if found.shared_items:
            shared = some(len(found.shared_items), "store item")
            places = Counter(found.shared_items.values()).most_common(5)
            examples = ", ".join(repr(namespace) for namespace, _ in places)
            text += (
                f"\nLeft out: {shared} that others may rely on. They put those, or the namespace "
                f"names them, as in {examples}."
            )
        return text

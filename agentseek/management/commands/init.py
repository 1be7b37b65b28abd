from importlib.resources import files
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

# Each file to write, and the one in `agentseek/scaffold` that it is a copy of.
_FILES = {
    "langgraph.json": "langgraph.json",
    "graphs/agent.py": "graphs/agent.py",
    "graphs/chat.py": "graphs/chat.py",
    "graphs/approval.py": "graphs/approval.py",
    ".env": "env",
    ".env.example": "env",
    ".gitignore": "gitignore",
    "docker-compose.yml": "docker-compose.yml",
}
_NEXT = """
Next:
  agentseek-api dev       serve the graphs, with no other services
  agentseek-api verify    in another terminal, see resuming, tokens and approvals work"""


class Command(BaseCommand):
    help = "Write a langgraph.json and example graphs here. Files that exist are kept."
    requires_system_checks: list[str] = []

    def handle(self, *args: Any, **options: Any) -> None:
        for name, source in _FILES.items():
            target = Path(name)
            if target.exists() or target.is_symlink():
                self.stdout.write(f"kept     {name}")
                continue
            try:
                target.parent.mkdir(exist_ok=True)
                target.write_bytes((files("agentseek") / "scaffold" / source).read_bytes())
            except OSError as error:
                raise CommandError(f"{name} cannot be written: {error}") from None
            self.stdout.write(f"created  {name}")
        self.stdout.write(_NEXT)

import asyncio
from collections import Counter
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.template.defaultfilters import filesizeformat

from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.migrate import migrate
from agentseek.core.encryption.records import check_keys
from agentseek.core.errors import NotFound
from assistants.graphs import check_graph_id, graphs
from assistants.models import Assistant
from checkpoints.official import OfficialDatabase, SourceError, open_official
from threads.importer import Importer, Outcome, Report, new_thread_id


def _aes_keys() -> list[bytes]:
    key, fallbacks = options().langgraph_aes_key, options().langgraph_aes_fallback_keys
    return [key, *fallbacks] if key else fallbacks


class Command(BaseCommand):
    help = "Copy the threads of an official SQLite or Postgres saver's database into this server."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("source", help="a SQLite file or a Postgres URL; it is only read")
        parser.add_argument("--graph", required=True, help="the id of the threads' graph")
        parser.add_argument("--dry-run", action="store_true", help="list them, and copy nothing")

    def handle(self, *, source: str, graph: str, dry_run: bool, **_: Any) -> None:
        try:
            check_graph_id(graph)
            with open_official(source, project().checkpointer.serde, _aes_keys()) as official:
                graphs()
                if not dry_run:
                    migrate(options().database)
                    check_keys()
                    # A factory may need its context to read the threads.
                    Assistant.objects.add_default(graph)
                reports = self._bring_all(official, graph, dry_run)
        except (NotFound, SourceError) as error:
            raise CommandError(error) from None
        counts = Counter(report.outcome for report in reports)
        summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        self.stdout.write(f"Threads: {summary or 'none in the source'}.")
        self.stdout.write(f"Size before: {filesizeformat(sum(x.bytes_before for x in reports))}")
        if not dry_run:
            self.stdout.write(f"Size after: {filesizeformat(sum(x.bytes_after for x in reports))}")
        if counts[Outcome.FAILED]:
            raise CommandError("Some threads failed. Mend the cause and run the command again.")

    def _bring_all(self, official: OfficialDatabase, graph_id: str, dry_run: bool) -> list[Report]:
        old_ids, reports = official.thread_ids(), []
        with asyncio.Runner() as runner:
            importer = Importer(official, graph_id, runner)
            for count, old_id in enumerate(old_ids, 1):
                try:
                    report, cause = importer.bring(old_id, dry_run), ""
                except Exception as error:
                    report, cause = Report(Outcome.FAILED), f": {error!r}"
                reports.append(report)
                names = f"{old_id!r} -> {new_thread_id(old_id)}"
                self.stdout.write(f"[{count}/{len(old_ids)}] {names} {report.outcome}{cause}")
                self.stdout.flush()
        return reports

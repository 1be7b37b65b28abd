import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from io import TextIOWrapper
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO, Any

from django.core.management.base import CommandError, CommandParser

from agentseek.console.runs.export import Export
from agentseek.console.runs.search import matching
from agentseek.management.base import DataCommand, some
from assistants.graphs import graphs
from runs.datasets.selection import FILTERS, Selection
from runs.models import Run


class Command(DataCommand):
    help = "Write runs as JSON Lines, with their messages, tool calls, scores and versions."

    def add_arguments(self, parser: CommandParser) -> None:
        for name, one in FILTERS.items():
            if one.option:
                text = f"runs {one.words.format('X')}"
                parser.add_argument(one.option, dest=name, metavar="X", help=text)
        parser.add_argument("--search", metavar="X", help="as in the admin's list of runs")
        parser.add_argument("--limit", type=int, metavar="N", help="only the first N runs")
        parser.add_argument(
            "-o", "--output", type=Path, metavar="FILE", help="default: standard output"
        )

    def work(self, options: dict[str, Any]) -> None:
        given = {name: str(options[name]) for name in FILTERS if options.get(name) is not None}
        selection = Selection.parse(given, lambda name: FILTERS[name].option)
        runs = selection.apply(Run.objects.filter(matching((options["search"] or "").strip())))
        if (limit := options["limit"]) is not None and not 0 < limit < 2**31:
            raise CommandError("--limit is a number of runs, from 1 up.")
        path = options["output"]
        # Nothing is given out before all of it is there, so that no part can pass for the whole.
        whole = _replacing(Path(path)) if path else self._printing()
        # The project's code may print.
        with whole as file, redirect_stdout(sys.stderr):
            # A checkpoint may name the project's classes.
            graphs()
            with closing(Export(runs[:limit], with_costs=True, with_comments=True)) as export:
                file.writelines(export)
        self.stderr.write(_summary(export, selection), style_func=str)

    @contextmanager
    def _printing(self) -> Iterator[IO[bytes]]:
        try:
            with TemporaryFile() as file:
                yield file
                file.seek(0)
                self.stdout.flush()
                # The file is UTF-8, whatever the terminal's encoding.
                if binary := getattr(self.stdout, "buffer", None):
                    shutil.copyfileobj(file, binary)
                else:
                    self.stdout.ending = ""
                    shutil.copyfileobj(TextIOWrapper(file, "utf-8"), self.stdout)
                self.stdout.flush()
        except OSError as error:
            raise CommandError(f"The runs cannot be written: {error.strerror}") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():
            raise CommandError(f"{path} is not a file. Leave --output out for standard output.")
        target = Path(os.path.realpath(path))
        with NamedTemporaryFile(dir=target.parent, suffix=".part", delete=False) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                Path(file.name).replace(target)
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}") from None


def _summary(export: Export, selection: Selection) -> str:
    text = f"Exported {some(export.written, 'run')} {', '.join(selection.words().values())}"
    lines = [f"{text.strip()}."]
    if export.with_gaps:
        lines.append(f'Not whole: {some(export.with_gaps, "run")}. See "gaps" in each line.')
    if gone := export.chosen - export.written:
        lines.append(f"Left out: {some(gone, 'run')}, deleted meanwhile.")
    return "\n".join(lines)

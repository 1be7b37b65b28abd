"""The CPU time and the memory of `exportruns`, for many short threads and for one long one.

    python -m benchmarks.run_exports [--runs 10000] [--turns 200] [--postgres]

Each run is a real agent's turn, with a tool call. The short threads are copies of one.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from io import StringIO
from pathlib import Path
from uuid import uuid4

import psutil
from django.core.management import call_command
from django.db import transaction

from tests.support.in_process import InProcess, set_up_django
from tests.support.services import Postgres, new_database

SHOP = Path(__file__).parents[1] / "examples" / "regression" / "shop.py"


def converse(api, turns):
    thread = api.threads.create()["thread_id"]
    for turn in range(turns):
        text = f"Where is A-{turn}? " + "It was a present, and I am rather worried. " * 5
        api.runs.wait(thread, "shop", input={"messages": [{"role": "user", "content": text}]})
    return thread


@transaction.atomic
def multiply(thread, count):
    from checkpoints.models import Blob, Checkpoint, Write
    from runs.models import Run
    from threads.models import Thread

    ids = [(uuid4(), uuid4()) for _ in range(count)]
    for model in (Thread, Run, Checkpoint, Write, Blob):
        for row in model.objects.filter(thread_id=thread):
            fields = {x.attname: getattr(row, x.attname) for x in model._meta.concrete_fields}
            fields = {name: value for name, value in fields.items() if name != "id"}
            own = ({"thread_id": key, "run_id": run} for key, run in ids)
            copies = [model(**fields | {k: x[k] for k in x.keys() & fields}) for x in own]
            model.objects.bulk_create(copies, 500)


def measure(name, folder, *arguments):
    file, process = Path(folder, "runs.jsonl"), psutil.Process()
    start, before = time.process_time(), process.memory_info().rss
    call_command("exportruns", *arguments, "-o", file, stderr=(notes := StringIO()))
    seconds, grown = time.process_time() - start, process.memory_info().rss - before
    assert "Not whole" not in notes.getvalue()
    print(f"| {name} | {seconds:.1f} | {file.stat().st_size / 1e6:.0f} | {grown / 1e6:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    set_up_django()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        url = f"sqlite:///{folder}/runs.sqlite3"
        if arguments.postgres:
            stack.callback((postgres := Postgres("--fsync=off")).remove)
            url = new_database(postgres.url)
        project = {"config": {"graphs": {"shop": "./shop.py:agent"}}, "DATABASE_URL": url}
        project["files"] = {"shop.py": SHOP.read_text()}
        with InProcess(Path(folder, "served"), **project) as server:
            api = server.start().client()
            long, short = converse(api, arguments.turns), converse(api, 1)
        with InProcess(Path(folder, "exported"), **project):
            multiply(short, arguments.runs - 1)
            print("| Export | CPU s | File MB | Memory grown MB |\n|---|---:|---:|---:|")
            measure(f"{arguments.runs:,} runs", folder, "--limit", str(arguments.runs))
            measure(f"A thread of {arguments.turns} turns", folder, "--thread", long)


if __name__ == "__main__":
    main()

"""Writes the dumps in this folder, which `test_opening.py` opens. Never write an old one again.

python -m tests.released.record format-1 6dddc90    # with the code of that commit
python -m tests.released.record oldest-libraries    # with the checkout, in .ci/oldest.txt's venv
"""

import gzip
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.releases import source_of
from tests.support.server import Deployment
from tests.support.services import Postgres, new_database, postgres_bin

HERE = Path(__file__).parent
THREADS = {
    name: f"00000000-0000-0000-0000-00000000000{number}"
    for number, name in enumerate(("chat", "two_nodes_ask", "deep", "one_node_asks_twice", "later"))
}
TURNS = [f"turn {number} " + "long " * 300 for number in range(3)]


def fill(client):
    for thread in THREADS.values():
        client.threads.create(thread_id=thread, metadata={"team": "support"})
    for text in TURNS:
        client.runs.wait(THREADS["chat"], "chat", input={"messages": [text]})
    for graph in ("two_nodes_ask", "deep", "one_node_asks_twice"):
        client.runs.wait(THREADS[graph], graph, input={})
    client.runs.wait(THREADS["one_node_asks_twice"], "one_node_asks_twice", command={"resume": "a"})
    client.runs.create(THREADS["later"], "steps", input={"log": []}, after_seconds=10**9)
    client.store.put_item(["users", "ada"], "taste", {"likes": "tea"})
    assistant = client.assistants.create("shaped", name="Loud", context={"mark": "!"})
    client.assistants.update(assistant["assistant_id"], context={"mark": "!!"})
    client.crons.create("steps", schedule="0 0 1 1 *", input={"log": []})


def record(name, commit=None):
    postgres = Postgres()
    try:
        with TemporaryDirectory() as scratch:
            code = {"PYTHONPATH": source_of(commit, Path(scratch, "code"))} if commit else {}
            for kind, url in (("sqlite", ""), ("postgres", new_database(postgres.url))):
                folder = Path(scratch, kind)
                with Deployment(folder, "main", forks=False, DATABASE_URL=url, **code) as project:
                    fill(project.start().client())
                    project.server.stop()
                dump = dump_postgres(url) if url else dump_sqlite(folder / ".agentseek/db.sqlite3")
                # A worker's name begins with its machine's.
                dump = dump.replace(f"'{socket.gethostname()}-", "'host-")
                (HERE / f"{name}.{kind}.sql.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))
    finally:
        postgres.remove()


def dump_sqlite(file):
    with closing(sqlite3.connect(file)) as connection:
        return "\n".join(connection.iterdump())


def dump_postgres(url):
    command = [postgres_bin() / "pg_dump", "--inserts", "--no-owner", url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    # Without psql's own commands, and a setting that older servers lack.
    return "\n".join(x for x in lines if not x.startswith(("\\", "SET transaction_timeout")))


if __name__ == "__main__":
    record(*sys.argv[1:])

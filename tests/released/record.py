"""Writes the dumps in this folder, which `test_opening.py` opens. Never write an old one again.

python -m tests.released.record format-2 8990a44        # with the code of that commit
python -m tests.released.record format-2-keyed 8990a44  # the same, with an encryption key
python -m tests.released.record oldest-libraries        # the checkout, in .ci/oldest.txt's venv
"""

import gzip
import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.releases import source_of
from tests.support.server import PROJECTS, Deployment
from tests.support.services import Postgres, new_database, postgres_bin

HERE = Path(__file__).parent
THREADS = {
    name: f"00000000-0000-0000-0000-00000000000{number}"
    for number, name in enumerate(("chat", "two_nodes_ask", "deep", "one_node_asks_twice", "later"))
}
TURNS = [f"turn {number} " + "long " * 300 for number in range(3)]
# The dumps that are older than this graph have no such thread.
PAYING_THREAD = "00000000-0000-0000-0000-000000000010"
_PAYING = """
from pathlib import Path

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from agentseek import once


@once
def charge(amount):
    Path(__file__).with_name("charged").touch()
    return {"receipt": f"paid {amount} euros"}


def pay(state):
    return charge(state["amount"]) | {"shipped": interrupt("Ship it?")}


graph = StateGraph(dict).add_node(pay).add_edge(START, "pay").compile()
"""


def project_of(name):
    """The arguments of a `Deployment` that writes or opens the dump of this name."""
    graphs = json.loads((PROJECTS / "main/langgraph.json").read_text())["graphs"]
    return {
        "project": "main",
        "config": {"graphs": graphs | {"paying": "./paying.py:graph"}},
        "files": {"paying.py": _PAYING},
        "LANGGRAPH_AES_KEY": "k" * 32 if name.endswith("-keyed") else "",
    }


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
    client.threads.create(thread_id=PAYING_THREAD)
    client.runs.wait(PAYING_THREAD, "paying", input={"amount": 12})


def record(name, commit=None):
    postgres = Postgres()
    try:
        with TemporaryDirectory() as scratch:
            code = {"PYTHONPATH": source_of(commit, Path(scratch, "code"))} if commit else {}
            for kind, url in (("sqlite", ""), ("postgres", new_database(postgres.url))):
                folder = Path(scratch, kind)
                arguments = project_of(name) | code
                with Deployment(folder, forks=False, DATABASE_URL=url, **arguments) as project:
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

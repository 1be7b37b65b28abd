import re
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from uuid import UUID, uuid4

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from agentseek import DjangoSaver
from agentseek.core.db.sql import execute
from tests.checkpoints import served
from tests.checkpoints.support import in_transaction, on, say
from tests.support.services import new_database

KEPT_ID = str(uuid4())
OWN_FILE = ".agentseek/db.sqlite3"


@contextmanager
def official(source):
    with (PostgresSaver if "://" in source else SqliteSaver).from_conn_string(source) as saver:
        saver.setup()
        yield saver


def fill(source):
    """Returns the history of the thread that waits between its two questions."""
    with official(source) as saver:
        graph, config = served.refunds.compile(saver), on("user-1:session-2", api_key="sk-1")
        for text in [*map(str, range(8)), "refund"]:
            graph.invoke(say(text), config)
        graph.invoke(Command(resume="yes"), config)
        graph.invoke(say("hello"), on(KEPT_ID, user_id="ann"))
        served.chat.compile(saver).invoke(say("hello"), on("elsewhere", graph_id="chat"))
        return list(graph.get_state_history(config))


def contents_of(source):
    if "://" not in source:
        return Path(source).read_bytes()
    with psycopg.connect(source) as connection:
        tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
        return [set(connection.execute(f"SELECT t::text FROM {x} t")) for x in tables]


def test_a_thread_that_waits_under_an_official_saver_is_imported_and_answered(
    source, serving, request
):
    history, untouched = fill(source), contents_of(source)
    variables = {}
    if "://" in source:
        variables["DATABASE_URL"] = new_database(request.getfixturevalue("postgres_server"))
    project = serving(**variables)

    def run_import(*options):
        done = project.command("importcheckpoints", source, "--graph", "refunds", *options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    assert "2 to import" in run_import("--dry-run")
    assert "needs migrations" in project.command("prune", "--older-than", "1d").stdout
    client = project.start().client()
    printed = run_import()
    assert "[3/3]" in printed and "2 imported" in printed and "1 of another graph" in printed
    sizes = re.findall(r"Size \w+: ([\d.]+)\s([KM])B", printed)
    before, after = (float(number) * (1024 if unit == "M" else 1) for number, unit in sizes)
    assert after < before / 2
    assert client.threads.get(KEPT_ID)["status"] == "idle"
    assert "Would erase 1 thread," in project.command("erase", "--user", "ann", "--dry-run").stdout
    [thread] = client.threads.search(metadata={"imported_thread_id": "user-1:session-2"})
    thread_id = thread["thread_id"]

    # An import that is cut short leaves a thread's checkpoints without its row.
    with DjangoSaver(variables.get("DATABASE_URL") or project.folder / OWN_FILE) as saver:
        sql = "DELETE FROM agentseek_threads_thread WHERE thread_id = %s"
        in_transaction(saver, execute, sql, [UUID(thread_id).hex])
    printed = run_import()
    assert "1 imported" in printed and "1 already here" in printed
    assert contents_of(source) == untouched

    thread = client.threads.get(thread_id)
    assert thread["status"] == "interrupted"
    assert [x["value"] for waiting in thread["interrupts"].values() for x in waiting] == ["Sure?"]
    imported = client.threads.get_history(thread_id, limit=100)
    assert [
        (x["values"]["log"], [m["content"] for m in x["values"]["messages"]]) for x in imported
    ] == [(x.values["log"], [m.content for m in x.values["messages"]]) for x in history]
    assert "sk-1" not in str(imported)
    values = client.runs.wait(thread_id, "refunds", command={"resume": "quite"})
    assert values["messages"][-1]["content"] == "yes and quite"
    assert values["log"] == list("abcd") * 9


def test_what_cannot_be_imported_is_named_and_the_rest_arrives(serving, tmp_path):
    project, source = serving(), str(tmp_path / "official.sqlite")
    with official(source) as saver:
        for thread_id in ("damaged", "sound"):
            served.chat.compile(saver).invoke(say("hello"), on(thread_id))
        with saver.cursor() as cursor:
            cursor.execute("UPDATE writes SET type = 'msgpack+aes' WHERE thread_id = 'damaged'")
    # As a backup leaves it.
    with closing(sqlite3.connect(source)) as connection:
        connection.execute("PRAGMA journal_mode=DELETE")

    missing = project.command("importcheckpoints", "missing.sqlite", "--graph", "chat")
    unknown = project.command("importcheckpoints", source, "--graph", "nope")
    partly = project.command("importcheckpoints", source, "--graph", "chat")

    assert [done.returncode for done in (missing, unknown, partly)] == [1, 1, 1]
    assert "Cannot read the source" in missing.stdout
    assert not (project.folder / "missing.sqlite").exists()
    assert "There is no graph 'nope'" in unknown.stdout
    assert re.search(r"'damaged' -> \S+ failed: .*msgpack\+aes", partly.stdout)
    assert "1 failed, 1 imported" in partly.stdout
    with DjangoSaver(project.folder / OWN_FILE) as saver:
        assert saver.get_stats().total_threads == 1


def test_what_an_encrypted_serializer_wrote_is_imported_with_its_key(serving, source, tmp_path):
    old_key, new_key = "old-key-16-bytes", "new-key-16-bytes"
    with official(source) as saver:
        saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=old_key.encode())
        served.chat.compile(saver).invoke(say("attack at dawn"), on(KEPT_ID))
    project = serving(LANGGRAPH_AES_KEY=new_key, LANGGRAPH_AES_FALLBACK_KEYS=old_key)

    done = project.command("importcheckpoints", source, "--graph", "chat")

    assert "1 imported" in done.stdout
    assert b"attack at dawn" not in (project.folder / OWN_FILE).read_bytes()
    with DjangoSaver(project.folder / OWN_FILE, key=new_key) as saver:
        messages = saver.get_tuple(on(KEPT_ID)).checkpoint["channel_values"]["messages"]
    assert messages[0].content == "attack at dawn"

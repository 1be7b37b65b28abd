"""What earlier releases and older libraries stored opens whole. This guards every migration."""

import gzip
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.released.record import HERE, THREADS, TURNS


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("written_by", ["format-1", "oldest-libraries"])
@pytest.mark.slow
def test_a_stored_database_opens_and_its_approvals_are_answered(
    written_by, database, serve, tmp_path, request
):
    dump = gzip.decompress((HERE / f"{written_by}.{database}.sql.gz").read_bytes()).decode()
    if database == "sqlite":
        url = f"sqlite:///{tmp_path}/old.sqlite3"
        with closing(sqlite3.connect(tmp_path / "old.sqlite3")) as connection:
            connection.executescript(dump)
    else:
        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url) as connection:
            connection.execute(dump)

    client = serve("main", DATABASE_URL=url).client()

    def answer(graph, text):
        return client.runs.wait(THREADS[graph], graph, command={"resume": text})

    assert client.threads.count(metadata={"team": "support"}) == len(THREADS)
    assert client.threads.count(status="interrupted") == 3
    assert answer("two_nodes_ask", "yes")["log"] == ["pay:yes", "two"]
    assert answer("two_nodes_ask", "no") == {"log": ["pay:yes", "two", "ship:no"]}
    assert answer("deep", "fine") == {"text": "draft, fine"}
    assert answer("one_node_asks_twice", "b") == {"log": ["a", "b"]}

    chat = THREADS["chat"]
    assert len(client.threads.get_history(chat, limit=100)) == 4 * len(TURNS)
    assert [run["status"] for run in client.runs.list(chat)] == ["success"] * len(TURNS)
    messages = client.runs.wait(chat, "chat", input={"messages": ["again"]})["messages"]
    assert [x["content"] for x in messages if x["type"] == "human"] == [*TURNS, "again"]

    [waiting] = client.runs.list(THREADS["later"], status="pending")
    client.runs.cancel(THREADS["later"], waiting["run_id"], wait=True)
    assert client.threads.get(THREADS["later"])["status"] == "idle"
    assert client.store.get_item(["users", "ada"], "taste")["value"] == {"likes": "tea"}
    [loud] = client.assistants.search(name="Loud")
    assert client.runs.wait(None, loud["assistant_id"], input={"question": "a"})["answer"] == "A!!"
    assert [cron["schedule"] for cron in client.crons.search()] == ["0 0 1 1 *"]

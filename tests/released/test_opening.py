"""What earlier releases and older libraries stored opens whole. This guards every migration."""

import gzip
import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.released.record import HERE, PAYING_THREAD, THREADS, TURNS, project_of

pytestmark = pytest.mark.slow
FORMAT_2 = ["format-2", "format-2-keyed"]


@pytest.fixture(params=["sqlite", "postgres"])
def restored(request, written_by, serve, tmp_path):
    """Today's server, on a database that is filled from the dump."""
    dump = gzip.decompress((HERE / f"{written_by}.{request.param}.sql.gz").read_bytes()).decode()
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path}/old.sqlite3"
        with closing(sqlite3.connect(tmp_path / "old.sqlite3")) as connection:
            connection.executescript(dump)
    else:
        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url) as connection:
            connection.execute(dump)
    return serve(DATABASE_URL=url, **project_of(written_by))


@pytest.mark.parametrize("written_by", ["format-1", "oldest-libraries", *FORMAT_2])
def test_a_stored_database_opens_and_its_approvals_are_answered(restored):
    client = restored.client()

    def answer(graph, text):
        return client.runs.wait(THREADS[graph], graph, command={"resume": text})

    assert client.threads.count(metadata={"team": "support"}) == len(THREADS)
    assert client.threads.count(metadata={"team": "support"}, status="interrupted") == 3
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


@pytest.mark.parametrize("written_by", FORMAT_2)
def test_a_stored_once_result_spares_the_call_when_its_thread_is_resumed(restored):
    client, charged = restored.client(), restored.folder / "charged"

    resumed = client.runs.wait(PAYING_THREAD, "paying", command={"resume": "yes"})

    assert resumed == {"receipt": "paid 12 euros", "shipped": "yes"}
    assert not charged.exists()
    client.runs.wait(None, "paying", input={"amount": 12})
    assert charged.exists()


@pytest.mark.parametrize("written_by", FORMAT_2)
def test_stored_traces_and_versions_of_assistants_open(restored):
    client = restored.client()

    [run] = client.runs.list(PAYING_THREAD)
    trace = client.http.get(f"/threads/{PAYING_THREAD}/runs/{run['run_id']}/trace")
    [loud] = client.assistants.search(name="Loud")
    versions = client.assistants.get_versions(loud["assistant_id"])

    assert [(span["name"], span["status"]) for span in trace["spans"]] == [("pay", "interrupted")]
    assert [version["context"] for version in versions] == [{"mark": "!!"}, {"mark": "!"}]

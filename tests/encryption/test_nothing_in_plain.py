"""A marker goes through every feature, and is then looked for in every place."""

import codecs
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit
from uuid import UUID, uuid4

import pytest
import redis

from agentseek.core.db.sealed_fields import SealedField, Unopened
from agentseek.core.encryption.errors import CannotOpen
from agentseek.process.rekeying import tables
from runs.models import Run
from tests.console.support import THREADS, plain, question_on
from tests.encryption.support import (
    MARKER,
    WITH_HANDLERS,
    WITH_KEY,
    admin_browser,
    chat,
    clinic,
    columns_with_marker,
    files_with_marker,
    rekey,
    shows_marker,
    use_every_feature,
)
from tests.support.services import eventually


@contextmanager
def traffic_of(url):
    """Every command that Redis gets, once the block has ended."""
    seen = bytearray()

    def listen():
        while b"the end of the test" not in seen[-100_000:]:
            seen.extend(watcher.recv(65536))

    with socket.create_connection(("127.0.0.1", urlsplit(url).port), 120) as watcher:
        watcher.sendall(b"MONITOR\r\n")
        with ThreadPoolExecutor() as pool, redis.Redis.from_url(url) as client:
            listening = pool.submit(listen)
            try:
                yield seen
            finally:
                client.echo("the end of the test")
        listening.result()
    seen[:] = codecs.escape_decode(bytes(seen))[0]


def unbound_columns():
    """Those with a value that would also open in another row."""
    found = set()
    for table in tables():
        for field in (x for x in table.meta.fields if isinstance(x, SealedField)):
            for stored in table.rows.values_list(field.name, flat=True):
                try:
                    if isinstance(stored, Unopened):
                        field.open(stored, "another row")
                        found.add(field.purpose)
                except CannotOpen:
                    pass
    return found


def admin_pages_with_marker(browser):
    found = set()
    for table in tables():
        path = f"/admin/{table.meta.app_label}/{table.meta.model_name}/"
        if (listed := browser.get(path)).status_code != 404:
            pages = [listed, *(browser.get(f"{path}{x.pk}/change/") for x in table.rows[:4])]
            assert {page.status_code for page in pages} <= {200, 302}
            found |= {table.meta.model_name for page in pages if MARKER in page.text}
    return found


def chat_in_the_playground(browser):
    """A turn, which is then edited. Returns what the page shows."""
    here = f"/admin/agentseek/playground/{(thread := uuid4())}/"
    runs = Run.objects.filter(thread=thread)
    browser.post(f"{here}do/send/", {"mode": "message", "message": MARKER})
    eventually(runs.filter(status="success").count, 1)
    browser.post(f"{here}do/edit/", {"turn": runs.get().pk, "message": f"{MARKER}, again"})
    eventually(runs.filter(status="success").count, 2)
    return plain(browser.get(f"{here}live/").json()["panels"]["chat"])


@pytest.mark.parametrize("way", ["key", "handlers"])
@pytest.mark.slow
def test_the_marker_is_in_no_column_and_no_file(way, tmp_path, database, receiver):
    config, variables = (None, WITH_KEY) if way == "key" else (WITH_HANDLERS, {})
    declared = json.dumps({"clinic": {"configurable": {"greeting": MARKER}}})
    with clinic(tmp_path, database, config, LANGGRAPH_CONFIG=declared, **variables) as server:
        paused = use_every_feature(server, receiver, **{"X-Encryption-Context": '{"tenant": "a"}'})
        at_breakpoint = chat(server.client(), "hello", interrupt_before=["reply"])
        inbox = (browser := admin_browser()).get("/admin/agentseek/approvals/")
        answer = question_on(inbox) | {"answer": MARKER, "format": "text"}
        browser.post(f"/admin/{THREADS}{paused}/do/answer/", answer)
        eventually(lambda: server.client().threads.get(paused)["values"].get("answer"), MARKER)

        assert at_breakpoint not in inbox.text
        assert f"You said {MARKER}, again" in chat_in_the_playground(browser)
        assert admin_pages_with_marker(browser) >= {"thread", "run", "cron", "item", "checkpoint"}
        assert columns_with_marker() == set()
        assert files_with_marker(tmp_path) == []
        assert unbound_columns() == set()


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_in_a_cluster_redis_does_not_see_it_either(tmp_path, database, redis_url, receiver):
    variables = {"REDIS_URL": redis_url, "CELERY_QUEUE": tmp_path.name}
    with (
        clinic(tmp_path, database, WITH_HANDLERS, **variables) as cluster,
        traffic_of(redis_url) as traffic,
    ):
        thread = use_every_feature(cluster, receiver, **{"X-Encryption-Context": '{"tenant": "a"}'})

        assert columns_with_marker() == set()

    assert UUID(thread).bytes in traffic
    assert not shows_marker(bytes(traffic))


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
@pytest.mark.slow
def test_rekey_seals_a_database_that_was_written_without_a_key(tmp_path, database, receiver):
    with clinic(tmp_path, database) as server:
        paused = use_every_feature(server, receiver)
        history = server.client().threads.get_history(paused)
        # So the search does find it, and the features reach every table that can be sealed.
        readable = {name.partition(".")[0] for name in columns_with_marker()}
        sealable = {x.meta.db_table.removeprefix("agentseek_") for x in tables() if x.rows.exists()}
        # That one holds only digests.
        assert readable == sealable - {"runs_usedkey"}
        assert len(readable) >= 13
        assert bool(files_with_marker(tmp_path)) == database.startswith("sqlite")

    with clinic(tmp_path, database, **WITH_KEY) as server:
        client = server.client()
        assert client.threads.get_history(paused) == history
        rekey()

        assert columns_with_marker() == set()
        assert files_with_marker(tmp_path) == []
        assert unbound_columns() == set()
        assert "Sealed 0 rows" in rekey()
        assert client.threads.get_history(paused) == history
        assert client.runs.wait(paused, "clinic", command={"resume": "yes"})["answer"] == "yes"

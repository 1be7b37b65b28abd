"""The keys of LANGGRAPH_AES_JSON_KEYS, wherever they are in the metadata."""

import pytest

from tests.console.support import THREADS
from tests.encryption.support import (
    MARKER,
    OLD_KEY,
    WITH_KEY,
    admin_browser,
    chat,
    clinic,
    columns_with_marker,
    rekey,
)
from threads.models import Thread

NESTED = {"visit": {"ward": 7, "patient": MARKER}, "beds": [1, [{"patient": {"name": MARKER}}]]}


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_named_key_is_sealed_at_any_depth_and_its_neighbours_are_found(tmp_path, database):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        client, http = server.client(), server.http()
        thread = client.threads.create(metadata=NESTED)["thread_id"]
        chat(client, "hello", thread, metadata=NESTED)
        client.threads.update(thread, metadata={"n": 1})
        assistant = client.assistants.create("clinic", metadata=NESTED)
        cron = client.crons.create("clinic", schedule="0 0 1 1 *", metadata=NESTED)

        assert columns_with_marker() == set()
        [found] = client.threads.search(metadata={"visit": {"ward": 7}})
        for row in (found, client.runs.list(thread)[0], assistant, cron):
            assert row["metadata"].items() >= NESTED.items()
        for wanted in ({"visit": {"patient": MARKER}}, {"beds": [[{"patient": {}}]]}):
            assert http.post("/threads/count", json={"metadata": wanted}).status_code == 422
        page = admin_browser().get(f"/admin/{THREADS}?q=visit.patient=Ada")
        assert "encryption seals it" in page.text
        # As an auth handler's filter asks, which must not take the readable part for the whole.
        assert not Thread.objects.filter(metadata__has_pair=("visit", {"ward": 7})).exists()


@pytest.mark.slow
def test_rekey_follows_the_setting_at_any_depth(tmp_path, database):
    with clinic(tmp_path, database, LANGGRAPH_AES_KEY=OLD_KEY) as server:
        server.client().threads.create(metadata=NESTED)
    with clinic(tmp_path, database, serves=False, **WITH_KEY):
        rekey()
        assert columns_with_marker() == set()

    with clinic(tmp_path, database, serves=False, LANGGRAPH_AES_KEY=OLD_KEY):
        rekey()
    with clinic(tmp_path, database, LANGGRAPH_AES_KEY=OLD_KEY) as server:
        assert server.client().threads.count(metadata=NESTED) == 1

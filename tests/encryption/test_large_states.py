"""With a key, a large summary is a difference too, and is as safe as any sealed value."""

import random

import pytest
from django.db.models import Subquery, Sum
from django.db.models.functions import Length

from agentseek.core.encryption.errors import CannotOpen
from checkpoints.models import Blob
from tests.encryption.support import (
    MARKER,
    NEW_KEY,
    WITH_HANDLERS,
    WITH_KEY,
    chat,
    clinic,
    columns_with_marker,
    last_reply,
    rekey,
)
from tests.encryption.test_handlers import of
from tests.encryption.test_keys import ROTATED
from threads.models import Thread

SCAN = MARKER + random.Random(1).randbytes(40_000).hex()


def stored_bytes():
    columns = ((Thread, "packed_values"), (Blob, "data"))
    return [model.objects.aggregate(n=Sum(Length(name)))["n"] for model, name in columns]


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_turn_stores_only_what_is_new_and_outlasts_its_key(tmp_path, database):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        client = server.client()
        thread = chat(client, "hello", chat(client, SCAN))
        _, before = stored_bytes()
        chat(client, "again", thread)
        in_the_row, after = stored_bytes()

        assert in_the_row < 100
        assert after - before < 10_000
        assert not columns_with_marker()
        values = client.threads.get_state(thread)["values"]
        assert client.threads.get(thread)["values"] == values
        assert client.threads.get(client.threads.copy(thread)["thread_id"])["values"] == values
        other = chat(client, SCAN)
        Thread.objects.get(pk=other).save()
        assert last_reply(client.threads.get(other)["values"]).endswith(SCAN)

    with clinic(tmp_path, database, serves=False, **ROTATED):
        assert "no longer needed" in rekey()
    with clinic(tmp_path, database, LANGGRAPH_AES_KEY=NEW_KEY) as server:
        assert server.client().threads.get(thread)["values"] == values


def test_a_reference_that_was_moved_to_another_thread_does_not_open(tmp_path, database):
    with clinic(tmp_path, database, **WITH_KEY) as server:
        source, target = chat(server.client(), SCAN), chat(server.client(), "hello")
        moved = Subquery(Thread.objects.filter(pk=source).values("packed_values"))
        Thread.objects.filter(pk=target).update(packed_values=moved)

        with pytest.raises(CannotOpen):
            _ = Thread.objects.get(pk=target).values


@pytest.mark.slow
def test_a_customer_keeps_their_key_and_a_thread_that_lost_it_can_be_deleted(tmp_path, database):
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        acme, zenith = (chat(server.client(**of(name)), SCAN) for name in ("acme", "zenith"))
        chat(server.client(), "again", acme)

    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        (server.folder / "revoked-acme").touch()
        http = server.http()

        assert last_reply(http.get(f"/threads/{zenith}").json()["values"]).endswith(SCAN)
        assert http.get(f"/threads/{acme}").status_code == 503
        assert Thread.objects.get(pk=acme).status == "idle"
        assert http.delete(f"/threads/{acme}").status_code == 204

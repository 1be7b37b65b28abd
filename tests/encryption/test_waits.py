"""An event's data and a question's default, which the server must open with no request in hand."""

import pytest

import agentseek
from agentseek.core.encryption import data_keys
from runs.waits.models import KeptEvent, Wait
from tests.encryption.support import (
    NEW_KEY,
    OLD_KEY,
    WITH_HANDLERS,
    clinic,
    columns_with_marker,
    rekey,
    waiting_thread,
    wake,
)
from tests.encryption.test_handlers import of
from tests.encryption.test_keys import ROTATED
from tests.encryption.test_strict_handlers import handlers
from tests.runs.waits.graphs import DAY
from tests.runs.waits.support import Waiting
from tests.support.services import eventually

COLUMNS = {"runs_wait.default", "runs_keptevent.data"}


def test_they_are_sealed_by_rekey_and_open_with_only_the_newest_key(tmp_path, database):
    with clinic(tmp_path, database) as server:
        thread = waiting_thread(server)
        assert columns_with_marker() >= COLUMNS

    for keys in ({"LANGGRAPH_AES_KEY": OLD_KEY}, ROTATED):
        with clinic(tmp_path, database, serves=False, **keys):
            rekey()
            assert columns_with_marker() == set()

    with clinic(tmp_path, database, LANGGRAPH_AES_KEY=NEW_KEY) as server:
        wake(server, thread)


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
@pytest.mark.slow
def test_a_new_process_wakes_a_thread_that_has_only_its_customers_key(tmp_path, database):
    config = handlers("by_user", auth={"path": "./tenants.py:auth"})
    with clinic(tmp_path, database, config) as server:
        thread = waiting_thread(server, authorization="a")
        assert columns_with_marker() == set()

    with clinic(tmp_path, database, config) as server:
        # No request comes first, since that would load the key.
        Waiting(None, None, "clinic", thread.id).let_pass(DAY)
        eventually(lambda: Wait.objects.open().exists(), False)

        wake(server, thread, authorization="a")
        assert columns_with_marker() == set()


@pytest.mark.slow
def test_a_wake_up_outlasts_a_key_service_that_is_down_and_holds_up_no_other(
    tmp_path, database, monkeypatch
):
    monkeypatch.setattr(data_keys, "FAILED_SECONDS", 0.1)
    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        threads = [waiting_thread(server, **of(name)) for name in ("acme", "zenith")]

    with clinic(tmp_path, database, WITH_HANDLERS) as server:
        (server.folder / "revoked-acme").touch()
        Waiting(None, None, "clinic", threads[0].id).let_pass(DAY)
        wake(server, threads[1])
        eventually(Wait.objects.filter(problem__contains="PermissionError").exists)

        (server.folder / "revoked-acme").unlink()
        wake(server, threads[0])


def test_they_are_erased_with_their_user(tmp_path, database):
    with clinic(tmp_path, database, {"auth": {"path": "./tenants.py:auth"}}) as server:
        waiting_thread(server, authorization="a")
        assert columns_with_marker() >= COLUMNS

        agentseek.erase_user("ann")

        assert not (Wait.objects.exists() or KeptEvent.objects.exists())
        # The graph has also written to a store and a cache that all users share.
        assert {x for x in columns_with_marker() if not x.startswith("store_")} == set()

"""A `Runtime` leaves nothing open."""

import threading

import pytest

from agentseek import run_ended
from agentseek.core.db.bridge import bridge
from agentseek.core.db.thread_pools import is_at_work
from agentseek.core.db.writer import writer
from agentseek.core.encryption.project import project_keyring
from agentseek.process import runtime
from checkpoints.saver import DjangoSaver
from runs.lifecycle.enqueue import enqueue_writer
from runs.streaming.hub import hub
from runs.webhooks.models import Delivery
from tests.encryption.support import WITH_HANDLERS, chat, clinic, last_reply
from tests.support.services import eventually

OURS = ("agentseek-db", "agentseek-writer", "agentseek-enqueue", "agentseek-keys")


def started_since(before):
    found = {x.name.rstrip("_0123456789") for x in set(threading.enumerate()) - before}
    return found.intersection(OURS)


@pytest.fixture
def database(tmp_path):
    return f"sqlite:///{tmp_path}/kept.sqlite3"


@pytest.fixture(autouse=True)
def _without_other_tests_nodes(monkeypatch):
    """An earlier test in this process may have left a synchronous node running."""
    of_the_project = {"node", "auth", "factory"}
    monkeypatch.setattr(runtime, "is_at_work", lambda *x: is_at_work(*set(x) - of_the_project))


def test_closing_ends_the_writers_the_bridge_and_the_keys(tmp_path, database):
    resources = (bridge, writer, enqueue_writer, hub, project_keyring)
    with clinic(tmp_path, database, WITH_HANDLERS, serves=False) as project:
        before = set(threading.enumerate())
        saver, thread = DjangoSaver(), chat(project.start().client(), "hello")
        opened = [resource() for resource in resources]
        assert started_since(before) == set(OURS)
        project.stop_serving()

        # A query of a periodic task may still be going.
        eventually(lambda: project.runtime.close() or started_since(before), set())
        assert not any(x() is old for x, old in zip(resources, opened, strict=True))
        # A host may still hold a saver.
        assert saver.get({"configurable": {"thread_id": thread}})
        saver._database.bridge.close()


def test_a_receiver_that_outlasts_the_stop_keeps_its_keys(tmp_path, database):
    has_begun, has_closed, read = threading.Event(), threading.Event(), []

    def slow(run, **_):
        has_begun.set()
        has_closed.wait(60)
        read.append(last_reply(run.thread.values))

    with clinic(tmp_path, database, WITH_HANDLERS) as project:
        run_ended.connect(slow)
        try:
            chat(project.client(**{"X-Encryption-Context": '{"tenant": "acme"}'}), "hello")
            assert has_begun.wait(60)
            project.stop_serving()
            keyring = project_keyring()

            project.runtime.close()

            assert project_keyring() is keyring
        finally:
            has_closed.set()
            run_ended.disconnect(slow)
        eventually(lambda: [x.status for x in Delivery.objects.all()], ["delivered"])
        assert read[0].endswith("hello")

"""A `Runtime` leaves nothing open."""

import threading

import pytest

from agentseek.core.db.bridge import bridge
from agentseek.core.db.writer import writer
from agentseek.core.encryption.project import project_keyring
from checkpoints.saver import DjangoSaver
from runs.lifecycle.enqueue import enqueue_writer
from runs.streaming.hub import hub
from tests.encryption.support import WITH_HANDLERS, chat, clinic
from tests.support.services import eventually

OURS = ("agentseek-db", "agentseek-writer", "agentseek-enqueue", "agentseek-keys")


def started_since(before):
    found = {x.name.rstrip("_0123456789") for x in set(threading.enumerate()) - before}
    return found.intersection(OURS)


@pytest.fixture
def database(tmp_path):
    return f"sqlite:///{tmp_path}/kept.sqlite3"


def test_closing_ends_the_writers_the_bridge_and_the_keys(tmp_path, database):
    resources = (bridge, writer, enqueue_writer, hub, project_keyring)
    with clinic(tmp_path, database, WITH_HANDLERS, serves=False) as project:
        before = set(threading.enumerate())
        saver, thread = DjangoSaver(), chat(project.start().client(), "hello")
        opened = [resource() for resource in resources]
        assert started_since(before) == set(OURS)
        project.stop_serving()

        project.runtime.close()

        eventually(lambda: started_since(before), set())
        assert not any(x() is old for x, old in zip(resources, opened, strict=True))
        # A host may still hold a saver.
        assert saver.get({"configurable": {"thread_id": thread}})
        saver._database.bridge.close()

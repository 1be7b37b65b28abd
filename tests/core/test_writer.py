"""An owner that would hold the others up is set aside, and keeps its own order."""

import threading
from concurrent.futures import Future
from contextlib import closing

import psycopg
import pytest

from agentseek.core.db import sql
from agentseek.core.db.bridge import Bridge
from agentseek.core.db.writer import Operation, Writer
from tests.support.in_process import InProcess


class Append(Operation):
    """Adds a letter to its owner's row."""

    def __init__(self, name, letter, size=0, may_write=None):
        self.name, self.letter, self.size, self.may_write = name, letter, size, may_write
        self.waiter = Future()

    @property
    def owner(self):
        return self.name

    @classmethod
    def apply(cls, alias, batch):
        for one in batch:
            assert one.may_write is None or one.may_write.wait(60)
            statement = "UPDATE notes SET text = text || %s WHERE name = %s"
            sql.execute(alias, statement, [one.letter, one.name])


@pytest.fixture
def other(postgres_url):
    """A connection beside the writer's."""
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE notes (name text, text text)")
        connection.execute("INSERT INTO notes VALUES ('slow', ''), ('quick', '')")
        yield connection


@pytest.fixture
def writer(postgres_url, tmp_path):
    with (
        InProcess(tmp_path, "main", DATABASE_URL=postgres_url),
        closing(Writer(Bridge("default", width=1))) as writer,
    ):
        yield writer


def post(writer, *operations):
    for operation in operations:
        writer.post(operation)
    return [operation.waiter for operation in operations]


def notes(connection):
    return dict(connection.execute("SELECT name, text FROM notes"))


def test_an_owner_that_waits_for_a_lock_holds_up_nobody_else(writer, other):
    with other.transaction():
        other.execute("SELECT 1 FROM notes WHERE name = 'slow' FOR UPDATE")
        first, passing = post(writer, Append("slow", "a"), Append("quick", "x"))
        passing.result(60)
        second, passing = post(writer, Append("slow", "b"), Append("quick", "y"))
        passing.result(60)

        assert notes(other) == {"slow": "", "quick": "xy"}
        assert not first.done()

    second.result(60)
    assert notes(other) == {"slow": "ab", "quick": "xy"}


def test_a_large_write_holds_up_only_its_owners_later_ones(writer, other):
    uploaded = threading.Event()
    large = Append("slow", "a", size=1024 * 1024, may_write=uploaded)

    _, later, passing = post(writer, large, Append("slow", "b"), Append("quick", "x"))
    passing.result(30)
    assert notes(other) == {"slow": "", "quick": "x"}

    uploaded.set()
    later.result(60)
    assert notes(other) == {"slow": "ab", "quick": "x"}


def test_closing_commits_what_nobody_waits_for(writer, other):
    lingering = Append("quick", "x")
    lingering.waiter, lingering.linger = None, 3600
    writer.post(lingering)

    writer.close()

    assert notes(other)["quick"] == "x"

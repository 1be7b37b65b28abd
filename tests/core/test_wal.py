"""SQLite's write-ahead log shrinks after a long read, though nothing more is written."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from django.db import connection

from agentseek import DjangoSaver
from agentseek.core.db import wal
from tests.support.services import eventually

MB = 1024 * 1024


@pytest.fixture(params=["server", "saver"])
def file(request, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(wal, "_LOOK_SECONDS", 0.02)
    if request.param == "server":
        serve("manual")
        yield connection.settings_dict["NAME"]
    else:
        with DjangoSaver(tmp_path / "saver.sqlite3"):
            yield tmp_path / "saver.sqlite3"


def test_the_log_shrinks_after_a_long_read(file):
    log = Path(f"{file}-wal")
    # These connections are like a host project's, with none of our settings.
    with closing(sqlite3.connect(file, 30)) as writer, closing(sqlite3.connect(file)) as backup:
        writer.execute("CREATE TABLE scans (data)")
        backup.execute("BEGIN")
        assert backup.execute("SELECT count(*) FROM scans").fetchone() == (0,)
        with writer:
            writer.execute("INSERT INTO scans VALUES (zeroblob(?))", [20 * MB])
        assert log.stat().st_size > 20 * MB

        backup.rollback()

        eventually(lambda: log.stat().st_size < 5 * MB)
        assert backup.execute("SELECT length(data) FROM scans").fetchone() == (20 * MB,)

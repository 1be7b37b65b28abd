"""A library that is too old for something, or that has lost a part."""

import sqlite3
import sys

import pytest

from agentseek import DjangoSaver
from agentseek.core.compat.thread_protocol import THREAD_PROTOCOL
from agentseek.core.errors import ConfigError
from tests.gateways.thread_protocol.support import Conversation
from tests.process.support import ANYWHERE, SMALL, refusal

WITHOUT_A_PART = """
import langgraph.pregel._utils as utils
del utils.is_xxh3_128_hexdigest
from agentseek.process.cli import main
main()
"""


def test_a_part_that_a_release_has_lost_stops_the_start(deploy):
    done = deploy(files=SMALL).run([sys.executable, "-c", WITHOUT_A_PART, "serve", *ANYWHERE])

    assert "has no langgraph.pregel._utils:is_xxh3_128_hexdigest" in refusal(done)


def test_a_missing_feature_names_the_version_that_has_it(serve, monkeypatch):
    monkeypatch.setitem(vars(THREAD_PROTOCOL), "is_installed", False)

    reply = Conversation(serve("manual")).command("run.start", assistant_id="approval", input={})

    assert reply["error"] == "not_supported"
    assert "needs langgraph 1.2 or later" in reply["message"]


def test_an_old_sqlite_is_refused_at_the_start(serve, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))

    for start in (lambda: serve("manual"), lambda: DjangoSaver(":memory:")):
        with pytest.raises(ConfigError, match=r"needs SQLite 3\.35"):
            start()

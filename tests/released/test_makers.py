"""Rows that a release stored before makers were recorded get theirs from their first run."""

import asyncio
from unittest.mock import patch

import pytest

from agentseek import erase_user
from runs import makers
from tests.support.releases import FORMAT_1, FORMAT_2, source_of
from threads.models import Thread

FILES = {
    "access.py": """
from langgraph_sdk import Auth

auth = Auth()

@auth.authenticate
async def authenticate(authorization):
    return authorization
""",
    "echo.py": """
from langgraph.graph import START, StateGraph

graph = StateGraph(dict).add_node("echo", lambda state: state).add_edge(START, "echo").compile()
""",
}
CONFIG = {"graphs": {"echo": "./echo.py:graph"}, "auth": {"path": "./access.py:auth"}}


def ids(rows, key):
    return {row[key] for row in rows}


@pytest.mark.parametrize(
    ("release", "database", "key"),
    [(FORMAT_1, "sqlite", ""), (FORMAT_2, "postgres", "k" * 32)],
    ids=["format 1", "format 2 with a key"],
)
def test_earlier_rows_are_their_first_users_or_else_shared(
    release, database, key, deploy, serve, services_for, tmp_path
):
    stored = {"DATABASE_URL": f"sqlite:///{tmp_path}/old.sqlite3", "LANGGRAPH_AES_KEY": key}
    stored |= services_for(database)
    code = source_of(release, tmp_path / "old")
    old = deploy(None, CONFIG, FILES, forks=False, PYTHONPATH=code, **stored).start()
    ann, bob = (old.client(authorization=name) for name in ("ann", "bob"))
    hers, unused = (ann.threads.create()["thread_id"] for _ in range(2))
    assistant, untried = (ann.assistants.create("echo")["assistant_id"] for _ in range(2))
    for client in (ann, bob):
        client.runs.wait(hers, assistant, input={"text": "a"})
    ann.runs.wait(hers, "echo", input={"text": "a"})
    copy = ann.http.post(f"/threads/{hers}/copy", json=None)["thread_id"]
    second = ann.http.post(f"/threads/{copy}/copy", json=None)["thread_id"]
    lent = ann.assistants.create("echo", metadata={"owner": "ann"})["assistant_id"]
    bob.runs.wait(hers, lent, input={"text": "a"})
    cron = ann.crons.create("echo", schedule="0 0 1 1 *")["cron_id"]
    old.server.stop()

    site = serve(None, CONFIG, FILES, **stored)
    ann, bob = (site.client(authorization=name) for name in ("ann", "bob"))

    assert ids(ann.threads.search(), "thread_id") == {hers, copy, second, unused}
    # The first format does not say that a thread is a copy.
    shared = {unused, copy, second} if release == FORMAT_1 else {unused}
    assert ids(bob.threads.search(), "thread_id") == shared
    his = ids(bob.assistants.search(), "assistant_id")
    assert (untried in his, ids(ann.assistants.search(), "assistant_id") - his) == (
        True,
        {assistant},
    )
    assert (ids(ann.crons.search(), "cron_id"), bob.crons.search()) == ({cron}, [])
    assert not any(erase_user("bob").values())
    erased = {"threads": 4 - len(shared), "assistants": 2, "crons": 1, "store_items": 0}
    assert erase_user("ann") == erased


def test_a_thread_that_the_background_has_not_reached_gets_its_maker_when_asked_for(serve):
    site = serve(None, CONFIG, FILES)
    ann = site.client(authorization="ann")
    asked, other = (ann.threads.create()["thread_id"] for _ in range(2))
    for thread in (asked, other):
        ann.runs.wait(thread, "echo", input={"text": "a"})
    Thread.objects.update(made_by=None, tenant=None)
    settling = makers.settling()

    stalled = lambda name, work: asyncio.ensure_future(asyncio.Future())  # noqa: E731
    with patch.multiple(makers, start_loop=stalled, _PATIENCE_SECONDS=0):
        site.call(settling.__aenter__())
    try:
        assert site.http(authorization="bob").get(f"/threads/{asked}").status_code == 404
        assert ann.runs.wait(asked, "echo", input={"text": "b"}) == {"text": "b"}
        assert site.client(authorization="bob").threads.search() == []
    finally:
        site.call(settling.__aexit__(None, None, None))
    assert Thread.objects.filter(made_by=None).count() == 1
    assert erase_user("ann")["threads"] == 2

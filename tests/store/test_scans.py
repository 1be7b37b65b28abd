"""Semantic search without pgvector, which keeps vectors in memory."""

import asyncio
import threading

import pytest
from langgraph.store.base import PutOp, SearchOp

from agentseek.core.db.bridge import atomic, bridge, db
from agentseek.store import scans
from agentseek.store.models import Embedding, items
from agentseek.store.store import project_store
from tests.process.support import SMALL
from tests.store.project import index_config
from tests.store.test_semantic_search import HERE, assert_ranks_as_in_memory, random_notes, scores
from tests.support.server import Deployment

PUT_ELSEWHERE = """
from agentseek.store.store import project_store
project_store().put(("notes",), "changed", {"text": "coffee"})
project_store().put(("notes",), "new", {"text": "tea"})
project_store().delete(("notes",), "deleted")
"""


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, open_store):
    store = open_store(request.param)
    store.configure(index=index_config(fields=["text", "tags[*]"]))
    return store


def cached():
    return len(scans._cache(project_store().embedder.setup.model_id, 16).entries)


def test_a_vector_is_read_from_the_database_once(store, monkeypatch):
    store.batch(random_notes(30))
    read, real = [], scans._read
    monkeypatch.setattr(scans, "_read", lambda ids, query: read.extend(ids) or real(ids, query))

    assert scores(store, "word1") == scores(store, "word1")
    store.put(HERE, "new", {"text": "word1"})

    assert scores(store, "word1")[0] == ("new", 1)
    assert sorted(read) == sorted(Embedding.objects.values_list("pk", flat=True))


@pytest.mark.processes
def test_a_search_sees_what_another_process_has_written(store):
    for key in ("changed", "deleted"):
        store.put(HERE, key, {"text": "tea"})
    assert scores(store, "tea") == [("deleted", 1), ("changed", 1)]

    Deployment(store.folder, **store.variables).shell(PUT_ELSEWHERE)

    assert [key for key, _ in scores(store, "tea")] == ["new", "changed"]
    assert scores(store, "coffee")[0] == ("changed", 1)


def test_a_vector_that_was_rolled_back_is_not_remembered(store):
    with pytest.raises(ZeroDivisionError), bridge().inline(), atomic():
        store.put(HERE, "k", {"text": "tea"})
        assert scores(store, "tea") == [("k", 1)]
        raise ZeroDivisionError

    store.put(HERE, "k", {"text": "coffee"})

    assert scores(store, "coffee") == [("k", 1)]


def test_equal_scores_are_paged_newest_first(store):
    for n in range(23):
        store.put(HERE, str(n), {"text": "green tea", "tags": ["milk"]})

    pages = [scores(store, "tea", limit=5, offset=offset) for offset in range(0, 25, 5)]

    assert [key for page in pages for key, _ in page] == [str(n) for n in reversed(range(23))]


def test_a_store_that_outgrows_the_cache_ranks_as_before(store, monkeypatch):
    monkeypatch.setattr(scans, "_CACHE_BYTES", 25 * (64 + scans._ENTRY_BYTES))
    monkeypatch.setattr(scans, "_AT_ONCE", 7)
    puts = list(random_notes(60))
    store.batch(puts)

    for prefix in ((), ("notes", "1"), ("notes", "2"), ()):
        assert_ranks_as_in_memory(store, puts, [SearchOp(prefix, None, 9, 3, "word1 word2")])
        assert cached() == 25


def test_replaced_vectors_leave_the_cache(store, monkeypatch):
    monkeypatch.setattr(scans, "BATCH", 10)
    for _ in range(12):
        store.batch([PutOp(HERE, str(n), {"text": f"word{n}"}) for n in range(10)])
        assert scores(store, "word3")[0] == ("3", 1)

    assert cached() <= 30


async def test_other_reads_are_served_while_searches_go_on(store, monkeypatch):
    await store.aput(HERE, "k", {"text": "tea"})
    has_begun, may_end, real = threading.Event(), threading.Event(), scans.best_scores

    def slowly(*arguments, **keywords):
        has_begun.set()
        assert may_end.wait(60)
        return real(*arguments, **keywords)

    monkeypatch.setattr(scans, "best_scores", slowly)
    searches = [asyncio.create_task(store.asearch(HERE, query="tea")) for _ in range(12)]
    try:
        assert await asyncio.to_thread(has_begun.wait, 60)
        for _ in range(20):
            assert await asyncio.wait_for(db(items().count), 20) == 1
    finally:
        may_end.set()

    assert [found[0].key for found in await asyncio.gather(*searches)] == ["k"] * 12


def test_a_project_with_no_index_does_not_load_numpy(deploy):
    project = deploy(files=SMALL, forks=False)
    code = (
        "import sys, agentseek.web.application, agentseek.process.runtime as r;"
        "r.Runtime(serves=True).open(migrates=True);"
        "from agentseek.store.store import project_store;"
        "project_store().search((), query='tea'); print('numpy' in sys.modules)"
    )

    assert project.shell(code).endswith("False")

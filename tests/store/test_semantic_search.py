import asyncio
import random

import pytest
from langgraph.store.base import PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from agentseek.core.db.bridge import atomic, bridge
from agentseek.core.db.sql import execute
from agentseek.core.errors import ConfigError, RequestError
from agentseek.store.store import project_store
from tests.store.embedders import by_words
from tests.store.project import index_config

HERE = ("notes",)
WORDS = [f"word{n}" for n in range(300)]
MAY_BE_MISSED = 100


@pytest.fixture(params=["sqlite", "postgres", "pgvector"])
def store(request, open_store):
    store = open_store(request.param)
    store.configure(index=index_config(fields=["text", "tags[*]"]))
    assert has_index() == (request.param == "pgvector")
    return store


def has_index():
    pgvector = project_store().pgvector
    return bool(pgvector and pgvector.has_index)


def scores(store, query, **more):
    found = store.search(HERE, query=query, **more)
    return [(item.key, item.score and round(item.score, 4)) for item in found]


def in_memory(puts):
    model = InMemoryStore(index={"embed": by_words, "dims": 16, "fields": ["text", "tags[*]"]})
    for put in puts:
        # It fails on a batch in which a text occurs twice.
        model.batch([put])
    return model


def assert_ranks_as_in_memory(store, puts, searches):
    model = in_memory(puts)
    for op, ours in zip(searches, store.batch(searches), strict=True):
        theirs = model.batch([op])[0]
        assert theirs
        assert [item.key for item in ours] == [item.key for item in theirs], op
        assert [x.score for x in ours] == pytest.approx([x.score for x in theirs], abs=1e-5)


def random_notes(count):
    dice = random.Random(1)
    for n in range(count):
        texts = [" ".join(dice.sample(WORDS, 4)) for _ in range(1 + dice.randint(0, 2))]
        value = {"text": texts[0], "tags": texts[1:], "n": n}
        yield PutOp(("notes", str(n % 3)), str(n), value)


def test_pages_rank_by_an_items_best_field_as_in_the_in_memory_store(store):
    puts = list(random_notes(60))
    store.batch(puts)

    searches = [
        SearchOp(prefix, filter, 4, offset, "word1 word2")
        for prefix in ((), ("notes", "1"))
        for filter in (None, {"n": {"$gte": 30}})
        for offset in (0, 4, 8)
    ]
    assert_ranks_as_in_memory(store, puts, searches)


def count_index_scans(op):
    """How often a search reads the HNSW index, by the counters of its own transaction."""

    def work():
        scans = "SELECT pg_stat_get_xact_numscans('agentseek_store_hnsw_16'::regclass)"
        with atomic():
            before = execute("default", scans)[0][0]
            project_store().batch([op])
            return execute("default", scans)[0][0] - before

    return bridge().call(work)


@pytest.mark.processes
def test_a_large_store_uses_the_index_and_still_fills_every_page(open_store):
    store = open_store("pgvector")
    store.configure(index=index_config(fields=["text"]))
    # What one scan of the index gives for "home" holds nothing from "away".
    puts = [
        PutOp((place, str(n % 200)), f"{place}{n}", {"text": f"{place} " * 9 + str(n), "n": n})
        for place, count in (("home", 1100), ("away", 2100))
        for n in range(count)
    ]
    store.batch(puts)

    searches = [
        SearchOp((), query="home"),
        SearchOp((), query="home", offset=995),
        SearchOp((), {"n": {"$gte": 50}}, query="home"),
        SearchOp(("away",), query="home"),
        SearchOp(("away",), {"n": {"$gte": 50}}, query="home", offset=10),
        SearchOp(("home", "7"), query="away"),
    ]
    model = in_memory(puts)
    for op, page in zip(searches, store.batch(searches), strict=True):
        [exact] = model.batch([op._replace(offset=0, limit=len(puts))])
        # The index is approximate: it may miss good items, so that slightly worse ones move up.
        near = {x.key: x.score for x in exact[op.offset : op.offset + op.limit + MAY_BE_MISSED]}
        found = {x.key: x.score for x in page}
        assert len(found) == min(op.limit, len(near)) > 0, op
        assert found == pytest.approx({key: near.get(key) for key in found}, abs=1e-5), op
        assert [*found.values()] == sorted(found.values(), reverse=True), op
    assert [count_index_scans(searches[n]) for n in (0, -1)] == [1, 0]


def test_a_put_chooses_its_fields_and_replaces_the_old_vectors(store):
    store.put(HERE, "k", {"text": "tea", "title": "coffee"})
    assert scores(store, "tea") == [("k", 1)]

    store.put(HERE, "k", {"text": "tea", "title": "coffee"}, index=["title"])
    assert scores(store, "coffee") == [("k", 1)] != scores(store, "tea")

    store.put(HERE, "k", {"text": "tea"}, index=False)
    assert scores(store, "tea") == [("k", None)]


def test_items_without_a_usable_vector_come_last_and_are_paged_too(store):
    store.configure()
    store.put(HERE, "before the index", {"text": "tea"})
    assert scores(store, "tea") == [("before the index", None)]
    store.configure(index=index_config("narrow", 8, fields=["text"]))
    store.put(HERE, "other dims", {"text": "tea"})
    store.configure(index=index_config(fields=["text"]))
    store.put(HERE, "zero vector", {"text": " "})
    store.put(HERE, "current", {"text": "tea"})

    pages = [scores(store, "tea", limit=1, offset=offset) for offset in range(5)]

    ranked = [("current", 1), ("zero vector", 0), ("other dims", None), ("before the index", None)]
    assert pages == [*([pair] for pair in ranked), []]


def test_a_model_too_wide_for_a_full_precision_index_works(store):
    had_index = has_index()
    store.configure(index=index_config("wide", 3072, fields=["text"]))
    for drink in ("tea", "coffee"):
        store.put(HERE, drink, {"text": drink})

    assert scores(store, "tea", limit=1) == [("tea", 1)]
    assert has_index() == had_index


def test_an_async_function_serves_sync_and_async_callers_on_one_loop(open_store):
    store = open_store("sqlite")
    store.configure(index=index_config("bound_to_a_loop", fields=["text"]))

    store.put(HERE, "sync", {"text": "tea"})
    asyncio.run(store.aput(HERE, "async", {"text": "coffee"}))

    assert scores(store, "coffee", limit=1) == [("async", 1)]
    assert asyncio.run(store.asearch(HERE, query="tea"))[0].key == "sync"


def test_an_embeddings_object_embeds_queries_in_its_own_way(open_store):
    store = open_store("sqlite")
    store.configure(index=index_config("opposites"))
    store.put(HERE, "k", {"b": 1, "a": 2})

    assert scores(store, '{"a": 2, "b": 1}') == [("k", -1)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("offline", r"raised ConnectionError\. The server's log has more\.$"),
        ("narrow", "8 numbers, but store.index.dims is 16"),
        ("not_finite", "NaN"),
        ("forgetful", "0 vectors for 1 texts"),
    ],
)
def test_a_failing_model_is_named_and_the_old_value_stays(open_store, name, cause):
    store = open_store("sqlite")
    store.put(HERE, "k", {"old": True})
    store.configure(index=index_config(name))

    with pytest.raises(RequestError, match=cause):
        store.put(HERE, "k", {"new": True})

    assert store.get(HERE, "k").value == {"old": True}


@pytest.mark.parametrize(
    ("embed", "cause"),
    [
        ("./missing.py:embed", "there is no file"),
        (index_config("NOT_A_MODEL")["embed"], "not a function or an Embeddings object"),
        ("no-such-provider:model/v1.5", "no-such-provider"),
    ],
)
def test_a_model_that_cannot_be_loaded_stops_the_start(open_store, embed, cause):
    store = open_store("sqlite")

    with pytest.raises(ConfigError, match=rf"langgraph\.json: store\.index\.embed: .*{cause}"):
        store.configure(index={"embed": embed, "dims": 16})

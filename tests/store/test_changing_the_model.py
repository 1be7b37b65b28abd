"""Vectors of two models never meet, and the background embeds each item again, once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.core.management import call_command
from langgraph.store.base import PutOp

from agentseek.core.db.bridge import atomic, bridge
from agentseek.store.models import IndexSetup, items
from agentseek.store.store import project_reindexer
from tests.encryption.support import WITH_KEY
from tests.store.project import index_config
from tests.support.server import Deployment
from tests.support.services import eventually

HERE = ("notes",)
PROVIDER = Path(__file__).with_name("provider.py")
ROOT = Path(__file__).parents[2]


def index(model, *fields):
    return {"embed": f"{PROVIDER}:{model}", "dims": 16, "fields": fields or ["text"]}


@pytest.fixture(params=["sqlite", "postgres", "pgvector"])
def any_store(request, open_store):
    return open_store(request.param)


def put(store, *texts, **more):
    store.batch(
        [PutOp(HERE, text, {"text": text, "title": f"on-{text}"}, **more) for text in texts]
    )


def matches(store, query):
    return [x.key for x in store.search(HERE, query=query, limit=999) if (x.score or 0) > 0.999]


def unscored(store):
    return sorted(x.key for x in store.search(HERE, query="any", limit=999) if x.score is None)


def paid(store):
    """What the provider has embedded since the last look."""
    (bill := store.folder / "bill").touch()
    lines = sorted(bill.read_text().splitlines())
    bill.unlink()
    return lines


def restart(store, *model):
    store.configure(index=index(*model))
    paid(store)


def as_an_earlier_release(store):
    """Drop all that the last release did not record, and upgrade."""
    call_command("migrate", "agentseek_store", "0003", verbosity=0)
    call_command("migrate", verbosity=0)


def test_another_models_vectors_are_not_compared_and_are_then_replaced(any_store):
    store = any_store
    restart(store, "first")
    put(store, "tea", "coffee")
    before = store.get(HERE, "tea")

    restart(store, "second")
    assert unscored(store) == ["coffee", "tea"]
    paid(store)
    store.catch_up()

    assert paid(store) == ["second coffee", "second tea"]
    assert matches(store, "tea") == ["tea"]
    assert (store.get(HERE, "tea"), store.count("embedding")) == (before, 2)


def test_a_restart_with_the_same_model_pays_for_nothing(store):
    restart(store, "first")
    put(store, "tea")

    restart(store, "first")
    store.catch_up()

    assert (paid(store), matches(store, "tea")) == ([], ["tea"])


def test_a_function_that_calls_another_model_is_noticed(store):
    restart(store, "first")
    put(store, "tea")

    (store.folder / "space").write_text("another")
    restart(store, "first")

    assert unscored(store) == ["tea"]
    store.catch_up()
    assert matches(store, "tea") == ["tea"]


def test_a_stand_in_that_knows_only_its_own_texts_works(open_store):
    store = open_store("sqlite")
    for drink in ("tea", "coffee"):
        restart(store, "knows_only_drinks")
        put(store, drink)

    assert [item.score for item in store.search(HERE, query="tea")] == [1, 0]


def test_items_from_before_the_index_are_embedded_as_their_put_asked(store):
    put(store, "tea")
    put(store, "secret", index=False)
    put(store, "coffee", index=["title"])
    put(store, "expired", ttl=1e-9)
    put(store, "odd", index=[7])

    restart(store, "first")
    store.catch_up()

    assert paid(store) == ["first on-coffee", "first tea"]
    assert matches(store, "on-coffee") == ["coffee"]


def test_a_change_of_fields_spares_a_put_that_named_its_own(store):
    restart(store, "first")
    put(store, "tea")
    put(store, "coffee", index=["text"])

    restart(store, "first", "title")
    store.catch_up()

    assert paid(store) == ["first on-tea"]
    assert (matches(store, "tea"), matches(store, "coffee")) == ([], ["coffee"])


def test_a_change_of_dims_is_caught_up_with(store):
    store.configure(index=index_config("narrow", 8, fields=["text"]))
    put(store, "tea")

    restart(store, "first")
    store.catch_up()

    assert matches(store, "tea") == ["tea"]


def test_encrypted_items_are_embedded_again_and_an_unreadable_one_is_passed_over(open_store):
    store = open_store("sqlite", **WITH_KEY)
    put(store, "tea", "damaged")
    moved = items().filter(key="tea").values_list("value", flat=True).get()
    items().filter(key="damaged").update(value=moved)

    restart(store, "first")
    store.catch_up()

    assert paid(store) == ["first tea"]
    assert store.count("embedding") == 1


@pytest.mark.parametrize("has_answered", [False, True])
def test_an_outage_is_waited_out_and_blamed_on_no_item(store, has_answered):
    put(store, "tea", "coffee")
    restart(store, "first")
    if has_answered:
        store.search(HERE, query="tea")
    (store.folder / "outage").touch()
    store.catch_up()

    (store.folder / "outage").unlink()
    store.catch_up()

    assert unscored(store) == []


def test_an_item_that_the_provider_refuses_holds_up_no_other_and_is_tried_ever_less(store):
    others = [str(number) for number in range(60)]
    put(store, "poison", *others)
    restart(store, "first")

    store.catch_up()
    assert paid(store) == sorted(f"first {text}" for text in others)
    assert unscored(store) == ["poison"]

    refusals = []
    for _ in range(3):
        store.catch_up()
        refusals.append(items().get(key="poison").refusals)
        store.wait(0.25)
    assert refusals == [1, 2, 2]


def test_a_put_or_a_delete_during_the_embedding_wins_and_a_second_process_waits(store):
    put(store, "slow", "deleted")
    restart(store, "first")
    (store.folder / "hold").touch()

    with ThreadPoolExecutor() as pool:
        working = pool.submit(store.catch_up)
        try:
            eventually((store.folder / "holding").exists)
            pool.submit(asyncio.run, project_reindexer().work()).result(30)
            store.put(HERE, "slow", {"text": "tea"})
            store.delete(HERE, "deleted")
        finally:
            (store.folder / "hold").unlink()
        working.result()

    assert paid(store) == ["first deleted", "first slow", "first tea"]
    assert (matches(store, "tea"), store.count("embedding")) == (["slow"], 1)


def test_the_older_process_of_a_deploy_gives_way_until_the_newer_is_gone(store):
    restart(store, "first")
    put(store, "tea")
    restart(store, "second")
    store.catch_up()
    IndexSetup.objects.update(used_until="2999-01-01T00:00Z")

    restart(store, "first")
    store.catch_up()
    assert paid(store) == []

    store.catch_up()
    assert paid(store) == ["first tea"]


def test_a_first_put_that_is_rolled_back_leaves_the_model_on_record(store):
    restart(store, "first")
    with pytest.raises(ZeroDivisionError), bridge().inline(), atomic():
        put(store, "coffee")
        raise ZeroDivisionError
    put(store, "tea")

    restart(store, "second")
    store.catch_up()

    assert paid(store) == ["second tea"]


@pytest.mark.slow
def test_earlier_vectors_that_the_model_reproduces_are_kept(any_store):
    store = any_store
    restart(store, "first")
    put(store, "coffee", index=["title"])
    put(store, "tea", *map(str, range(60)))
    put(store, "secret", index=False)
    as_an_earlier_release(store)

    restart(store, "first")
    store.catch_up()
    sampled = paid(store)

    assert len(sampled) <= 9 and "first secret" not in sampled
    assert unscored(store) == ["secret"]
    assert (matches(store, "tea"), matches(store, "on-coffee")) == (["tea"], ["coffee"])
    restart(store, "second")
    assert len(unscored(store)) == 63
    store.catch_up()
    assert unscored(store) == ["secret"]


@pytest.mark.slow
@pytest.mark.parametrize("now", ["first", "second"])
def test_earlier_vectors_of_two_models_are_all_replaced(open_store, now):
    store = open_store("sqlite")
    for model, drink in (("first", "tea"), ("second", "coffee")):
        restart(store, model)
        put(store, drink)
    as_an_earlier_release(store)

    restart(store, now)
    assert unscored(store) == ["coffee", "tea"]
    store.catch_up()

    assert (matches(store, "tea"), matches(store, "coffee")) == (["tea"], ["coffee"])


@pytest.mark.slow
def test_an_earlier_store_that_never_had_an_index_is_embedded(open_store):
    store = open_store("sqlite")
    put(store, "tea")
    as_an_earlier_release(store)

    restart(store, "first")
    store.catch_up()

    assert matches(store, "tea") == ["tea"]


@pytest.mark.processes
def test_a_server_that_is_killed_half_way_is_followed_by_one_that_finishes(
    tmp_path, database, services_for
):
    variables = services_for(database) | {"LEASE_SECONDS": 1, "PYTHONPATH": ROOT}
    texts = [*map(str, range(60)), "slow"]
    with Deployment(tmp_path, "main", **variables) as deployment:
        with deployment.start().client() as client:
            for text in texts:
                client.store.put_item(HERE, text, {"text": text})
        deployment.server.stop()

    (tmp_path / "hold").touch()
    config = {"store": {"index": index("first")}}
    with Deployment(tmp_path, config=config, **variables) as deployment:
        deployment.start()
        eventually((tmp_path / "holding").exists)
        deployment.server.kill()
        (tmp_path / "hold").unlink()
        with deployment.start().client() as client:
            eventually(lambda: len(paid_so_far(tmp_path)), len(texts))

            def scores():
                found = client.store.search_items(HERE, query="query", limit=99)["items"]
                return [item["score"] is not None for item in found]

            eventually(scores, [True] * len(texts))

    assert paid_so_far(tmp_path) == sorted(f"first {text}" for text in texts)


def paid_so_far(folder):
    (folder / "bill").touch()
    return sorted(x for x in (folder / "bill").read_text().splitlines() if x != "first query")

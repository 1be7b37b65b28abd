import copy
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from uuid import UUID

import pytest
from django.db import transaction
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore

from agentseek.store.models import items
from agentseek.store.store import project_store
from tests.store.project import index_config


def keys(store, prefix=(), **query):
    return sorted(item.key for item in store.search(prefix, limit=100, **query))


async def test_whatever_json_holds_comes_back_exactly(store):
    value = {"z": "\0\ud800", "\0": [10**400, 1e22, -0.0, float("nan"), float("inf")], "a": True}

    await store.aput(("n",), "k", value)

    assert repr((await store.aget(("n",), "k")).value) == repr(value)
    assert keys(store, filter={"z": "\0\ud800"}) == ["k"]
    assert keys(store, filter={"z": "\ufffd\ufffd"}) == []


def test_other_python_values_take_their_json_form(store):
    store.put(("n",), "k", {"day": date(2030, 1, 2), "id": UUID(int=1), "pair": (1, 2)})

    expected = {"day": "2030-01-02", "id": str(UUID(int=1)), "pair": [1, 2]}
    assert store.get(("n",), "k").value == expected
    assert keys(store, filter={"id": UUID(int=1), "pair": (1, 2)}) == ["k"]


def test_replacing_an_item_keeps_its_creation_time_and_lists_it_first(store):
    for key in "abc":
        store.put(("n",), key, {})
    before = store.get(("n",), "a")

    store.put(("n",), "a", {"new": True})

    after = store.get(("n",), "a")
    assert before.created_at == after.created_at < after.updated_at
    assert [store.search(("n",), limit=1, offset=n)[0].key for n in range(3)] == ["a", "c", "b"]


def test_what_cannot_be_ordered_against_the_operand_does_not_match(store):
    values = ["2030-01-02", "a", "B", "\0", 7, "8", "9e99999", None, [9], {"v": 9}, float("nan")]
    store.batch([PutOp(("n",), repr(value), {"v": value}) for value in values])
    store.put(("n",), "missing", {})

    def above(operand):
        return {item.value["v"] for item in store.search((), filter={"v": {"$gt": operand}})}

    assert above(5) == above("5") == {7, "8"}
    assert above("B") == {"a"}
    assert above("2030-01-01") == {"2030-01-02", "8", "9e99999", "B", "a"}


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (PutOp(("n",), "k\0", {}), "key: it holds NUL"),
        (PutOp(("n",), "é" * 1537, {}), "key: it takes more than"),
        (PutOp(("n" * 1025,), "k", {}), "namespace: it must take"),
        (PutOp(("\ud800",), "k", {}), "surrogate"),
        (PutOp(("a.b",), "k", {}), "periods"),
        (PutOp(("n",), "k", {"v": object()}), "item 'k' in 'n': it cannot be written as JSON"),
        (PutOp(("n",), "k", {}, ttl=float("nan")), "ttl: expected a positive"),
    ],
)
def test_one_bad_put_is_named_and_its_batch_writes_nothing(store, op, cause):
    with pytest.raises(ValueError, match=cause):
        store.batch([PutOp(("n",), "good", {}), op])

    assert store.count("item") == 0


@pytest.mark.parametrize(
    ("filter", "cause"),
    [
        ({"a": {"$in": [1]}}, "not an operator"),
        ({"a": {"$gt": None}}, "takes a number or a string"),
        ({"a": float("inf")}, "not a finite number"),
        ({str(n): n for n in range(501)}, "more than 500"),
    ],
)
def test_a_filter_that_cannot_be_obeyed_is_refused(store, filter, cause):
    with pytest.raises(ValueError, match=cause):
        store.search((), filter=filter)


def test_deleting_a_namespace_takes_all_below_it_and_spares_its_neighbours(store):
    store.configure(index=index_config())
    store.batch([PutOp(("ann", "notes"), str(n), {}) for n in range(600)])
    for label in ("ann", "anna", "Ann"):
        store.put((label,), label, {})

    assert items().under(("ann",)).erase(limit=1000) == 601

    assert keys(store) == ["Ann", "anna"]
    assert store.count("embedding") == 2


def test_deleting_a_namespace_is_part_of_the_callers_transaction(store):
    store.put(("ann",), "k", {})

    with transaction.atomic():
        assert items().under(("ann",)).erase() == 1
        transaction.set_rollback(True)

    assert keys(store) == ["k"]


def contend():
    store = copy.deepcopy(project_store())

    def work(turn):
        values = {n: None if (n + turn) % 3 == 0 else {"turn": turn} for n in range(6)}
        order = sorted(values, reverse=turn % 2)
        store.batch([PutOp(("n",), str(n), values[n], ttl=5) for n in order])
        store.search(("n",), query="turn")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(36)))


@pytest.mark.slow
def test_concurrent_batches_on_the_same_items_leave_one_vector_for_each(store):
    store.configure(index=index_config())

    contend()

    scored = [item for item in store.search((), query="turn") if item.score is not None]
    assert store.count("item") == store.count("embedding") == len(scored) > 0


@pytest.mark.parametrize("value", ["text", 5, [["a", 1]], [1, 2]])
def test_a_value_that_is_no_mapping_is_taken_if_langgraphs_own_store_takes_it(store, value):
    reference = InMemoryStore()
    try:
        reference.put(("n",), "k", value)
    except (TypeError, ValueError):
        with pytest.raises(ValueError, match="store item 'k' in 'n': expected a mapping"):
            store.put(("n",), "k", value)
    else:
        store.put(("n",), "k", value)
        assert store.get(("n",), "k").value == reference.get(("n",), "k").value
        assert keys(store, filter={"b": 1}) == []

import pytest

from agentseek.store.models import items
from agentseek.store.store import project_store, sweep_expired
from tests.store.project import index_config
from tests.support.in_process import InProcess
from tests.support.services import eventually

HERE = ("notes",)


def alive(store):
    return sorted(item.key for item in store.search((), refresh_ttl=False))


def test_an_expired_item_shows_in_no_read_before_it_is_swept(store):
    store.configure(index=index_config())
    store.put(HERE, "k", {"a": 1}, ttl=10)

    store.wait(11)

    assert store.get(HERE, "k") is None
    assert store.search(HERE) == store.search(HERE, query="a") == store.list_namespaces() == []
    assert store.count("item") == 1


def test_the_default_applies_unless_the_put_has_its_own(store):
    store.configure(ttl={"default_ttl": 10})
    store.put(HERE, "default", {})
    store.put(HERE, "longer", {}, ttl=30)
    store.put(HERE, "none", {}, ttl=None)
    store.put(HERE, "huge", {}, ttl=1e300)

    store.wait(11)
    assert alive(store) == ["huge", "longer", "none"]
    store.wait(20)
    assert [item.key for item in store.search(HERE)] == ["huge", "none"]


@pytest.mark.parametrize(
    ("on_read", "asked", "is_renewed"),
    [(True, None, True), (True, False, False), (False, None, False), (False, True, True)],
)
def test_a_read_renews_what_it_returns_if_so_configured_or_asked(store, on_read, asked, is_renewed):
    store.configure(ttl={"default_ttl": 10, "refresh_on_read": on_read})
    for key in ("got", "found", "unread"):
        store.put(HERE, key, {"name": key})

    store.wait(6)
    store.get(HERE, "got", refresh_ttl=asked)
    store.search(HERE, filter={"name": "found"}, refresh_ttl=asked)

    store.wait(6)
    assert alive(store) == (["found", "got"] if is_renewed else [])
    store.wait(6)
    assert alive(store) == []


def test_a_put_over_an_expired_item_makes_a_new_one(store):
    store.put(HERE, "k", {}, ttl=10)
    store.wait(11)

    store.put(HERE, "k", {})

    store.wait(1000)
    item = store.get(HERE, "k")
    assert item.created_at == item.updated_at


def test_sweeping_deletes_expired_items_and_their_vectors_a_batch_at_a_time(store):
    store.configure(index=index_config())
    for key, ttl in zip("abcdefg", [1, 1, 1, 1, 1, 60, None], strict=True):
        store.put(HERE, key, {}, ttl=ttl)
    store.wait(2)

    assert [sweep_expired(3) for _ in range(3)] == [3, 2, 0]

    assert alive(store) == ["f", "g"]
    assert store.count("item") == store.count("embedding") == 2


def test_a_server_sweeps_with_no_setting(tmp_path):
    with InProcess(tmp_path, "main") as server:
        server.migrate()
        project_store().put(HERE, "k", {}, ttl=1e-9)

        server.start()

        eventually(items().count, 0)

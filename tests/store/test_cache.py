"""`langgraph_sdk.cache`, through the SDK's own functions."""

import asyncio
from datetime import timedelta
from itertools import count

import pytest
from django.utils import timezone
from pydantic import BaseModel

from agentseek.store.cache import sweep_cache
from agentseek.store.models import CacheEntry
from tests.support.features import needs_sdk_cache
from tests.support.services import eventually

pytestmark = needs_sdk_cache

HOUR = timedelta(hours=1)
GRAPH = """
from langgraph.func import entrypoint
from langgraph_sdk.cache import cache_get, cache_set

@entrypoint()
async def visit(given):
    await cache_set("visits", visits := (await cache_get("visits") or 0) + 1)
    return {"visits": visits}
"""


@pytest.fixture
def server(serve):
    return serve("manual")


@pytest.fixture
def cache(server):
    from langgraph_sdk import cache

    return cache


@pytest.fixture
def loader():
    numbers = count(1)

    async def load():
        await asyncio.sleep(0.01)
        return next(numbers)

    return load


def test_processes_share_it_over_restarts_beside_an_installed_langgraph_api(deploy):
    stub = {"stubs/langgraph_api/__init__.py": "raise KeyError('DATABASE_URI')"}
    project = deploy(
        config={"graphs": {"g": "./graph.py:visit"}},
        files={"graph.py": GRAPH, **stub},
        PYTHONPATH="stubs",
        forks=False,
    )

    for visits in (1, 2):
        project.serve()
        assert project.client().runs.wait(None, "g", input={}) == {"visits": visits}


def test_a_value_expires_after_a_day_at_most_and_is_swept(server, cache):
    server.call(cache.cache_set("long", {"a": [1]}, ttl=1000 * HOUR))
    server.call(cache.cache_set("short", "b", ttl=timedelta(microseconds=1)))

    found = [server.call(cache.cache_get(key)) for key in ("long", "short", "unknown")]

    assert found == [{"a": [1]}, None, None]
    sweep_cache(10)
    assert CacheEntry.objects.get().expires_at <= timezone.now() + 24 * HOUR
    with pytest.raises(ValueError, match="cache: it cannot be written as JSON"):
        server.call(cache.cache_set("odd", object()))


def test_swr_is_fresh_then_stale_then_expired(server, cache, loader):
    def ask(**ages):
        result = server.call(cache.swr("key", loader, **ages))
        return result.status, result.value

    assert [ask(fresh_for=HOUR), ask(fresh_for=HOUR)] == [("miss", 1), ("fresh", 1)]
    assert ask() == ("stale", 1)
    eventually(lambda: ask(fresh_for=HOUR), ("fresh", 2))
    assert ask(max_age=timedelta(microseconds=1)) == ("expired", 3)


def test_callers_share_one_load_and_can_mutate_a_model(server, cache, loader):
    class Plan(BaseModel):
        seats: int

    async def load():
        return Plan(seats=await loader())

    async def ask():
        return await cache.swr("key", load, fresh_for=HOUR, model=Plan)

    async def together():
        return await asyncio.gather(ask(), ask(), ask())

    first, *others = server.call(together())

    assert [result.value.seats for result in (first, *others)] == [1, 1, 1]
    assert server.call(first.mutate()) == Plan(seats=2)
    server.call(first.mutate(Plan(seats=9)))
    assert server.call(ask()).value == Plan(seats=9)

"""With a key, no stored digest confirms a guess, and what was stored under any other is found."""

import asyncio
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from uuid import NAMESPACE_OID, UUID, uuid5

import pytest
from django.db import connection
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import agentseek
from agentseek.core.fingerprints import fingerprint
from agentseek.store.cache import cache_get, cache_set
from agentseek.store.models import CacheEntry
from checkpoints.models import Write
from runs.idempotency.models import UsedKey
from runs.models import Run
from runs.once.models import FinishedTask, SavedResult
from tests.encryption.support import NEW_KEY, OLD_KEY, rekey
from tests.gateways.support import rpc, says
from tests.support.in_process import InProcess

QUESTION = "Is it haemochromatosis?"
KEY = {"LANGGRAPH_AES_KEY": OLD_KEY}
ROTATED = {"LANGGRAPH_AES_KEY": NEW_KEY, "LANGGRAPH_AES_FALLBACK_KEYS": OLD_KEY}
STRICT = {"config": {"encryption": {"path": "./tenants.py:everything"}}}
CONTEXT = {"X-Encryption-Context": '{"tenant_id": "a"}'}


class Shop:
    """Its graph pays twice in a subgraph, which then asks for ever."""

    def __init__(self, tmp_path, database):
        self.tmp_path, self.database = tmp_path, database
        self.payments, self.outside_keys, self.cached = [], set(), []

        @agentseek.once
        def pay(amount):
            self.payments.append(amount)

        def first(state):
            pay(5)

        async def second(state):
            await pay(5)
            self.outside_keys.add(agentseek.idempotency_key())
            self.cached.append(await cache_get("a token"))
            await cache_set("a token", len(self.cached))
            while True:
                interrupt(QUESTION)

        inner = StateGraph(MessagesState).add_sequence([first, second]).add_edge(START, "first")
        outer = StateGraph(MessagesState).add_node("inner", inner.compile())
        echo = StateGraph(MessagesState).add_node("echo", lambda state: {"messages": "hello"})
        self.graphs = {
            "shop": outer.add_edge(START, "inner").compile(),
            "echo": echo.add_edge(START, "echo").compile(),
        }

    @contextmanager
    def served(self, config=None, **variables):
        folder, variables = Path(mkdtemp(dir=self.tmp_path)), variables | {"graphs": self.graphs}
        with InProcess(folder, "sealed", config, DATABASE_URL=self.database, **variables) as server:
            yield server.start()

    def visit(self, server):
        """The same requests each time, and one more answer."""
        http, thread = server.http(**CONTEXT), UUID(int=1)
        start = {"assistant_id": "shop", "input": says("hello"), "if_not_exists": "create"}
        path, key = f"/threads/{thread}/runs", {"Idempotency-Key": "order-1"}
        run = http.post(path, json=start, headers=key).json()["run_id"]
        http.get(f"{path}/{run}/join")
        assert http.post(path, json=start | {"input": {}}, headers=key).status_code == 422
        again = http.post(f"{path}/wait", json={"assistant_id": "shop", "command": {"resume": 1}})
        assert again.json()["__interrupt__"][0]["value"] == QUESTION
        [echo] = server.client().assistants.search(graph_id="echo")
        message = {"role": "user", "messageId": "1", "contextId": "1"}
        message["parts"] = [{"kind": "text", "text": "hello"}]
        rpc(http, f"/a2a/{echo['assistant_id']}", "message/send", message=message)
        return run


def stored_digests():
    calls = SavedResult.objects.values_list("pk", flat=True)
    return {
        "calls": {call_id[32:] for call_id in calls},
        "arguments": set(SavedResult.objects.values_list("arguments_hash", flat=True)),
        "finished": {x[32:] for task in FinishedTask.objects.all() for x in task.calls},
        "keys": set(UsedKey.objects.values_list("pk", flat=True)),
        "requests": set(UsedKey.objects.values_list("request_hash", flat=True)),
        "cache": set(CacheEntry.objects.values_list("pk", flat=True)),
        "questions": {table for table in ("run", "copiedrecord") if shows_question(table)},
    }


def shows_question(table):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT left_by FROM agentseek_runs_{table}")
        return any(fingerprint(QUESTION)[:16] in str(value) for (value,) in cursor.fetchall())


def in_common(one, other):
    return {name for name in one if one[name] & other[name]}


@pytest.fixture
def shop(tmp_path, database):
    return Shop(tmp_path, database)


@pytest.mark.parametrize("way", [KEY, STRICT], ids=["key", "handlers"])
def test_no_digest_is_one_that_anybody_could_compute(tmp_path, way):
    def digests(name, **variables):
        shop = Shop(tmp_path, f"sqlite:///{tmp_path}/{name}.sqlite3")
        with shop.served(**variables) as server:
            shop.visit(server)
            server.http(**CONTEXT).post(f"/threads/{UUID(int=1)}/copy")
            return stored_digests() | {"a2a": {Run.objects.get(graph_id="echo").pk}}

    plain = digests("plain")

    assert in_common(plain, digests("plain-again")) == plain.keys()
    assert plain["questions"] == {"run", "copiedrecord"}
    assert in_common(plain, digests("sealed", **way)) == set()


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
@pytest.mark.slow
def test_nothing_happens_twice_as_keys_come_and_go(shop):
    with shop.served() as server:
        runs = {shop.visit(server)}
        server.http().post(f"/threads/{UUID(int=1)}/copy")
        plain = stored_digests()
    with shop.served(**KEY) as server:
        runs.add(shop.visit(server))
        rekey()
        assert in_common(plain, stored_digests()) == set()
        runs.add(shop.visit(server))
    with shop.served(**ROTATED) as server:
        runs.add(shop.visit(server))
        assert "no longer needed" in rekey()
    for way in ({}, STRICT):
        with shop.served(LANGGRAPH_AES_KEY=NEW_KEY, **way) as server:
            runs.add(shop.visit(server))
            assert Run.objects.filter(graph_id="echo").count() == 1

    assert (shop.payments, len(runs), len(shop.outside_keys)) == ([5, 5], 1, 1)
    assert shop.cached == [None, *range(1, 7)]


@pytest.mark.slow
def test_a_cached_value_outlasts_rekey(shop):
    with shop.served() as server:
        shop.visit(server)
    with shop.served(**KEY) as server:
        rekey()

        assert server.call(cache_get("a token")) == 2


def test_the_number_of_a_parallel_call_is_not_stored_under_a_digest_of_its_input(serve):
    @task
    async def look_up(name):
        return name

    async def work(state):
        queue = iter([state["messages"][0].content])

        async def worker(queue):
            for name in queue:
                await look_up(name)
                await look_up(name)

        await asyncio.gather(worker(queue), worker(queue))
        interrupt("Go on?")

    graph = StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile()
    client = serve(graphs={"work": graph}, **KEY).client()
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "work", input=says("Ada"))

    [running] = client.threads.get_state(thread)["tasks"]
    ids = set(Write.objects.filter(channel="__call_number__").values_list("task_id", flat=True))
    counter = f"{running['id']} call_counter"
    assert ids == {str(uuid5(NAMESPACE_OID, repr((counter, n)))) for n in (0, 1)}

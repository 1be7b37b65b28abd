"""What goes in comes out, and what cannot go in is refused by name."""

import copy
import json
import math
import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import Interrupt, Send
from pydantic import BaseModel

from agentseek import DjangoSaver
from agentseek.core.config.file import Serde
from checkpoints.operations import Put
from checkpoints.serde import serde_for
from tests.checkpoints.support import checkpoint_of, noise, on, put
from tests.support.features import needs_msgpack_allowlist


class Order(BaseModel):
    item: str


@pytest.fixture
def memory():
    with DjangoSaver(":memory:") as saver:
        yield saver


@pytest.mark.parametrize(
    "config",
    [
        {},
        pytest.param(
            {"pickle_fallback": False, "allowed_msgpack_modules": None},
            marks=needs_msgpack_allowlist,
        ),
    ],
    ids=str,
)
def test_the_projects_serializer_takes_whatever_json_can_hold(source, config):
    huge = -(10**5000)
    call = {"name": "f", "args": {"n": 2**64}, "id": "1"}
    exact = {
        "nul": {"a\0": "b\0"},
        "huge": [huge, AIMessage("", tool_calls=[call]), Send("node", 2**70)],
        "question": Interrupt(2**70, id="1"),
    }
    values = exact | {"nan": math.nan, "half": "\ud800", "half_key": {"\udfff": 1}}
    with DjangoSaver(source, serde_for(Serde(**config))) as saver:
        stored = put(saver, on("t"), values, **{"k\ud800": 1, "big": 10**400, "nan": math.nan})
        saver.put_writes(stored, [*values.items(), ("bad\0\ud800", 1)], "task", "\0")
        found = saver.get_tuple(on("t"))

    written = {channel: value for _, channel, value in found.pending_writes}
    for read in (found.checkpoint["channel_values"], written):
        assert all(read[name] == exact[name] for name in exact)
        assert math.isnan(read["nan"])
        assert read["half"] == "?"
        assert list(read["half_key"].values()) == [1]
    assert found.metadata["big"] == 10**400


@needs_msgpack_allowlist
def test_the_projects_serializer_obeys_its_settings(monkeypatch):
    def through(value, **config):
        serde = serde_for(Serde(**config))
        return serde.loads_typed(serde.dumps_typed(value))

    order = Order(item="tea")
    assert through(order) == order
    assert through(order, allowed_msgpack_modules=None) == {"item": "tea"}
    assert through(order, allowed_msgpack_modules=[[__name__, "Order"]]) == order
    assert through(range(3)) == range(3)
    with pytest.raises(TypeError):
        through(range(3), pickle_fallback=False)
    monkeypatch.setattr("langgraph.checkpoint.serde._msgpack.STRICT_MSGPACK_ENABLED", True)
    assert through(order) == {"item": "tea"}
    assert through(order, allowed_msgpack_modules=True) == order


def test_metadata_is_exact_and_searchable_but_holds_no_credentials(saver):
    config = on("t", model="small", openai_api_key="sk-1", __private="x", max_tokens=5)
    config["metadata"] = {"Authorization": "Bearer 1", "note": "a\0b"}
    put(saver, config, {}, ratio=1e22, flag=True, nested={"b": [1], "a": None})
    put(saver, on("t"), {}, flag=1, nested={"b": [1]})

    def matching(**wanted):
        return [x.metadata for x in saver.list(None, filter=wanted)]

    expected = {"model": "small", "max_tokens": 5, "note": "a\0b", "ratio": 1e22, "flag": True}
    expected["nested"] = {"a": None, "b": [1]}
    assert matching(note="a\0b") == matching(flag=True) == [expected]
    assert matching(nested=expected["nested"], model="small") == [expected]
    assert type(matching(ratio=1e22)[0]["ratio"]) is float
    assert matching(flag="true") == matching(**{"' OR 1=1 --%s": 1}) == []


def test_a_listing_of_many_pages_misses_nothing_though_threads_share_ids(saver):
    config = on("a")
    for step in range(70):
        config = put(saver, config, {}, step=step)
    saver.copy_thread("a", "b")
    saver.copy_thread("a", "c")

    found = [(x.metadata["step"], x.config["configurable"]["thread_id"]) for x in saver.list(None)]

    assert found == [(step, thread_id) for step in range(69, -1, -1) for thread_id in "cba"]
    assert len(list(saver.list(None, limit=101))) == 101
    assert list(saver.list(None, limit=0)) == []


def test_the_checkpoints_of_one_listing_share_nothing_that_can_change(memory):
    message = AIMessage(noise(1), id="1", tool_calls=[{"name": "f", "args": {"a": [1]}, "id": "c"}])
    put(memory, put(memory, on("t"), {"messages": [message]}), {"messages": [message]})
    newer, older = (x.checkpoint["channel_values"]["messages"][0] for x in memory.list(on("t")))

    newer.tool_calls[0]["args"]["a"].append(2)
    newer.additional_kwargs["seen"] = True

    assert older == message
    assert older.model_dump() == message.model_dump()


def test_a_value_is_captured_when_it_is_handed_over(memory):
    values = {"list": [1], "bytes": bytearray(b"a")}
    operation = copy.copy(memory)._of_checkpoint(Put(on("t"), checkpoint_of(values), {}, {}))
    values["list"].append(2)
    values["bytes"] += b"b"

    memory._database.writer.write_sync(operation)

    assert memory.get(on("t"))["channel_values"] == {"list": [1], "bytes": b"a"}


def test_ids_are_free_text_and_namespaces_of_any_length(saver):
    config = on("user-123:session-456 'é' %s", checkpoint_ns=noise("deep", 20_000))
    stored = put(saver, config, {"x": 1})
    saver.put_writes(stored, [("x", 2)], "task")

    assert [(x.config, x.pending_writes) for x in saver.list(None)] == [
        (stored, [("task", "x", 2)])
    ]
    assert saver.get_tuple(on("t", checkpoint_id="\0")) is None


def test_a_serializer_of_ones_own_sees_every_value(source):
    class Json:
        def dumps_typed(self, obj):
            return "backwards", json.dumps(obj).encode()[::-1]

        def loads_typed(self, data):
            assert data[0] == "backwards"
            return json.loads(data[1][::-1])

    values = {"small": (1, 2), "large": noise(1, 5000)}
    with DjangoSaver(source, Json()) as saver:
        put(saver, put(saver, on("t"), values), values)
    with DjangoSaver(source, Json()) as saver:
        read = [x.checkpoint["channel_values"] for x in saver.list(on("t"))]

    assert read == [values | {"small": [1, 2]}] * 2


def test_mistakes_are_named_and_store_nothing(memory):
    parent = put(memory, on("t"), {})
    mistakes = {
        "thread_id is required": lambda: memory.get_tuple({"configurable": {}}),
        "A thread_id is": lambda: put(memory, {}, {}),
        "without NUL": lambda: put(memory, on("a\0"), {}),
        "checkpoint_id": lambda: memory.put_writes(on("t"), [("x", 1)], "task"),
        "'lock' cannot": lambda: put(memory, parent, {"fine": 1, "lock": threading.Lock()}),
        "'mutex' cannot": lambda: memory.put_writes(parent, [("mutex", threading.Lock())], "task"),
        "before its parent": lambda: memory.put(parent, checkpoint_of({}) | {"id": "0"}, {}, {}),
        "not 'oldest'": lambda: memory.prune(["t"], strategy="oldest"),
        "list of ids": lambda: memory.prune("t", strategy="delete"),
    }
    before = memory.get_stats()

    for message, mistake in mistakes.items():
        with pytest.raises((ValueError, TypeError), match=message):
            mistake()

    assert memory.get_stats() == before

import random
from datetime import UTC, datetime
from enum import Enum
from uuid import UUID

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from checkpoints.message_lists import MessageLists
from checkpoints.serde import TolerantSerializer


class Colour(str, Enum):  # noqa: UP042
    RED = "red"


class OwnMessage(AIMessage):
    mood: str = "calm"


MOMENT, KEY = datetime(2020, 1, 1, tzinfo=UTC), UUID(int=1)
# Among them are pairs that would look the same as plain data.
VALUES = ["red", Colour.RED, MOMENT, MOMENT.isoformat(), KEY, str(KEY), 1, 1.0, True, b"1", "1"]
VALUES += [[1], (1,), {1}, {1: 1}, {"1": 1}, None, HumanMessage("inner")]


def test_a_list_gets_the_serializers_own_bytes_however_it_is_changed_in_place():
    chance, serde, lists = random.Random(1), TolerantSerializer(), MessageLists()
    messages = [HumanMessage("hi") for _ in range(5)]
    for _ in range(400):
        message, value = chance.choice(messages), chance.choice(VALUES)
        match chance.randrange(20):
            case 0:
                messages.append(chance.choice([AIMessage, HumanMessage, OwnMessage])("hi"))
            case 1:
                messages.append(ToolMessage("hi", tool_call_id="1", artifact=value))
            case 2:
                message.extra = value
            case _:
                message.additional_kwargs["key"] = value

        assert lists.dump(serde, messages) == serde.dumps_typed(messages)


def test_a_message_is_dumped_and_validated_once_and_each_reader_gets_its_own(monkeypatch):
    serde, lists, asked = TolerantSerializer(), MessageLists(), []
    messages = [AIMessage(f"reply {n}", additional_kwargs={"seen": [n]}) for n in range(5)]
    stored = lists.dump(serde, messages)
    for _ in range(2):
        lists.load(serde, stored)[0].additional_kwargs["seen"].append("changed")
    for name in ("dumps_typed", "loads_typed"):
        monkeypatch.setattr(serde, name, asked.append)

    assert (lists.dump(serde, messages), lists.load(serde, stored)) == (stored, messages)
    assert asked == []

import base64
import math
import re
import sys
from asyncio import CancelledError
from collections import UserDict
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from pydantic import BaseModel, Field, PlainSerializer, SecretStr
from pydantic.dataclasses import dataclass as pydantic_dataclass

from agentseek.core.encoding import describe_error, dumps, jsonable, parse_body, searchable
from agentseek.core.http.schemas import check_storable
from tests.core.values.support import SEEDED, nested
from tests.support.api import strict_json

TEXT = st.text(st.characters() | st.sampled_from("\0\ud800\udfff\u2028\\u0"))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.binary()
VALUES = st.recursive(
    SCALARS | st.frozensets(st.integers(), max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(TEXT, inner),
    max_leaves=12,
)


def shown(value):
    match value:
        case str():
            return re.sub("[\ud800-\udfff]", "\ufffd", value)
        case float() if not math.isfinite(value):
            return None
        case bytes():
            return base64.b64encode(value).decode()
        case list() | tuple() | frozenset():
            return [shown(item) for item in value]
        case dict():
            return {shown(key): shown(item) for key, item in value.items()}
    return value


@SEEDED
@given(VALUES)
@pytest.mark.slow
def test_any_value_becomes_one_line_of_json_by_the_stated_rules(value):
    text = dumps(value)

    assert b"\n" not in text
    assert strict_json(text.decode()) == parse_body(text) == shown(value)


@SEEDED
@given(st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)))
@pytest.mark.slow
def test_a_searchable_copy_fits_a_column(value):
    assert check_storable(searchable(value)) == searchable(value)


def test_a_message_is_its_model_dump():
    call = {"name": "f", "args": '{"a": 1}', "id": "1", "index": 0}
    messages = [AIMessageChunk("a", tool_call_chunks=[call]), ToolMessage("b", tool_call_id="1")]

    assert jsonable(messages) == [message.model_dump() for message in messages]


def test_a_cycle_or_an_abyss_is_cut_off():
    cycle = [1]
    cycle.append(cycle)

    assert jsonable(cycle) == [1, None]
    assert b'{"a":null}' in dumps(nested(5000))


def test_an_object_shows_neither_its_repr_nor_its_private_fields():
    class Client:
        def __repr__(self):
            return "Client(key='hunter2')"

    @dataclass
    class Account:
        number: int
        _key: str = "hunter2"

    assert jsonable([Client(), Account(1)]) == ["<Client>", {"number": 1}]
    assert jsonable(Account(10**40)) == {"number": 10**40}


def test_an_object_that_cannot_be_printed_is_named():
    class Broken(Exception):
        def __str__(self):
            raise RuntimeError

    class Mute:
        __str__ = Broken.__str__

    assert jsonable(Mute()) == "<Mute>"
    assert describe_error(Broken()) == {"error": "Broken", "message": "<Broken>"}


def test_a_model_has_its_own_json_form_with_its_masks():
    class Card(BaseModel, frozen=True):
        number: Annotated[str, PlainSerializer(lambda _: "****", when_used="json")]
        pin: SecretStr
        note: str = Field("private", exclude=True)

    class Wallet(BaseModel):
        cards: set[Card]

    class Private(AIMessage):
        cost: int = Field(3, exclude=True)

    @pydantic_dataclass
    class Login:
        name: str
        password: str = Field("hunter2", exclude=True)

    wallet = Wallet(cards={Card(number="4242", pin="1234")})

    assert jsonable(wallet) == {"cards": [{"number": "****", "pin": "**********"}]}
    assert jsonable([wallet, 10**40]) == [jsonable(wallet), 10**40]
    assert "cost" not in jsonable(Private("hi"))
    assert jsonable(Login("ada")) == {"name": "ada"}


def test_one_odd_field_does_not_spoil_its_model_or_lose_its_mask():
    class Odd(BaseModel):
        fine: int
        image: bytes
        client: Any
        secret: Annotated[str, PlainSerializer(lambda _: 1 / 0)]

    found = jsonable(Odd(fine=1, image=b"\xff", client=object(), secret="hunter2"))

    assert found == {"fine": 1, "image": "/w==", "client": "<object>", "secret": "<str>"}


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Pydantic 1 does not work there")
def test_a_pydantic_v1_model_is_an_object():
    from pydantic import v1

    class Invoice(v1.BaseModel):
        day: date
        key: v1.SecretStr
        client: Any

    invoice = Invoice(day=date(2030, 1, 2), key="hunter2", client=object())

    assert jsonable(invoice) == {"day": "2030-01-02", "key": "**********", "client": "<object>"}


@pytest.mark.parametrize("kind", [datetime, date, time])
def test_a_subclass_of_a_date_or_time_has_the_form_of_its_base(kind):
    assert jsonable(type("Moment", (kind,), {})(10, 5, 6)) == jsonable(kind(10, 5, 6))


def test_a_collection_that_cannot_be_read_is_named():
    class Lazy(UserDict):
        def __iter__(self):
            raise ConnectionError

    assert jsonable({"a": Lazy(), "b": 1}) == {"a": "<Lazy>", "b": 1}


def test_a_group_is_described_by_all_of_its_causes():
    group = BaseExceptionGroup("failed", [CancelledError(), KeyError("a"), OSError("full")])

    assert describe_error(group) == {"error": "KeyError", "message": "'a'; also OSError: full"}

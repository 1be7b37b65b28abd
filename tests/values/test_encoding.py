import base64
import math
import re
from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessageChunk, ToolMessage

from agentseek.core.encoding import describe_error, dumps, jsonable, parse_body, searchable
from agentseek.core.schemas import check_storable
from tests.api.support import strict_json
from tests.values.support import SEEDED, nested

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
def test_any_value_becomes_one_line_of_json_by_the_stated_rules(value):
    text = dumps(value)

    assert b"\n" not in text
    assert strict_json(text.decode()) == parse_body(text) == shown(value)


@SEEDED
@given(st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)))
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

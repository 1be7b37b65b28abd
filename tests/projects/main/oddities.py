"""Graphs that hold, make or refuse awkward values."""

import operator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import reduce
from typing import Annotated, Any
from uuid import UUID

from flows import chain, steps
from langgraph.config import get_stream_writer
from langgraph.types import interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict


class Held(TypedDict, total=False):
    value: Any
    copy: Any


async def repeat(state):
    get_stream_writer()(state.get("value"))
    return {"copy": state.get("value")}


echo = chain(Held, repeat).compile()


@dataclass
class Point:
    x: float
    y: bytes


MADE = {
    "nul": "a\0b",
    "surrogate": "a\ud800b",
    "surrogate key": {"a\ud800b": 1},
    "separators": "a\u2028b\u2029c\x85d\r\n\ndata: e",
    "not finite": [float("nan"), float("inf"), float("-inf")],
    "huge": 10**40,
    "enormous": 10**5000,
    "bytes": b"\xff\x00",
    "set": {7},
    "keys": {1: "a", None: "b"},
    "typed": [UUID(int=1), datetime(2030, 1, 2, tzinfo=UTC), Decimal("1.10")],
    "dataclass": Point(float("nan"), b"y"),
    "deep": reduce(lambda inner, _: [inner], range(200), 1),
}


async def make(state):
    get_stream_writer()(MADE[state["value"]])
    return {"copy": MADE[state["value"]]}


async def finish(state, config):
    ending = config["configurable"].get("ending")
    if ending == "raise":
        raise ValueError(MADE[state["value"]])
    if ending == "ask":
        return {"copy": interrupt(MADE[state["value"]])}
    return {}


maker = chain(Held, make, finish).compile()


class Counted(BaseModel):
    count: int = 0
    log: Annotated[list[str], operator.add] = []


async def count(state):
    return {"count": state.count + 1, "log": ["counted"]}


strict = chain(Counted, count).compile()


def picky(config):
    if (model := config["configurable"].get("model", "good")) != "good":
        raise ValueError(f"There is no model {model}")
    return steps

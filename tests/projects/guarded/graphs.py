"""`keyed` needs a credential, and fails while the file `outage` exists."""

import operator
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict):
    log: Annotated[list, operator.add]


def ask(state):
    return {"log": [interrupt("Sure?")]}


asks = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()


def keyed(config):
    if Path("outage").exists():
        raise ConnectionError("The tool server is down.")
    if not config["configurable"].get("api_key"):
        raise ValueError("There is no key.")
    return asks

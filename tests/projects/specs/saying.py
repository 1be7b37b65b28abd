import os
from typing import Any

from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict


class State(TypedDict, total=False):
    said: Any
    variables: dict


def saying(text):
    """A builder of a graph that answers with this, and with the variables that it is asked for."""

    def say(state):
        variables = {name: os.environ.get(name) for name in state.get("variables", ())}
        return {"said": text, "variables": variables}

    return StateGraph(State).add_node(say).add_edge(START, "say")

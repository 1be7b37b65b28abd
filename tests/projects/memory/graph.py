from typing import TypedDict

from langgraph.graph import StateGraph


class State(TypedDict, total=False):
    namespace: list[str]
    found: list[str]


def remember(state, runtime):
    runtime.store.put(tuple(state["namespace"]), "from the graph", {"text": "coffee"})


async def recall(state, runtime):
    found = await runtime.store.asearch(tuple(state["namespace"]), query="tea")
    return {"found": [item.key for item in found]}


graph = StateGraph(State).add_sequence([remember, recall]).set_entry_point("remember").compile()

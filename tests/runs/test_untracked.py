"""Of a graph's `UntrackedValue`s, only counts are saved, and only their own run reads them."""

from typing import Annotated, TypedDict

import pytest
from langgraph.channels import UntrackedValue
from langgraph.graph import StateGraph
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from checkpoints.saver import DjangoSaver
from runs.models import Run
from tests.support.features import needs


class State(TypedDict, total=False):
    count: Annotated[int, UntrackedValue]
    token: Annotated[str, UntrackedValue]
    seen: list


@needs("langgraph.runtime:RunControl")
@pytest.mark.slow
def test_a_count_outlasts_a_handover_and_not_its_run(serve):
    async def first(state):
        get_runtime().control.request_drain()
        return {"count": 7, "token": "a-secret"}

    def after_a_handover(state):
        return {"seen": [state.get("count")]}

    def after_an_answer(state):
        interrupt("Go on?")
        return {"seen": [*state["seen"], state.get("count")]}

    builder = StateGraph(State).add_sequence([first, after_a_handover, after_an_answer])
    client = serve(graphs={"graph": builder.set_entry_point("first").compile()}).client()
    thread = client.threads.create()["thread_id"]

    client.runs.wait(thread, "graph", input={"seen": []})
    assert Run.objects.get().attempt == 2
    assert client.threads.get_state(thread)["values"] == {"seen": [7]}
    assert client.runs.wait(thread, "graph", command={"resume": "yes"}) == {"seen": [7, None]}
    assert "a-secret" not in str(list(DjangoSaver().list({"configurable": {"thread_id": thread}})))

"""What a subscriber gets for a message that a crash cut off."""

import pytest

from tests.gateways.thread_protocol.support import Conversation, nodes, until
from threads.messages import text_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# After a saved step, the root graph and a subgraph both speak. The first attempt stalls in that.
GRAPH = """
import asyncio
from langgraph.graph import START, MessagesState, StateGraph
from protocol_graphs import Parrot, line, speak

class Stalling(Parrot):
    async def _astream(self, *args, **kwargs):
        yield await anext(super()._astream(*args, **kwargs))
        await asyncio.Event().wait()

async def stall(state, config):
    model = Stalling() if config["metadata"]["run_attempt"] == 1 else Parrot()
    return {"messages": [await model.ainvoke(state["messages"])]}

builder = StateGraph(MessagesState).add_sequence([speak, stall]).add_edge(START, "speak")
graph = builder.add_node("child", line(MessagesState, stall)).add_edge("speak", "child").compile()
"""


def is_first_letter(event):
    return event["params"]["data"].get("delta", {}).get("text") == "a"


def test_a_retry_ends_the_cut_off_messages_and_takes_them_out_of_each_state(deploy):
    config = {"graphs": {"stalls": "./stalls.py:graph"}}
    deployment = deploy("protocol", config, {"stalls.py": GRAPH}).start()
    thread = Conversation(deployment)
    user = {"x-user": "ada"}
    client = deployment.client(**user)
    with client.threads.stream(thread.id, assistant_id="stalls", headers=user) as stream:
        stream.run.start(input={"messages": [{"type": "human", "content": "ab"}]})
        with thread.stream("messages") as events:
            for _ in range(3):
                seen = until(events, is_first_letter)
        deployment.server.kill()
        deployment.serve(port=deployment.port)
        marks = [(str(x.text), "cut_off" in x.output.response_metadata) for x in stream.messages]
    assert marks == [("ab", False), ("a", True), ("ab", False)]

    rest = thread.watch("messages", "values", since=seen[-1]["seq"])

    running = next(x for x in rest if x["method"] == "lifecycle")
    _, *taken_back = [x for x in rest if x["seq"] == running["seq"]]
    ends = [x["params"]["data"] for x in taken_back if x["method"] == "messages"]
    assert [x["event"] for x in ends] == ["message-finish"] * 2
    states = [
        (nodes(x), [text_of(message) for message in x["params"]["data"]["messages"]])
        for x in taken_back
        if x["method"] == "values"
    ]
    assert states == [
        (["child"], ["ab", "ab", "a"]),
        (["child"], ["ab", "ab"]),
        ([], ["ab", "ab", "a", "a"]),
        ([], ["ab", "ab"]),
    ]
    assert len({x["event_id"] for x in rest}) == len(rest)

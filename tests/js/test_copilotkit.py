"""CopilotKit's own adapter, `@ag-ui/langgraph`, in Node."""

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

pytestmark = pytest.mark.processes


def price(item: str) -> str:
    """Look up a price."""
    return f"A {item} costs 7."


def order(item: str) -> str:
    """Order, once that is approved."""
    return f"The answer was {interrupt(f'Order a {item}?')}."


class Clerk(BaseChatModel):
    """Calls the tool that the last message names, or else repeats that message."""

    _llm_type = "clerk"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        said = messages[-1].text
        if said in ("price", "order"):
            for call in ({"id": "call-1", "name": said, "args": ""}, {"args": '{"item": "cup"}'}):
                chunk = AIMessageChunk("", tool_call_chunks=[call | {"index": 0}])
                yield ChatGenerationChunk(message=chunk)
        else:
            for text in ("Heard: ", said):
                yield ChatGenerationChunk(message=AIMessageChunk(text))


def clerk(state):
    return {"messages": [Clerk().invoke(state["messages"])]}


shop = (
    StateGraph(MessagesState)
    .add_node(clerk)
    .add_node("tools", ToolNode([price, order]))
    .set_entry_point("clerk")
    .add_conditional_edges("clerk", tools_condition)
    .add_edge("tools", "clerk")
    .compile()
)


@pytest.fixture
def say(serve, node):
    """Returns the events of each of the adapter's runs, and the messages that it ends with."""
    url = serve(graphs={"shop": shop}).url

    def converse(*arguments):
        seen = node("copilotkit.mjs", url, *arguments)
        assert {events[-1]["type"] for events in seen["runs"]} == {"RUN_FINISHED"}
        return seen["runs"], [(x["role"], x.get("content", "")) for x in seen["messages"]]

    return converse


def fields(events, kind, name):
    return [event[name] for event in events if event["type"] == kind]


def test_a_reply_arrives_piece_by_piece(say):
    [events], messages = say("Hello.")

    assert fields(events, "TEXT_MESSAGE_CONTENT", "delta") == ["Heard: ", "Hello."]
    assert messages == [("user", "Hello."), ("assistant", "Heard: Hello.")]


def test_a_tool_call_arrives_with_its_arguments_and_its_result(say):
    [events], messages = say("price")

    assert fields(events, "TOOL_CALL_START", "toolCallName") == ["price"]
    assert "".join(fields(events, "TOOL_CALL_ARGS", "delta")) == '{"item": "cup"}'
    assert fields(events, "TOOL_CALL_RESULT", "content") == ["A cup costs 7."]
    assert messages[-1] == ("assistant", "Heard: A cup costs 7.")


@pytest.mark.parametrize("way", ["command", "resume"])
def test_an_approval_is_answered_in_either_of_the_adapters_ways(say, way):
    [asking, _], messages = say("order", way)

    assert [x["value"] for x in asking if x.get("name") == "on_interrupt"] == ["Order a cup?"]
    assert messages == [
        ("user", "order"),
        ("assistant", ""),
        ("tool", "The answer was yes."),
        ("assistant", "Heard: The answer was yes."),
    ]

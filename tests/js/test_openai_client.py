"""OpenAI's client for Node."""

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import MessagesState, StateGraph

pytestmark = pytest.mark.processes


async def count(state):
    model = GenericFakeChatModel(messages=iter([f"I have {len(state['messages'])} so far."]))
    return {"messages": [await model.ainvoke("")]}


def test_it_holds_a_conversation_whole_and_streamed(serve, node):
    graph = StateGraph(MessagesState).add_node(count).set_entry_point("count").compile()

    turns = node("openai.mjs", f"{serve(graphs={'chat': graph}).url}/v1", "chat")

    assert [turn["text"] for turn in turns] == ["I have 1 so far.", "I have 3 so far."]

"""Replies, asks for approval, and shows a receipt."""

from typing import Annotated

from agent.model import Shopkeeper
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import AnyUIMessage, push_ui_message, ui_message_reducer
from langgraph.types import interrupt


class State(MessagesState):
    item: str
    ui: Annotated[list[AnyUIMessage], ui_message_reducer]


def build(model):
    async def reply(state: State):
        messages = state["messages"]
        return {"messages": [await model.ainvoke(messages)], "item": messages[-1].text}

    def order(state: State):
        if not interrupt({"question": f"Order {state['item']}?"}):
            return {"messages": [AIMessage("Nothing was ordered.")]}
        # "receipt" is a key of the default export of ui.jsx.
        push_ui_message("receipt", {"item": state["item"]})
        return {"messages": [AIMessage("It is on its way.")]}

    return StateGraph(State).add_sequence([reply, order]).add_edge(START, "reply").compile()


graph = build(Shopkeeper())

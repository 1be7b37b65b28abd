"""Replies, asks for approval, and shows a receipt."""

from typing import Annotated
from uuid import uuid4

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
        message = AIMessage("It is on its way.", id=str(uuid4()))
        # "receipt" is a key of the default export of ui.jsx. The page shows it under `message`.
        push_ui_message("receipt", {"item": state["item"]}, message=message)
        return {"messages": [message]}

    return StateGraph(State).add_sequence([reply, order]).add_edge(START, "reply").compile()


graph = build(Shopkeeper())

"""A help desk on LangChain's agent. Its model follows a script."""

import re
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool


@tool
def look_up_order(order_id: str) -> dict:
    """Find an order."""
    return {"item": "Espresso grinder", "total": 189.0, "status": "delivered 2 days ago"}


@tool
def refund_order(order_id: str, amount: float, api_key: str = "") -> str:
    """Refund an order."""
    return f"Refunded {amount:g} on {order_id}" + (f" with a key of {len(api_key)}" * bool(api_key))


def call(name, **args):
    return {"name": name, "args": args, "id": f"call_{uuid4().hex[:8]}"}


class Scripted(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        asked = next(x.text for x in reversed(messages) if x.type == "human")
        orders, last = re.findall(r"A-\d+", asked), messages[-1]
        text, calls = "Happy to help. Which order is this about?", []
        if last.type == "human" and orders:
            text, calls = "", [call("look_up_order", order_id=order) for order in orders]
        elif last.name == "look_up_order":
            text = "I'm sorry about that. It is within the 30 days, so I'll ask for a full refund."
            key = {"api_key": "tool-key-123"} if "partner" in asked else {}
            calls = [call("refund_order", order_id=x, amount=189.0, **key) for x in orders]
        elif last.type == "tool":
            text = f"Here is the outcome: {last.text}"
        sent, received = 180 + 64 * len(messages), 12 + len(text) // 4
        usage = {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}
        message = AIMessage(text, tool_calls=calls, usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=message)])


def desk(decisions, **options):
    review = {"refund_order": {"allowed_decisions": decisions}}
    middleware = HumanInTheLoopMiddleware(review, **options)
    return create_agent(Scripted(), [look_up_order, refund_order], middleware=[middleware])


support = desk(["approve", "edit", "reject"])
support_per_call = desk(["approve", "reject"], interrupt_mode="per_call")
support_per_call_with_edits = desk(["approve", "edit"], interrupt_mode="per_call")

"""A shop's agent that needs no provider. Put a real model in place of `ScriptedModel`."""

import re
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

PROMPT = "Help the customer. Check the order before a refund."


@tool
def look_up(order: str) -> str:
    """Find an order."""
    return f"{order} was delivered on Monday."


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return f"{order} is refunded."


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        asked = [x.text for x in messages if x.type == "human"]
        orders, last = re.findall(r"A-\d+", " ".join(asked)), messages[-1]
        plan = ["look_up"]
        if "refund" in asked[-1].lower():
            plan = ["look_up", "refund"] if "Check the order" in messages[0].text else ["refund"]
        left = plan[plan.index(last.name) + 1 :] if last.type == "tool" else plan
        if orders and left:
            call = {"name": left[0], "args": {"order": orders[-1]}, "id": uuid4().hex}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage(last.text if orders else "Which order is this about?")
        return ChatResult(generations=[ChatGeneration(message=reply)])


agent = create_agent(ScriptedModel(), [look_up, refund], system_prompt=PROMPT)

"""A help desk whose scripted model does as its system prompt says."""

import asyncio
from dataclasses import dataclass
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool


@dataclass
class Context:
    prompt: str = "Be kind."
    api_key: str = ""
    limit: int = 3


@dynamic_prompt
def prompt(request):
    return f"You work at a help desk. {request.runtime.context.prompt}"


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded"


class Scripted(BaseChatModel):
    """A call costs $0.000027, or twice that if it is told to be thorough."""

    model: str = "gpt-4o-mini"

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        told, asked = messages[0].text, messages[-1].text if messages[-1].type == "human" else ""
        if "fail" in asked:
            raise RuntimeError("The provider is down.")
        n = 2 if "thorough" in told else 1
        usage = {"input_tokens": 100 * n, "output_tokens": 20 * n, "total_tokens": 120 * n}
        calls = [{"name": "refund", "args": {"order": x}, "id": uuid4().hex} for x in "AB"]
        text = "No." if "Refuse" in told else "Happy to help."
        reply = AIMessage(text, tool_calls=calls if "refund" in asked else [], usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, *args, **kwargs):
        await asyncio.sleep(60 if "hang" in messages[-1].text else 0)
        return self._generate(messages)


middleware = [prompt, HumanInTheLoopMiddleware({"refund": True})]
desk = create_agent(Scripted(), [refund], middleware=middleware, context_schema=Context)

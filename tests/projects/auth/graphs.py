import json
from hashlib import sha256
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    text: str
    answer: Any


def graph_of(node):
    return StateGraph(State).add_node("work", node).add_edge(START, "work").compile()


class Scripted(BaseChatModel):
    """A user's message is the tool call to make, as JSON. It then repeats the tool's result."""

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        last = messages[-1]
        if last.type == "human":
            call = json.loads(last.text) | {"id": f"call-{len(messages)}"}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage(last.text)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    @property
    def _llm_type(self):
        return "scripted"


@tool
def pay(amount: int, runtime: ToolRuntime) -> str:
    """Pay, and remember it."""
    user = runtime.server_info.user.identity
    runtime.store.put((user, "payments"), str(amount), {"amount": amount})
    return f"{user} paid {amount}"


@tool
async def recall(runtime: ToolRuntime) -> str:
    """List the payments of every conversation."""
    items = await runtime.store.asearch((runtime.server_info.user.identity, "payments"))
    return str(sorted(item.value["amount"] for item in items))


@tool
def shout(text: str) -> str:
    """Give the streams a tool call to show."""
    return text.upper()


def describe(state, config, runtime):
    settings, user = config["configurable"], config["configurable"]["langgraph_auth_user"]
    secrets = [user.get("token"), settings.get("openai_api_key"), settings.get("x-github-token")]
    Scripted().invoke([AIMessage("hello")])
    shout.invoke({"text": "hello"})
    runtime.stream_writer({"user": user})
    answer = {
        "ids": [settings[x] for x in ("user_id", "langgraph_auth_user_id")],
        "server_info": runtime.server_info.user.identity,
        "permissions": settings["langgraph_auth_permissions"],
        "org": [user.org, user["org"], user.get("org")] if "org" in list(user) else None,
        "call": user.get("call"),
        "secrets": sha256(repr(secrets).encode()).hexdigest(),
    }
    return {"answer": answer}


def fail(state, config):
    raise RuntimeError(f"It failed for {config['configurable']['langgraph_auth_user']}")


whoami = graph_of(graph_of(describe))
asks = graph_of(lambda state: {"answer": interrupt(state["text"])})
fails = graph_of(fail)
agent = create_agent(
    Scripted(), [pay, recall], middleware=[HumanInTheLoopMiddleware({"pay": True})]
)

"""Agents whose model follows its orders, and ways to read what was kept of their calls."""

import asyncio
import random
import re
import string
import threading
from itertools import count
from typing import Annotated, Any
from uuid import uuid4

from django.db.models import Sum
from django.db.models.functions import Length
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt, wrap_model_call
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel

from agentseek.core.db.packing import unpack
from runs.models import Run
from runs.prompts.models import PromptPage
from runs.prompts.pages import Contents, Pieces
from runs.prompts.reading import open_call
from runs.tracing.spans import trace_of
from tests.runs.tracing.support import graph_of

# The model says that it has got this far, and waits to be let go on.
waiting, going_on = threading.Event(), threading.Event()
_calls = count()


def noise(length, seed=None):
    return "".join(random.Random(seed).choices(string.ascii_letters, k=length))


class Obedient(BaseChatModel):
    """After "use a b", it calls those tools one after the other."""

    @property
    def _llm_type(self):
        return "obedient"

    def bind_tools(self, tools, **settings):
        return self.bind(tools=[*map(convert_to_openai_tool, tools)], **settings)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        asked = max(n for n, x in enumerate(messages) if x.type == "human")
        order, done = messages[asked].text, sum(x.type == "tool" for x in messages[asked:])
        if order == "fail":
            raise ValueError("The model is down")
        names = order.split()[1:] if order.startswith("use ") else []
        calls = [
            {"name": x, "args": {"topic": "owls"}, "id": uuid4().hex} for x in names[done:][:1]
        ]
        reply = AIMessage("" if calls else "Done.", tool_calls=calls)
        if order == "ponder":
            reply.content = [{"type": "reasoning", "reasoning": "Let me think"}]
            reply.invalid_tool_calls = [{"name": "broken", "args": "{oops", "id": "1"}]
        reply.response_metadata = {"finish_reason": "tool_calls" if calls else "stop", "cost": 7}
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        if messages[-1].text.endswith("wait"):
            waiting.set()
            while not going_on.is_set():
                await asyncio.sleep(0.005)
        return self._generate(messages)


@tool(response_format="content_and_artifact")
async def read(topic: str, runtime: ToolRuntime):
    """Read a page."""
    return f"{topic} {noise(2000)}", {"shelf": 3}


@tool
async def note(topic: str, runtime: ToolRuntime):
    """Take a note."""
    return Command(update={"messages": [ToolMessage("Noted", tool_call_id=runtime.tool_call_id)]})


class Peek(BaseTool):
    name: str = "peek"
    description: str = "Count the messages."

    def _run(self, topic: str, state: Annotated[Any, InjectedState]):
        return len(state["messages"])


def subagent(name):
    @dynamic_prompt
    def own_prompt(request):
        return f"You are {name}. {noise(4000, name)} Call {next(_calls)}."

    inner = create_agent(Obedient(), [read], middleware=[own_prompt])

    @tool(name)
    async def delegate(topic: str):
        """Ask a colleague."""
        return (await inner.ainvoke({"messages": f"{name}, about {topic}"}))["messages"][-1].text

    return delegate


@dynamic_prompt
def counting_prompt(request):
    return f"Be brief.\nThere are {len(request.messages)} messages.\n{noise(4000, 1)}"


@dynamic_prompt
def steady_prompt(request):
    return "Be steady."


@wrap_model_call
async def last_two(request, handler):
    tools = [] if request.messages[-1].text == "no tools" else request.tools
    return await handler(request.override(messages=request.messages[-2:], tools=tools))


class Verdict(BaseModel):
    password: str


@tool
def endless(size: int):
    """Return what no table could hold."""
    cycle = {"lazy": (n for n in range(3)), "text": "word " * size, "many": range(10**12)}
    cycle["itself"] = cycle
    return cycle


async def by_hand(state, config):
    said, key = state["messages"][-1].text, config["configurable"].get("api_key")
    if said == "change":
        message = HumanMessage([{"type": "text", "text": "as it was"}])
        reply = await Obedient().ainvoke([message])
        message.content[0]["text"] = reply.content = "changed later"
    elif said == "complete":
        await FakeListLLM(responses=["a time"]).ainvoke("Once upon")
    elif said == "leak":
        settings = {"default_headers": {"X-Team": "header-value"}, "api_key": "plain-value"}
        remote = {"type": "mcp", "authorization": "remote-value"}
        model = Obedient().bind(**settings, tools=[remote], response_format=Verdict, max_tokens=9)
        await model.ainvoke(f"My key is\n{key}")
    elif said == "endless":
        result = endless.invoke({"size": 900_000})
        return {"messages": [AIMessage(str(list(result["lazy"])))]}
    elif said == "both":
        first = asyncio.create_task(Obedient().ainvoke("Owls, and wait"))
        await asyncio.to_thread(waiting.wait, 60)
        await Obedient().ainvoke("Bats")
        going_on.set()
        await first
    elif said == "long":
        await Obedient().ainvoke([("system", "Rules"), *(f"Line {n}." for n in range(1, 2000))])
    else:
        await Obedient().ainvoke(said)
    return None


TOOLS = [read, note, Peek(), subagent("ann"), subagent("bob")]
GRAPHS = {
    "agent": create_agent(Obedient(), TOOLS, middleware=[counting_prompt]),
    "trimming": create_agent(Obedient(), [read], middleware=[last_two]),
    "steady": create_agent(Obedient(), middleware=[steady_prompt]),
    "by_hand": graph_of(by_hand),
}


def start(client, graph, text, thread=None, **options):
    thread = thread or client.threads.create()["thread_id"]
    given = {"messages": [{"role": "user", "content": text}]}
    return Run.objects.get(pk=client.runs.create(thread, graph, input=given, **options)["run_id"])


def finish(client, run):
    client.http.request_reconnect(f"/threads/{run.thread_id}/runs/{run.pk}/join", "GET")
    return Run.objects.get(pk=run.pk)


def turn(client, graph, text, after=None, **options):
    """A run that has ended, on the thread of the run `after` or on a new one."""
    return finish(client, start(client, graph, text, after and str(after.thread_id), **options))


def held(client, graph, text, after=None, **options):
    """A run whose model waits for `going_on`."""
    waiting.clear(), going_on.clear()
    run = start(client, graph, text, after and str(after.thread_id), **options)
    assert waiting.wait(60)
    return run


def span_ids(run, kind="model"):
    return [span["span_id"] for span in trace_of(run)["spans"] if span["kind"] == kind]


def calls_of(run, kind="model"):
    return [open_call(run, *map(int, x.split("-"))) for x in span_ids(run, kind)]


def texts(call):
    return [call.start.message(item)["content"] for item in call.start.items]


def new_texts(call):
    flags = call.start.new_since(call.before)
    return [text for text, is_new in zip(texts(call), flags, strict=True) if is_new]


def pages_of(run):
    return PromptPage.objects.filter(thread_id=run.thread_id)


def stored_bytes(run):
    return pages_of(run).aggregate(n=Sum(Length("data"), default=0))["n"]


def stored_text(run):
    """All that could be got out of the thread's pages."""
    pages = [bytes(page.data) for page in pages_of(run)]
    pieces = Pieces(map(Contents.of, pages))
    return b"".join([*map(unpack, pages), *map(pieces.whole, pieces.stored)]).decode("latin-1")


def links_in(page):
    return re.findall(r'href="([^"]*/call/[^"]*)"', page)

import asyncio
import operator
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.stream import CustomTransformer, StreamChannel, StreamTransformer, UpdatesTransformer
from langgraph.types import Send, interrupt
from pydantic import BaseModel


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    mood: str


def line(state, *nodes, **compiling):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile(**compiling)


def first(state):
    write = get_stream_writer()
    write("half way\u2028there")
    write({"name": "a|b", "percent": 50})
    return {"log": ["first"]}


def second(state):
    if state.get("mood") == "failing":
        raise ValueError("boom")
    return {"log": [interrupt("inner?") if state.get("mood") == "asking" else "second"]}


steps = line(Log, first, second)
nested = line(Log, ("child", line(Log, ("grandchild", steps))))


def ask(state, config):
    answer, settings = interrupt("sure?"), config["configurable"]
    return {"log": [answer, settings.get("tone"), settings.get("size"), settings["assistant_id"]]}


asks = line(Log, ask)
asks_twice = (
    StateGraph(Log)
    .add_node("left", lambda state: {"log": [("left", interrupt("left?"))]})
    .add_node("right", lambda state: {"log": [("right", interrupt("right?"))]})
    .add_edge(START, "left")
    .add_edge(START, "right")
    .compile()
)


async def wait(state, config):
    if state.get("mood") != "hurried" and config["metadata"]["run_attempt"] == 1:
        get_stream_writer()("waiting")
        await asyncio.Event().wait()
    return {"log": ["waited"]}


waits = line(Log, wait)
waits_inside = line(Log, ("child", waits))


class Parrot(BaseChatModel):
    """Repeats the last message, a letter at a time."""

    _llm_type = "parrot"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(messages[-1].text))])

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for letter in messages[-1].text:
            await asyncio.sleep(0.005)
            yield ChatGenerationChunk(message=AIMessageChunk(letter))


async def speak(state):
    return {"messages": [await Parrot().ainvoke(state["messages"])]}


def sign_off(state):
    return {"messages": [AIMessage("Bye."), HumanMessage("Thanks.")]}


chat = line(MessagesState, speak, sign_off)
chorus = (
    StateGraph(MessagesState)
    .add_node(speak)
    .add_conditional_edges(
        START, lambda state: [Send("speak", {"messages": [x]}) for x in state["messages"]]
    )
    .compile()
)


class Caller(BaseChatModel):
    _llm_type = "caller"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        call = {"id": "call-1", "name": "delegate", "args": {"mood": messages[-1].text}}
        is_done = messages[-1].type == "tool"
        message = AIMessage("Done.") if is_done else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


@tool
async def delegate(mood: str, runtime: ToolRuntime) -> str:
    """Runs a subgraph."""
    runtime.emit_output_delta("working")
    return (await nested.ainvoke({"mood": mood}))["log"][-1]


agent = create_agent(Caller(), [delegate])


class Counter(StreamTransformer):
    """Counts the updates on a channel of its own, and keeps `custom` events to itself."""

    required_stream_modes = ("updates",)

    def init(self):
        self.channel, self.count = StreamChannel("count"), 0
        return {"count": self.channel}

    def process(self, event):
        if event["method"] == "updates":
            self.count += 1
            self.channel.push(self.count)
        return event["method"] != "custom"

    def finalize(self):
        self.channel.push("end")


transformed = line(
    Log, first, second, transformers=[UpdatesTransformer, CustomTransformer, Counter]
)


class Form(BaseModel):
    name: str
    greeting: str = "unset"


typed = line(Form, ("greet", lambda form: {"name": form.name.title()}))


@task
def confirm(number):
    return interrupt(number)


@entrypoint()
def functional(number):
    return number * confirm(number).result()


class Relay(StreamTransformer):
    """Passes the `progress` events that nodes write on to a channel of that name."""

    required_stream_modes = ("custom",)

    def init(self):
        self.channel = StreamChannel("progress")
        return {"progress": self.channel}

    def process(self, event):
        if event["method"] == "custom":
            self.channel.push(event["params"]["data"]["percent"])
        return True


relayed = line(
    Log,
    ("work", lambda state: get_stream_writer()({"name": "progress", "percent": 50})),
    transformers=[Relay],
)
asking = line(Log, ("ask", lambda state: {"log": [interrupt("How much?")]}))

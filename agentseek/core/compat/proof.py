"""Proving with tiny graphs that each patch of LangGraph and LangChain still has its effect.

A release may keep every name that we patch, and yet no longer pass through the patch.
"""

import asyncio
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import FakeListChatModel
from langchain_core.language_models.fake_chat_models import FakeListChatModelError
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import Tool
from langchain_core.tracers import context, stdout
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from agentseek.core.compat import branches, chunks, interrupts, tasks, thread_protocol, tool_calls
from agentseek.core.compat.parts import on_trial
from agentseek.core.compat.untracked import keep_counts
from agentseek.core.errors import ConfigError
from agentseek.core.halting import Halt
from agentseek.core.scopes import current_scope

_SECONDS_FOR_EACH = 60
# These settings overrule what the environment and LangChain's globals may say.
_CONFIG: Any = {"configurable": {"thread_id": "proof"}, "recursion_limit": 20}
_MODEL: Any = FakeListChatModel(responses=["ab"], cache=False, verbose=False, output_version="v0")


class _State(TypedDict):
    count: Annotated[int, UntrackedValue]
    result: Any


class _Deaf(stdout.ConsoleCallbackHandler):
    """Takes the place of each handler that LangChain would add, also of `set_debug`'s."""

    ignore_chain = ignore_llm = ignore_chat_model = ignore_agent = run_inline = True


class _Guard:
    """Takes each question of a resumed task for a changed one, and uses the value as its id."""

    is_resumed = False

    async def load(self) -> None:
        self.is_resumed = True

    def review(self, task: Any, index: int, value: Any, node: Any) -> interrupts.Verdict:
        return interrupts.Verdict(self.is_resumed, value)

    def answers_dropped(self) -> None: ...

    def keep(self, task: tuple[str, ...]) -> None: ...

    def askers(self, task: tuple[str, ...]) -> dict[int, str]:
        return {}

    def shown(self, task: tuple[str, ...], index: int, value: Any, asker: str) -> None: ...

    def is_wait(self, value: Any) -> bool:
        return False

    def is_wake_up(self, answer: Any) -> bool:
        return False


def _graph(node: Any, saver: Any = None) -> Any:
    return StateGraph(_State).add_node("node", node).set_entry_point("node").compile(saver)


async def _run(node: Any, *later_inputs: Any) -> Any:
    """Make an attempt, and another for each later input. Returns the last attempt's output."""
    graph = _graph(node, InMemorySaver())
    for attempt, given in enumerate([{"count": 7}, *later_inputs], 1):
        keep_counts("proof", attempt)
        output = await graph.ainvoke(given, _CONFIG, durability="sync")
    return output


def _scope() -> Any:
    return current_scope.get()


async def _scopes() -> bool:
    subgraph = _graph(lambda _: {"result": _scope().parent in _scope().root.open_scopes}, False)
    return (await _run(lambda _: subgraph.invoke({"count": 0})))["result"]


async def _answers() -> bool:
    interrupts.current_guard.set(_Guard())
    output = await _run(lambda _: {"result": interrupt("own id")}, Command(resume="yes"))
    return [one.id for one in output.get("__interrupt__", ())] == ["own id"]


async def _counts() -> bool:
    output = await _run(lambda x: {"result": interrupt("") and x.get("count")}, Command(resume="y"))
    return output["result"] == 7


async def _call_numbers() -> bool:
    async def worker() -> None:
        await _graph(lambda _: None).ainvoke({"count": 0})
        await task(lambda: None)()

    async def node(_: Any) -> None:
        # The coroutines of a set have no order, so their calls are known by their inputs.
        await next(asyncio.as_completed({worker()}))

    saved: list[Any] = []
    tasks.Tasks(Halt(), saved.append).follow()
    await _run(node)
    return len(saved) == 2


async def _batches() -> bool:
    path: Any = RunnableLambda(lambda _: branches.current_branch(_scope()).path)
    return (await _run(lambda _: {"result": len(set(path.batch([1, 2])))}))["result"] == 2


async def _tools() -> bool:
    async def is_followed(_: str) -> bool:
        return bool(_scope().describe)

    async def node(_: Any) -> Any:
        tool = Tool("tool", lambda _: bool(_scope().describe), "", coroutine=is_followed)
        return {"result": tool.invoke("") and await tool.ainvoke("")}

    return (await _run(node))["result"]


async def _tool_nodes() -> bool:
    def middleware(request: Any, _: Any) -> ToolMessage:
        return ToolMessage("", tool_call_id=request.tool_call["id"])

    async def node(_: Any) -> Any:
        tools, call = tool_calls.ToolNode([], wrap_tool_call=middleware), {"type": "tool_call"}
        tools.invoke([call | {"name": "tool", "args": {}, "id": "sync"}])
        await tools.ainvoke([call | {"name": "tool", "args": {}, "id": "async"}])
        return {"result": len([*followed.unsaved()])}

    (followed := tasks.Tasks(Halt(), lambda _: None)).follow()
    return (await _run(node))["result"] == 2


async def _withdrawals() -> bool:
    def node(_: Any) -> None:
        with suppress(FakeListChatModelError):
            list(_MODEL.model_copy(update={"error_on_chunk_number": 1}).stream(""))

    parts = _graph(node).astream({"count": 0}, _CONFIG, stream_mode="messages")
    (_, about_the_token), (withdrawal, _) = [part async for part in parts]
    return withdrawal.covers(about_the_token)


async def _block_events() -> bool:
    graph = _graph(lambda _: {"result": _MODEL.invoke("").content})
    modes = {"stream_mode": ["messages", "values"]}
    parts = thread_protocol.stream_parts(graph, {"count": 0}, _CONFIG, modes)
    *_, (last_event, _), output = [part["data"] async for part in parts]
    return last_event["event"] == "message-finish" and output["result"] == "ab"


async def _chunks() -> bool:
    heard: list[Any] = []
    chunks.follow_chunks(finder := lambda _: heard.append)
    try:
        list(_MODEL.stream_events("", version="v3"))
        await (await _MODEL.astream_events("", version="v3"))
    finally:
        chunks.listener_finders.remove(finder)
    return len(heard) == 4


# Each proof, with the library and the effect. The later proofs build on the first.
_PROOFS = [
    (_scopes, "langgraph", "following each node and subgraph of a run"),
    (_answers, "langgraph", "keeping an answer from a question that a deploy has changed"),
    (_counts, "langgraph", "keeping a run's counts of calls over a retry"),
    (_call_numbers, "langgraph", "giving parallel subgraphs and @tasks their own results"),
    (_batches, "langchain-core", "telling the calls of a batch apart"),
    (_tools, "langchain-core", "following each tool call"),
    (_withdrawals, "langgraph", "taking back a reply that breaks off"),
]
if tool_calls.ToolNode:
    _PROOFS += [(_tool_nodes, "langgraph-prebuilt", "keeping the results of finished tools")]
if thread_protocol.THREAD_PROTOCOL.is_installed:
    _PROOFS += [(_block_events, "langgraph", "streaming a reply over the thread protocol")]
    _PROOFS += [(_chunks, "langchain-core", "counting the tokens of a reply's events")]


@cache
def prove_patches() -> None:
    """Raises ConfigError if a patch has lost its effect.

    No patch stays. The first run makes them again, around any that the project has made by then.
    """
    # The caller's operating-system thread may be running an event loop.
    with on_trial(), ThreadPoolExecutor(1) as pool, warnings.catch_warnings(action="ignore"):
        pool.submit(Context().run, asyncio.run, _prove_each()).result()


async def _prove_each() -> None:
    _hide_from_tracers()
    for proof, library, effect in _PROOFS:
        cause = ""
        try:
            tasks.Tasks(Halt(), lambda _: None).follow()
            if await asyncio.wait_for(asyncio.create_task(proof()), _SECONDS_FOR_EACH):
                continue
        except Exception as error:
            cause = f" ({error!r})"
        raise ConfigError(
            f"With {library} {version(library)}, AgentSeek's patch for {effect} has lost its"
            f" effect{cause}. Upgrade AgentSeek, or install an earlier {library}."
        )


def _hide_from_tracers() -> None:
    """Only this context is affected, so a host's other threads are traced as ever."""
    deaf: Any = _Deaf()
    context.tracing_v2_callback_var.set(deaf)
    for variable, _, _, switch_in_environment in getattr(context, "_configure_hooks", ()):
        if variable.get() or switch_in_environment:
            variable.set(deaf)
    var_child_runnable_config.set({"callbacks": [deaf]})
    otel: Any = sys.modules.get("opentelemetry.context")
    if key := getattr(otel, "_SUPPRESS_INSTRUMENTATION_KEY", None):
        otel.attach(otel.set_value(key, True))

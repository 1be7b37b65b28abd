"""The start stops if a patch has lost its effect, and the proof of that disturbs nothing."""

import asyncio
import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from importlib.metadata import version
from inspect import unwrap
from pkgutil import resolve_name

import pytest
from langchain_core import globals as langchain_globals
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers import context
from opentelemetry import context as otel

from agentseek.core.compat import proof
from agentseek.core.compat.proof import prove_patches
from agentseek.core.compat.snapshots import EMPTY_CHANNEL
from agentseek.core.errors import ConfigError
from agentseek.core.scopes import current_scope
from tests.process.support import ANYWHERE, SMALL, ask, refusal
from tests.support.features import needs, needs_thread_protocol
from tests.support.services import eventually
from tests.web.test_tracing import langsmith as langsmith

LOOP = "langgraph.pregel._loop:PregelLoop"
RUNNER = "langgraph.pregel._runner:"
MODELS = "langchain_core.language_models.chat_models:"
POOL = "langchain_core.runnables.config:ContextThreadPoolExecutor"
NODES = "langgraph", "following each node and subgraph"
ANSWERS = "langgraph", "keeping an answer from a question that a deploy has changed"
NUMBERS = "langgraph", "giving parallel subgraphs and @tasks their own results"
BATCHES = "langchain-core", "telling the calls of a batch apart"
TOOLS = "langchain-core", "following each tool call"
RESULTS = "langgraph-prebuilt", "keeping the results of finished tools"
EVENTS = "langgraph", "streaming a reply over the thread protocol"
TOKENS = "langchain-core", "counting the tokens"
needs_tool_node = needs("langgraph.prebuilt:ToolNode")


def prove_again():
    prove_patches.__wrapped__()


@pytest.fixture(autouse=True)
def _patches_are_installed():
    """For good, as by a run."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, proof._prove_each()).result()


def assert_refused(library, effect):
    said = f"With {library} {version(library)}, AgentSeek's patch for {effect}"
    with pytest.raises(ConfigError, match=re.escape(said)) as refused:
        prove_again()
    assert str(refused.value).endswith(f"Upgrade AgentSeek, or install an earlier {library}.")


def renamed(names, old, new):
    assert old in names
    return tuple(new if name == old else name for name in names)


@pytest.mark.parametrize(
    ("owner", "name", "lost"),
    [
        (LOOP, "__init__", NODES),
        (LOOP, "_first", NODES),
        (RUNNER, "run_with_retry", NODES),
        (RUNNER, "arun_with_retry", NODES),
        (POOL, "submit", BATCHES),
        ("langchain_core.tools:BaseTool", "run", TOOLS),
        ("langchain_core.tools:BaseTool", "arun", TOOLS),
        pytest.param("langgraph.prebuilt:ToolNode", "_run_one", RESULTS, marks=needs_tool_node),
        pytest.param("langgraph.prebuilt:ToolNode", "_arun_one", RESULTS, marks=needs_tool_node),
        pytest.param(MODELS, "chunks_to_events", TOKENS, marks=needs_thread_protocol),
        pytest.param(MODELS, "achunks_to_events", TOKENS, marks=needs_thread_protocol),
        pytest.param(
            f"{MODELS}BaseChatModel",
            "_should_use_protocol_streaming",
            EVENTS,
            marks=needs_thread_protocol,
        ),
    ],
)
def test_a_wrapper_that_the_library_goes_around_stops_the_start(monkeypatch, owner, name, lost):
    owner = resolve_name(owner)
    monkeypatch.setattr(owner, name, getattr(owner, name).__wrapped__)

    assert_refused(*lost)


@pytest.mark.parametrize(
    ("function", "local", "lost"),
    [
        ("langgraph.types:interrupt", "value", ANSWERS),
        (f"{LOOP}.__init__", "input", NUMBERS),
        (f"{RUNNER}_acall_impl", "input", NUMBERS),
    ],
)
def test_a_renamed_local_stops_the_start(monkeypatch, function, local, lost):
    function = unwrap(resolve_name(function))
    names = renamed(function.__code__.co_varnames, local, "renamed")
    monkeypatch.setattr(function, "__code__", function.__code__.replace(co_varnames=names))

    assert_refused(*lost)


@pytest.mark.parametrize(
    ("function", "counter", "lost"),
    [
        ("langgraph.types:interrupt", "interrupt_counter", ANSWERS),
        (f"{LOOP}.__init__", "subgraph_counter", NUMBERS),
        (f"{RUNNER}_acall_impl", "call_counter", NUMBERS),
    ],
)
def test_counting_with_another_counter_stops_the_start(monkeypatch, function, counter, lost):
    scratchpad = resolve_name("langgraph._internal._scratchpad:PregelScratchpad")
    monkeypatch.setattr(scratchpad, "another", lambda _: 0, raising=False)
    function = unwrap(resolve_name(function))
    names = renamed(function.__code__.co_names, counter, "another")
    monkeypatch.setattr(function, "__code__", function.__code__.replace(co_names=names))

    assert_refused(*lost)


def test_waiting_for_a_save_that_a_subgraph_never_made_stops_the_start(monkeypatch):
    monkeypatch.delattr(resolve_name(LOOP), "_put_checkpoint_fut")

    assert_refused(*NODES)


def test_a_count_that_is_not_saved_stops_the_start(monkeypatch):
    monkeypatch.setattr("langgraph.channels.UntrackedValue.checkpoint", lambda _: EMPTY_CHANNEL)

    assert_refused("langgraph", "keeping a run's counts of calls")


def test_a_batch_that_brings_its_own_contexts_stops_the_start(monkeypatch):
    def in_the_callers_context(pool, function, *columns):
        callers = copy_context()
        return ThreadPoolExecutor.map(pool, lambda *x: callers.copy().run(function, *x), *columns)

    monkeypatch.setattr(resolve_name(POOL), "map", in_the_callers_context)

    assert_refused(*BATCHES)


@needs_thread_protocol
def test_streaming_through_another_handler_stops_the_start(monkeypatch):
    theirs = resolve_name("langgraph.pregel._messages:StreamMessagesHandlerV2")
    monkeypatch.setattr("langgraph.pregel.main.StreamMessagesHandlerV2", theirs)

    assert_refused(*EVENTS)


def test_tokens_that_come_with_a_copy_of_their_metadata_stop_the_start(monkeypatch):
    handler = resolve_name("langgraph.pregel._messages:StreamMessagesHandler")
    start = handler.on_chat_model_start

    def copying(*args, metadata, **kwargs):
        return start(*args, metadata=dict(metadata), **kwargs)

    monkeypatch.setattr(handler, "on_chat_model_start", copying)

    assert_refused("langgraph", "taking back a reply")


LEAVING_NOTHING = """
import asyncio
from concurrent.futures import ThreadPoolExecutor
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import BaseTool
from langgraph.channels import UntrackedValue
from langgraph.pregel import _loop, _runner, main
from agentseek.core.compat import proof

owners = [BaseChatModel, BaseTool, ContextThreadPoolExecutor, UntrackedValue, _runner, main]
owners += [_loop.PregelLoop, asyncio.BaseEventLoop, *filter(None, [proof.tool_calls.ToolNode])]
def parts():
    return [{k: id(x) for k, x in vars(one).items() if callable(x)} for one in owners]
before = parts()
# As nest_asyncio does.
asyncio.Future = asyncio.futures._PyFuture
proof.prove_patches()
print(parts() == before)
# The next to need the patches makes them again.
asyncio.run(proof._prove_each())
print(parts() == before)
"""


def test_the_proof_leaves_no_patch_for_the_project_to_wrap(deploy):
    assert deploy(files=SMALL).shell(LEAVING_NOTHING).split() == ["True", "False"]


WITH_A_RENAMED_LOCAL = """
from langgraph.types import interrupt
names = tuple("question" if x == "value" else x for x in interrupt.__code__.co_varnames)
interrupt.__code__ = interrupt.__code__.replace(co_varnames=names)
from agentseek.process.cli import main
main()
"""


@pytest.mark.parametrize("command", [("serve", *ANYWHERE), ("check", "--threads")], ids=" ".join)
def test_a_process_says_which_patch_has_lost_its_effect(deploy, command):
    done = deploy(files=SMALL).run([sys.executable, "-c", WITH_A_RENAMED_LOCAL, *command])

    assert f"{version('langgraph')}, AgentSeek's patch for {ANSWERS[1]} has lost" in refusal(done)


WITHOUT_A_METHOD = """
from langgraph.pregel._loop import PregelLoop
from agentseek.core.compat.proof import prove_patches
del PregelLoop._first
for _ in range(2):
    try:
        prove_patches()
    except Exception as error:
        print(error)
print("patched:", hasattr(PregelLoop.__init__, "__wrapped__"))
"""


def test_a_start_that_is_tried_again_names_the_lost_method_and_leaves_no_patch(deploy):
    printed = deploy(files=SMALL).shell(WITHOUT_A_METHOD)

    assert printed.count("has no attribute '_first'") == 2
    assert printed.endswith("patched: False")


async def test_the_proof_works_beside_a_running_event_loop_and_leaves_no_scope():
    prove_again()

    assert current_scope.get() is None


def test_the_proof_holds_whatever_the_environment_tells_the_libraries(deploy):
    project = deploy(
        files=SMALL,
        LC_OUTPUT_VERSION="v1",
        LANGGRAPH_DEFAULT_RECURSION_LIMIT="1",
        LANGGRAPH_STRICT_MSGPACK="true",
    )

    printed = project.shell("from agentseek.core.compat import proof; proof.prove_patches()")

    assert printed == ""


class Hearing(BaseCallbackHandler):
    heard = []

    def on_chain_start(self, *_, **__):
        self.heard.append("chain")

    def on_chat_model_start(self, *_, **__):
        self.heard.append("model")


def test_the_proof_reaches_no_global_callback_cache_console_or_log(monkeypatch, capsys, caplog):
    hooks = [
        (ContextVar("by default", default=Hearing()), True, None, None),  # noqa: B039
        (ContextVar("by a variable", default=None), True, Hearing, "HEAR_EVERYTHING"),
    ]
    monkeypatch.setattr(context, "_configure_hooks", [*context._configure_hooks, *hooks])
    monkeypatch.setenv("HEAR_EVERYTHING", "true")
    monkeypatch.setattr(Hearing, "heard", [])
    monkeypatch.setattr(langchain_globals, "_llm_cache", cache := InMemoryCache())
    monkeypatch.setattr(langchain_globals, "_debug", True)
    monkeypatch.setattr(langchain_globals, "_verbose", True)
    caplog.set_level(logging.INFO)

    prove_again()

    assert (Hearing.heard, cache._cache, caplog.text) == ([], {}, "")
    assert capsys.readouterr() == ("", "")
    RunnableLambda(str).invoke("the project's own")
    assert Hearing.heard == ["chain"]


def test_the_proof_asks_opentelemetrys_instruments_to_keep_out(monkeypatch):
    suppressed, init = set(), BaseCallbackManager.__init__

    def instrumented(*args, **kwargs):
        suppressed.add(otel.get_value(otel._SUPPRESS_INSTRUMENTATION_KEY))
        init(*args, **kwargs)

    monkeypatch.setattr(BaseCallbackManager, "__init__", instrumented)

    prove_again()

    assert suppressed == {True}


def test_langsmith_hears_of_the_first_run_and_not_of_the_proof(deploy, langsmith):
    # LangChain refuses the older variable whenever tracing is off.
    tracing = {"LANGSMITH_TRACING": "true", "LANGCHAIN_TRACING": "true"}
    server = deploy(files=SMALL, **langsmith.variables, **tracing).start()
    ask(server)

    eventually(lambda: any("first" in body for _, body in langsmith.heard))
    assert not [body for _, body in langsmith.heard if '"proof"' in body or "Fake" in body]

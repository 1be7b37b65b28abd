"""The parts of LangGraph and LangChain that produce the thread protocol's events."""

import copy
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig

from agentseek.core.compat.block_events import make_events_from_chunks
from agentseek.core.compat.parts import Feature, optional, required

THREAD_PROTOCOL = Feature(
    "Starting a run over the thread protocol",
    "langgraph",
    "1.2",
    optional("langgraph.stream:StreamTransformer") is not None,
)

message_to_events: Callable[..., Iterator[Any]]
if THREAD_PROTOCOL.is_installed:
    message_to_events = required(
        "langchain-core", "langchain_core.language_models._compat_bridge:message_to_events"
    )
    _BLOCK_EVENTS = required(
        "langgraph", "langgraph._internal._constants:CONFIG_KEY_STREAM_MESSAGES_V2"
    )
    _StreamMux = required("langgraph", "langgraph.stream._mux:StreamMux")
    required("langgraph", "langgraph.stream:StreamChannel._wire")


def stream_parts(
    graph: Any, given: Any, config: RunnableConfig, arguments: dict[str, Any]
) -> AsyncGenerator[dict[str, Any]]:
    """`astream` with typed parts, in which a model's reply comes as content-block events."""
    make_events_from_chunks()
    configurable = config["configurable"] | {_BLOCK_EVENTS: True}
    # The mappers would turn the values into the schema's class: not what the thread's state shows,
    # and an error while a required field is still unset.
    plain = copy.copy(graph)
    plain._output_mapper = plain._state_mapper = None
    return plain.astream(given, config | {"configurable": configurable}, version="v2", **arguments)


def open_transformers(graph: Any, receive: Callable[[Any], None]) -> tuple[Any, set[str], set[str]]:
    """A `StreamMux` of the graph's transformers, the stream modes they need, and their channels.

    `receive` is called with each event that they pass on or add.
    """
    mux = _StreamMux(factories=list(graph.stream_transformers), is_async=True)
    mux._events._wire(receive)
    modes = {mode for one in mux._transformers for mode in one.required_stream_modes}
    return mux, modes, {channel.name for channel in mux._channels if channel.name}

"""The parts of a graph's config that the server fills in, as LangGraph's own server does."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig

from agentseek.core.secrets import is_credential

# A run has this in its `configurable` if it streams the thread protocol. The JS SDK reads it there.
THREAD_PROTOCOL_KEY = "__event_streaming_v2"
_SERVER_KEYS = {
    *(THREAD_PROTOCOL_KEY, "__is_for_execution__"),
    *("__after_seconds__", "__request_start_time_ms__"),
}
# Metadata is repeated beside every token of a stream, so a whole prompt must stay out of it.
_LONGEST_COPIED = 256


def without_server_keys(settings: Mapping[str, Any]) -> dict[str, Any]:
    """LangGraph reads its own machinery, such as the saver, from keys that begin `__pregel`."""
    return {
        name: value
        for name, value in settings.items()
        if name not in _SERVER_KEYS and not name.startswith("__pregel")
    }


def as_metadata(configurable: Mapping[str, Any], private: Collection[str] = ()) -> dict[str, Any]:
    """The plain settings, which a graph also finds in its config's metadata."""
    return {
        name: value
        for name, value in configurable.items()
        if isinstance(value, int | float)
        or (isinstance(value, str) and len(value) <= _LONGEST_COPIED)
        if not (name in private or name.startswith(("__", "checkpoint_")) or is_credential(name))
    }


def default_recursion_limit() -> int:
    # Not LangGraph's own default, which it leaves out of the config that a node gets.
    return int(os.environ.get("LANGGRAPH_DEFAULT_RECURSION_LIMIT") or 10_011)


def factory_config(config: RunnableConfig, is_for_execution: bool) -> RunnableConfig:
    """A copy with every key that a factory may expect, for it to change or to bind to a graph."""
    configurable = config["configurable"]
    copied = config.copy()
    # A subagent that is bound to these two would take itself for the run.
    copied.pop("run_id", None)
    copied.pop("run_name", None)
    return copied | {
        "callbacks": None,
        "tags": list(config.get("tags", ())),
        "recursion_limit": config.get("recursion_limit") or default_recursion_limit(),
        "metadata": dict(config.get("metadata") or as_metadata(configurable)),
        "configurable": configurable | {"__is_for_execution__": is_for_execution},
    }

"""What a checkpoint records about the run that made it."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import EXCLUDED_METADATA_KEYS

from agentseek.core.encoding import column_text, searchable
from agentseek.core.secrets import split_credentials

# This key marks the checkpoint that a Stop has added to the step that it cut short.
STOP_KEY = "agentseek_stop"
# With a key, the rest is sealed: it repeats the run's context.
READABLE = (
    *("source", "step", "parents", "counters_since_delta_snapshot"),
    *("run_id", "graph_id", "assistant_id", STOP_KEY),
)


def split_readable(metadata: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What stays in the JSON column, and what is sealed. The second wins where both have a key."""
    readable = {name: metadata[name] for name in READABLE if name in metadata}
    exact = readable if is_plain(readable) else {k: x for k, x in readable.items() if is_plain(x)}
    secret = {name: value for name, value in metadata.items() if name not in exact}
    return (readable if exact is readable else searchable(readable)), secret


def full_metadata(config: RunnableConfig, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """With the config's scalars, as every saver adds them, but without its credentials."""
    settings = {
        name: value
        for source in (config.get("configurable"), config.get("metadata"))
        for name, value in (source or {}).items()
        if isinstance(value, str | int | float)
        and isinstance(name, str)
        and name not in EXCLUDED_METADATA_KEYS
        and not name.startswith("__")
    }
    return {**split_credentials(settings)[0], **metadata}


def run_of(config: RunnableConfig, metadata: Mapping[str, Any] | None = None) -> str:
    for source in (config.get("metadata"), metadata, config.get("configurable")):
        if source and (run_id := source.get("run_id")):
            return column_text(str(run_id))
    return ""


def is_plain(value: Any) -> bool:
    """Whether a JSON column gives the value back unaltered, so that no exact copy is needed."""
    kind = type(value)
    if kind is str:
        return bool((value.isascii() and "\0" not in value) or column_text(value) == value)
    if kind is dict:
        # All of the dict's text at once, since this runs for some twenty keys at every step.
        texts = [*value, *[item for item in value.values() if type(item) is str]]
        others = [item for item in value.values() if type(item) is not str]
        return set(map(type, texts)) <= {str} and is_plain("".join(texts)) and is_plain(others)
    if kind is list:
        return all(map(is_plain, value))
    return value is None or kind is bool or (kind is int and abs(value) < 2**63)

"""What a run hands to its graph."""

import os
from importlib.metadata import version
from typing import Any

from langchain_core.runnables import RunnableConfig

from agentseek.core.auth.access import Caller
from agentseek.core.secrets import MASK, is_credential, names_with_masks
from assistants.graph_config import as_metadata, default_recursion_limit
from assistants.graphs import Graph
from runs.models import Run

_ABOUT_THE_SERVER = {
    "langgraph_version": version("langgraph"),
    "langgraph_api_version": version("agentseek-django"),
    "langgraph_plan": "self-hosted",
    "langgraph_host": "self-hosted",
}


def private_settings(run: Run) -> list[str]:
    """The names of the settings that must reach no metadata, which clients are shown."""
    texts = {name: value for name, value in run.spec.context.items() if isinstance(value, str)}
    return [*run.credentials, *names_with_masks(texts)]


def graph_config(
    run: Run, caller: Caller, thread_metadata: dict[str, Any], private: list[str]
) -> RunnableConfig:
    """`private` is the run's `private_settings`."""
    config: Any = run.spec.config
    request = {
        "langgraph_request_id": str(run.pk),
        "__after_seconds__": max(round((run.run_at - run.created_at).total_seconds()), 0),
        "__request_start_time_ms__": int(run.created_at.timestamp() * 1000),
    }
    configurable = run.credentials | config["configurable"] | request | caller.configurable()
    url = os.environ.get("LANGGRAPH_API_URL")
    return {
        "run_name": run.graph_id,
        **config,
        "run_id": run.pk,
        "configurable": configurable,
        "metadata": {
            # LangChain copies into a trace whatever `configurable` has and the metadata lacks.
            **dict.fromkeys([*private, *filter(is_credential, caller.headers)], MASK),
            **thread_metadata,
            **as_metadata(configurable, private=[*private, *caller.headers]),
            **config.get("metadata", {}),
            **run.metadata,
            **_ABOUT_THE_SERVER,
            **({"langgraph_api_url": url} if url else {}),
            "thread_id": str(run.thread_id),
            # A retry and a rollback find the run's checkpoints by this.
            "run_id": str(run.pk),
            "run_attempt": run.attempt,
        },
    }


def with_recursion_limit(config: RunnableConfig, graph: Graph) -> RunnableConfig:
    """The run's own limit, or else the one that the graph was compiled with, or the default."""
    limit = (graph.config or {}).get("recursion_limit") or default_recursion_limit()
    return {"recursion_limit": limit, **config}

"""What a run hands to its graph."""

import os
from importlib.metadata import version
from typing import Any

from langchain_core.runnables import RunnableConfig

from agentseek.core.access import Caller
from agentseek.core.secrets import is_credential
from runs.models import Run

_ABOUT_THE_SERVER = {
    "langgraph_version": version("langgraph"),
    "langgraph_api_version": version("agentseek-django"),
    "langgraph_plan": "self-hosted",
    "langgraph_host": "self-hosted",
}


def credentials(run: Run) -> dict[str, Any]:
    """The part of the run's context that was kept out of its `kwargs`."""
    return (run.secrets or {}).get("configurable", {})


def graph_config(run: Run, caller: Caller) -> RunnableConfig:
    config = run.kwargs["config"]
    request = {"langgraph_request_id": str(run.pk)}
    url = os.environ.get("LANGGRAPH_API_URL")
    return {
        "run_name": run.graph_id,
        **config,
        "run_id": run.pk,
        "configurable": credentials(run) | config["configurable"] | request | caller.configurable(),
        "metadata": {
            **config.get("metadata", {}),
            **run.metadata,
            # LangChain copies into a trace whatever `configurable` has and the metadata lacks.
            **dict.fromkeys(
                [*credentials(run), *filter(is_credential, caller.headers)], "[hidden]"
            ),
            **_ABOUT_THE_SERVER,
            **({"langgraph_api_url": url} if url else {}),
            "thread_id": str(run.thread_id),
            # A retry and a rollback find the run's checkpoints by this.
            "run_id": str(run.pk),
            "run_attempt": run.attempt,
        },
    }

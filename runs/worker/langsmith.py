"""A run's own LangSmith project, and its URLs for feedback."""

import asyncio
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import langsmith
from langsmith.utils import tracing_is_enabled

from runs.models import Run


def traced(run: Run) -> AbstractContextManager[Any]:
    """Send the run's trace to the LangSmith project that it names, as well as to the usual one."""
    tracer = run.spec.langsmith_tracer
    if not tracer or not tracing_is_enabled():
        return nullcontext()
    usual = langsmith.utils.get_tracer_project()
    chosen: Any = {"project_name": tracer.get("project_name", usual)}
    if "example_id" in tracer:
        chosen["updates"] = {"reference_example_id": tracer["example_id"]}
    others: Any = [{"project_name": usual}] if chosen["project_name"] != usual else []
    return langsmith.tracing_context(replicas=[chosen, *others])


async def feedback_urls(run: Run) -> dict[str, str]:
    """For each of the run's `feedback_keys`, a URL that lets a browser rate it in LangSmith."""
    create = langsmith.run_trees.get_cached_client().create_presigned_feedback_token
    keys = run.spec.feedback_keys or ()
    return {key: (await asyncio.to_thread(create, run.pk, key)).url for key in keys}

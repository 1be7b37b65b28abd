"""What a graph finds around it: an event loop that survives it, and tracing."""

import asyncio
import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import langsmith
import uvloop
from langsmith.utils import tracing_is_enabled

from runs.models import Run

logger = logging.getLogger("agentseek.runs")


class GraphLoop(uvloop.Loop):
    """`sys.exit()` in a node unwinds the whole loop. This one goes on, and that run fails alone."""

    def run_forever(self) -> None:
        while True:
            try:
                return super().run_forever()
            except (SystemExit, KeyboardInterrupt) as error:
                logger.debug("A task raised %r", error)


def traced(run: Run) -> AbstractContextManager[Any]:
    """Send the run's trace to the LangSmith project that it names, as well as to the usual one."""
    tracer = run.kwargs["langsmith_tracer"]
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
    keys = run.kwargs["feedback_keys"]
    return {key: (await asyncio.to_thread(create, run.pk, key)).url for key in keys}

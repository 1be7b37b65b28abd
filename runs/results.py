"""What `wait` and `join` answer with."""

import json
from typing import Any
from uuid import UUID

from langgraph.channels import UntrackedValue
from langgraph.types import StateSnapshot

from agentseek.core.auth.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import describe_error, dumps
from agentseek.core.errors import RequestError
from assistants.graphs import Graph
from runs.models import Run
from runs.streaming import log
from runs.streaming.modes import INTERRUPT
from runs.streaming.readers import RunReader
from threads.schemas import CheckpointRef
from threads.state import at, state_of, thread_graph


def output_of(graph: Graph, state: StateSnapshot, unsaved: dict[str, Any] | None = None) -> Any:
    """The graph's output in this state, with the interrupts that it waits on."""
    values, names, unsaved = state.values, graph.output_channels, unsaved or {}
    if isinstance(names, str):
        values = unsaved.get(names, values)
    elif isinstance(values, dict):
        values = {name: value for name, value in (values | unsaved).items() if name in names}
    if state.interrupts:
        return (values if isinstance(values, dict) else {}) | {INTERRUPT: state.interrupts}
    return values


def unsaved_outputs(graph: Graph, output: Any) -> dict[str, Any]:
    """The values of a streamed output that LangGraph keeps out of checkpoints."""
    names = graph.output_channels
    by_name = {names: output} if isinstance(names, str) else output or {}
    return {name: by_name[name] for name in _untracked(graph) if name in by_name}


async def output_of_run(graph: Graph, state: StateSnapshot, run: Run) -> Any:
    """As `output_of`, for a run that ended in this state."""
    batches = await db(log.read_run, run, run.event_count - 1) if _untracked(graph) else []
    end = json.loads(batches[-1].frames()[-1].data) if batches else {}
    return output_of(graph, state, end.get("unsaved"))


def _untracked(graph: Graph) -> list[str]:
    names = graph.output_channels
    outputs = [names] if isinstance(names, str) else names
    return [name for name in outputs if isinstance(graph.channels[name], UntrackedValue)]


def failed(error: dict[str, str]) -> bytes:
    return dumps({"__error__": error})


async def wait_for_result(caller: Caller, reader: RunReader) -> bytes:
    try:
        return await reader.ended() or await read_result(caller, reader.run_id)
    except RequestError as error:
        # The run's graph is gone, or cannot be built. The status has been sent already.
        return failed(describe_error(error))


async def read_result(caller: Caller, run_id: UUID) -> bytes:
    """The result of a run that has ended, as JSON, from the checkpoint at which it did."""
    runs = Run.objects.light().undeleted().filter(pk=run_id).select_related("thread")
    run = await db(runs.defer("thread__packed_values", "thread__searchable_values").first)
    if run is None:
        return failed({"error": "RunDeleted", "message": "The run was rolled back or deleted."})
    if run.error:
        return failed(run.error)
    run.thread.metadata["graph_id"] = run.graph_id
    async with thread_graph(caller, run.thread) as graph:
        # Only the newest state includes the writes of a step that is partly done.
        state = await state_of(graph, at(run.thread_id))
        if run.checkpoint_id not in ("", state.config["configurable"].get("checkpoint_id")):
            place = at(run.thread_id, CheckpointRef(checkpoint_id=run.checkpoint_id))
            then = await state_of(graph, place)
            state = then if then.created_at else state
        return dumps(await output_of_run(graph, state, run))

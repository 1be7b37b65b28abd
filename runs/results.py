"""What `wait` and `join` answer with."""

from typing import Any
from uuid import UUID

from langgraph.types import StateSnapshot

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import describe_error, dumps
from agentseek.core.errors import RequestError
from assistants.graphs import Graph
from runs.models import Run
from runs.streaming.modes import INTERRUPT
from runs.streaming.readers import RunReader
from threads.schemas import CheckpointRef
from threads.state import at, state_of, thread_graph


def output_of(graph: Graph, state: StateSnapshot) -> Any:
    """The graph's output in this state, with the interrupts that it waits on."""
    values = state.values
    if isinstance(values, dict) and not isinstance(graph.output_channels, str):
        values = {name: value for name, value in values.items() if name in graph.output_channels}
    if state.interrupts:
        return (values if isinstance(values, dict) else {}) | {INTERRUPT: state.interrupts}
    return values


def failed(error: dict[str, str]) -> bytes:
    return dumps({"__error__": error})


async def wait_for_result(caller: Caller, reader: RunReader) -> bytes:
    try:
        return await reader.ended() or await read_result(caller, reader.run_id)
    except RequestError as error:
        # Its graph is gone, or cannot be built. The status has been sent already.
        return failed(describe_error(error))


async def read_result(caller: Caller, run_id: UUID) -> bytes:
    """The result of a run that has ended, as JSON, from the checkpoint at which it did."""
    runs = Run.objects.light().select_related("thread")
    run = await db(
        runs.defer("thread__packed_values", "thread__searchable_values").filter(pk=run_id).first
    )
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
        return dumps(output_of(graph, state))

"""Where an attempt begins. A retry applies no input, update or answer twice."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, StateSnapshot

from agentseek.core.config.options import options
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import writer
from assistants.graphs import Graph
from checkpoints.progress import has_moved_on
from runs.lifecycle.answers import MOVED_ON, UnknownInterruptError, check_answers
from runs.lifecycle.fence import Lease
from runs.models import Run
from runs.spec import CHECKPOINT_KEYS, is_by_id
from runs.storage.rewinds import Kept, Reopen, Rewind
from runs.storage.saver import RunSaver
from runs.worker.unfinished_chat import close_open_calls, undo_stop
from threads.schemas import CheckpointRef, as_command
from threads.state import at, state_of, subgraph_states, unanswerable


async def starting_point(
    lease: Lease, graph: Graph, saver: RunSaver, config: RunnableConfig
) -> tuple[Any, RunnableConfig] | None:
    """The graph's input and config. None if an earlier attempt had stopped at a breakpoint."""
    run = lease.run
    given = as_command(run.spec.command) if run.spec.command else run.spec.input
    kept = await writer().write(Rewind(lease)) if run.attempt > 1 else Kept.NOTHING
    if kept == Kept.NOTHING and run.spec.has_input:
        return given, await close_open_calls(run, graph, saver, config)
    if kept == Kept.NOTHING and run.spec.goes_on and not run.spec.checkpoint_id:
        await undo_stop(lease, graph, saver)
    if kept == Kept.NOTHING and not run.answers and run.attempt == 1:
        return given, config
    state = await state_of(graph, at(run.thread_id), subgraphs=True)
    before, after = run.spec.interrupt_before, run.spec.interrupt_after
    if await _is_at_breakpoint(run, graph, graph, state, before, after):
        return None
    if kept == Kept.STEPS:
        place = {k: v for k, v in config["configurable"].items() if k not in CHECKPOINT_KEYS}
        return None, {**config, "configurable": place}
    if kept == Kept.ANSWER and isinstance(given, Command) and not is_by_id(given.resume):
        # An answer with no id would go to the next question too.
        given = replace(given, resume=None) if given.update or given.goto else None
    elif kept == Kept.NOTHING and (answers := run.answers):
        if answers.branch:
            state = await _end_of_branch(run, graph, answers.branch)
        check_answers(answers, state, await unanswerable(saver, state))
    if run.answers and run.answers.ids:
        await writer().write(Reopen(lease))
    return given, config


async def _end_of_branch(run: Run, graph: Graph, checkpoint_id: str) -> StateSnapshot:
    if await db(has_moved_on, options().database, str(run.thread_id), [checkpoint_id]):
        raise UnknownInterruptError(MOVED_ON)
    place = at(run.thread_id, CheckpointRef(checkpoint_id=checkpoint_id))
    return await state_of(graph, place, subgraphs=True)


async def _is_at_breakpoint(
    run: Run, root: Graph, graph: Graph, state: StateSnapshot, before: Any, after: Any
) -> bool:
    """Continuing with no input passes a breakpoint, as it would for a client who had seen it."""
    metadata = state.metadata or {}
    if metadata.get("run_id") == str(run.pk) and metadata.get("source") == "loop" and state.next:
        if _matches(before or graph.interrupt_before_nodes, state.next):
            return True
        if (after := after or graph.interrupt_after_nodes) and state.parent_config:
            last_step = await root.aget_state(state.parent_config)
            if _matches(after, [task.name for task in last_step.tasks]):
                return True
    for _, inner, inner_state in subgraph_states(graph, state):
        if await _is_at_breakpoint(run, root, inner, inner_state, None, None):
            return True
    return False


def _matches(breakpoints: Any, nodes: Any) -> bool:
    return any(
        node != "__start__" and (breakpoints == "*" or node in breakpoints) for node in nodes
    )

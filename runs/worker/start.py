"""Where an attempt begins. A retry applies no input, update or answer twice."""

from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from agentseek.core.config.options import options
from agentseek.core.db.bridge import db
from agentseek.core.db.writer import Operation, writer
from assistants.graphs import Graph
from checkpoints import maintenance
from checkpoints.questions import Questions
from checkpoints.serde import project_serde
from runs.lifecycle.answers import MOVED_ON, Answers, UnknownInterruptError
from runs.lifecycle.fence import Lease
from runs.models import Run
from runs.spec import CHECKPOINT_KEYS, is_by_id
from runs.worker.recorder import RunSaver
from runs.worker.unfinished_chat import close_open_calls, undo_stop
from threads.schemas import CheckpointRef, as_command
from threads.state import at, state_of, unanswerable

_UNDONE, _ANSWERED, _UNDER_WAY = "undone", "answered", "under way"


@dataclass(frozen=True)
class Start:
    given: Any
    config: RunnableConfig


class Rewind(Operation):
    """Undo what an earlier attempt left that would be applied again. Its result says what stays."""

    stage = 5
    fence: Lease

    def __init__(self, lease: Lease, wholly: bool = False) -> None:
        self.fence, self.wholly = lease, wholly

    @classmethod
    def apply(cls, alias: str, batch: list["Rewind"]) -> None:
        for operation in batch:
            operation.result = (_undo if operation.wholly else _rewind)(alias, operation.fence.run)


class Reopen(Operation):
    """Take back what earlier runs answered to the questions that this one answers."""

    stage = 6
    fence: Lease

    def __init__(self, lease: Lease) -> None:
        self.fence = lease

    @classmethod
    def apply(cls, alias: str, batch: list["Reopen"]) -> None:
        for run in (operation.fence.run for operation in batch):
            answers = Answers(**run.answers)
            questions = Questions(alias, project_serde(), str(run.thread_id), answers.branch)
            questions.reopen(answers.ids, str(run.pk))


async def starting_point(
    lease: Lease, graph: Graph, saver: RunSaver, config: RunnableConfig
) -> Start | None:
    """None means that an earlier attempt had already stopped at a breakpoint."""
    run = lease.run
    command = run.spec.command
    given = as_command(command) if command else run.spec.input
    progress = await writer().write(Rewind(lease)) if run.attempt > 1 else _UNDONE
    if progress == _UNDONE and run.spec.has_input:
        return Start(given, await close_open_calls(run, graph, saver, config))
    if progress == _UNDONE and run.spec.goes_on and not run.spec.checkpoint_id:
        await undo_stop(lease, graph, saver)
    if progress == _UNDONE and not run.answers and run.attempt == 1:
        return Start(given, config)
    state = await state_of(graph, at(run.thread_id), subgraphs=True)
    before, after = run.spec.interrupt_before, run.spec.interrupt_after
    if await _is_at_breakpoint(run, graph, graph, state, before, after):
        return None
    if progress == _UNDER_WAY:
        place = {k: v for k, v in config["configurable"].items() if k not in CHECKPOINT_KEYS}
        return Start(None, {**config, "configurable": place})
    if progress == _ANSWERED and isinstance(given, Command) and not is_by_id(given.resume):
        # An answer with no id would go to the next question too.
        given = replace(given, resume=None) if given.update or given.goto else None
    elif progress == _UNDONE and run.answers:
        answers = Answers(**run.answers)
        if answers.branch:
            state = await _end_of_branch(run, graph, answers.branch)
        answers.check(state, await unanswerable(saver, state))
    if run.answers and run.answers["ids"]:
        await writer().write(Reopen(lease))
    return Start(given, config)


async def _end_of_branch(run: Run, graph: Graph, checkpoint_id: str) -> StateSnapshot:
    if await db(maintenance.has_moved_on, options().database, str(run.thread_id), [checkpoint_id]):
        raise UnknownInterruptError(MOVED_ON)
    place = at(run.thread_id, CheckpointRef(checkpoint_id=checkpoint_id))
    return await state_of(graph, place, subgraphs=True)


def _undo(alias: str, run: Run) -> str:
    maintenance.delete_for_runs(alias, project_serde(), [str(run.pk)], str(run.thread_id))
    return _UNDONE


def _rewind(alias: str, run: Run) -> str:
    thread_id, run_id = str(run.thread_id), str(run.pk)
    if maintenance.owns_root_checkpoint(alias, thread_id, run_id):
        maintenance.forget_used_answer(alias, thread_id, run_id)
        return _UNDER_WAY
    is_time_travel = run.spec.checkpoint_id and not run.answers
    if is_time_travel or run.spec.has_input:
        return _undo(alias, run)
    # Its finished tasks, and its steps inside subgraphs, need not be repeated.
    return _ANSWERED if maintenance.rewind_unfinished(alias, thread_id, run_id) else _UNDONE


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
    subgraphs = dict(graph.get_subgraphs()) if any(task.state for task in state.tasks) else {}
    for task in state.tasks:
        inner = subgraphs.get(task.name)
        if not (isinstance(task.state, StateSnapshot) and isinstance(inner, Pregel)):
            continue
        if await _is_at_breakpoint(run, root, inner, task.state, None, None):
            return True
    return False


def _matches(breakpoints: Any, nodes: Any) -> bool:
    return any(
        node != "__start__" and (breakpoints == "*" or node in breakpoints) for node in nodes
    )

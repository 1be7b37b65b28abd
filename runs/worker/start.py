"""Where an attempt begins. A retry applies no input, update or answer twice."""

from dataclasses import dataclass, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from agentseek.core.db.writer import Operation, writer
from assistants.graphs import Graph
from checkpoints import maintenance
from checkpoints.questions import Questions
from checkpoints.serde import project_serde
from runs.lifecycle.answers import Answers
from runs.lifecycle.fence import Lease
from runs.models import Run
from runs.spec import is_by_id
from threads.fenced_saver import FencedSaver
from threads.schemas import as_command
from threads.state import at, state_of, unanswerable

_CHECKPOINT_KEYS = ("checkpoint_ns", "checkpoint_id", "checkpoint_map")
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
            questions = Questions(alias, project_serde(), str(run.thread_id))
            questions.reopen(run.answers["ids"], str(run.pk))


async def starting_point(
    lease: Lease, graph: Graph, saver: FencedSaver, config: RunnableConfig
) -> Start | None:
    """None means that an earlier attempt had already stopped at a breakpoint."""
    run = lease.run
    command = run.spec.command
    given = as_command(command) if command else run.spec.input
    progress = await writer().write(Rewind(lease)) if run.attempt > 1 else _UNDONE
    if progress == _UNDONE and not run.answers and run.attempt == 1:
        return Start(given, config)
    state = await state_of(graph, at(run.thread_id), subgraphs=True)
    before, after = run.spec.interrupt_before, run.spec.interrupt_after
    if await _is_at_breakpoint(run, graph, graph, state, before, after):
        return None
    if progress == _UNDER_WAY:
        place = {k: v for k, v in config["configurable"].items() if k not in _CHECKPOINT_KEYS}
        return Start(None, {**config, "configurable": place})
    if progress == _ANSWERED and isinstance(given, Command) and not is_by_id(given.resume):
        # An answer with no id would go to the next question too.
        given = replace(given, resume=None) if given.update or given.goto else None
    elif progress == _UNDONE and run.answers:
        Answers(**run.answers).check(state, await unanswerable(saver, state))
    if run.answers and run.answers["ids"]:
        await writer().write(Reopen(lease))
    return Start(given, config)


def _undo(alias: str, run: Run) -> str:
    maintenance.delete_for_runs(alias, project_serde(), [str(run.pk)], str(run.thread_id))
    return _UNDONE


def _rewind(alias: str, run: Run) -> str:
    thread_id, run_id = str(run.thread_id), str(run.pk)
    if maintenance.owns_root_checkpoint(alias, thread_id, run_id):
        maintenance.forget_used_answer(alias, thread_id, run_id)
        return _UNDER_WAY
    is_time_travel = run.spec.checkpoint_id and not run.answers
    is_new_input = run.spec.input is not None and not run.spec.command
    if is_time_travel or is_new_input:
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

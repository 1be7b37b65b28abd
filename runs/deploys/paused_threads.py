"""Finding the paused threads that a deploy would break, or whose code it has changed."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import StateSnapshot

from agentseek.core.auth.access import SERVER
from agentseek.core.compat.checkpoint import SENDS, is_state, triggered_nodes
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.db.failures import is_transient
from assistants.graphs import Graph
from checkpoints.saver import DjangoSaver, project_saver
from runs.deploys.code import has_changed
from runs.deploys.models import left_by
from runs.deploys.versions import version_of
from runs.submission import acting_runs
from threads.models import Thread, ThreadStatus
from threads.state import at, subgraph_states, thread_graph, unanswerable

_PAGE = 200


class Finding(NamedTuple):
    text: str
    # Whether a resume may fail, lose data, or meet another question.
    is_serious: bool = True


async def paused_threads() -> AsyncIterator[Thread]:
    paused = Thread.objects.kept().light().filter(status=ThreadStatus.INTERRUPTED).order_by("pk")
    rest = paused
    while page := await db(lambda some: list(some[:_PAGE]), rest):
        for thread in page:
            yield thread
        rest = paused.filter(pk__gt=page[-1].pk)


async def findings(thread: Thread) -> list[Finding]:
    """What the graph, as it is now, would do to the paused thread. Nothing is changed."""
    if thread.graph_id not in project().graphs:
        return [Finding(f"its graph {thread.graph_id!r} is gone")]
    saver = project_saver()
    try:
        async with thread_graph(SERVER, thread, saver=saver) as graph:
            state = await graph.aget_state(at(thread.pk), subgraphs=True)
    except Exception as error:
        if is_transient(error):
            raise
        return [Finding(f"graph {thread.graph_id!r} cannot read its state: {error!r}")]
    if obstacle := await _obstacle(thread, saver, state):
        return [Finding(obstacle)]
    found = []
    if keys := await _lost_keys(saver, graph, state):
        found.append(Finding(f"it stores {', '.join(sorted(keys))}, which its graph no longer has"))
    # A thread that the first release paused has no record.
    pausing = acting_runs(thread.pk).filter(graph_id=thread.graph_id)
    then = await db(lambda: next((run.left_by for run in pausing.only("left_by")[:1]), None))
    if then is None and thread.copied_from:
        then = await db(left_by, thread.pk)
    if then:
        now = version_of(graph)
        known = then.nodes.keys() & state.next
        nodes = {name for name in known if has_changed(then.nodes[name], now.nodes[name])}
        if nodes:
            asks = any(task.interrupts for task in state.tasks if task.name in nodes)
            found.append(Finding(f"the code of {', '.join(sorted(nodes))} has changed", asks))
        if then.state != now.state:
            found.append(Finding("its graph's state schema has changed", is_serious=False))
    return found


async def _obstacle(thread: Thread, saver: DjangoSaver, state: StateSnapshot) -> str | None:
    if gone := await _missing_nodes(saver, state):
        return f"it waits at {', '.join(sorted(gone))}, which graph {thread.graph_id!r} has lost"
    if lost := await unanswerable(saver, state):
        return f"no node of graph {thread.graph_id!r} would get the answer to {', '.join(lost)}"
    return None if state.tasks else f"graph {thread.graph_id!r} has nothing left to run for it"


async def _lost_keys(saver: DjangoSaver, graph: Graph, state: StateSnapshot) -> set[str]:
    saved = await saver.aget_tuple(state.config) if state.created_at else None
    stored = saved.checkpoint["channel_values"].keys() - graph.channels.keys() if saved else ()
    lost = set(filter(is_state, stored))
    for node, inner, inner_state in subgraph_states(graph, state):
        lost |= {f"{node}/{name}" for name in await _lost_keys(saver, inner, inner_state)}
    return lost


async def _missing_nodes(saver: BaseCheckpointSaver[Any], state: StateSnapshot) -> set[str]:
    saved = await saver.aget_tuple(state.config) if state.created_at else None
    channels = saved.checkpoint["channel_values"] if saved else {}
    waiting = {*triggered_nodes(channels), *(send.node for send in channels.get(SENDS, ()))}
    gone = waiting - {task.name for task in state.tasks}
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot):
            gone |= {f"{task.name}/{name}" for name in await _missing_nodes(saver, task.state)}
    return gone

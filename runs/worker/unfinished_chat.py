"""Getting a chat ready for a run, after the one before it was cut short."""

import logging
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import LastValue
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from agentseek.core.compat.checkpoint import SENDS, is_triggered
from agentseek.core.compat.updates import as_new_input, end_step, finished_writes
from agentseek.core.db.failures import is_transient
from agentseek.core.db.writer import writer
from assistants.graphs import Graph
from runs.lifecycle.fence import Lease
from runs.lifecycle.open_calls import MESSAGES, Closing, as_messages, chat_of, open_calls
from runs.models import Run
from runs.storage.rewinds import UndoStop
from runs.storage.saver import RunSaver
from threads.schemas import CheckpointRef
from threads.state import at, refresh_summary, state_of
from threads.stopped_edits import edits_since_stop

logger = logging.getLogger("agentseek.runs")

# How far back from a chat's end its open calls are looked for, before the whole chat is read.
_TAIL = 256


async def undo_stop(lease: Lease, graph: Graph, saver: RunSaver) -> None:
    """For a run that goes on from the last saved step, and so replaces what a Stop has added."""
    run = lease.run
    head = await saver.peek(at(run.thread_id))
    if head is None or (edits := edits_since_stop(head)) is None:
        return
    if not edits.supersteps:
        if await writer().write(UndoStop(lease)):
            saver.forget_head()
            await refresh_summary(run.caller, run.thread_id)
    elif not _has_next(head):
        place = at(run.thread_id, CheckpointRef(checkpoint_id=edits.checkpoint_id))
        # The checkpoint may have been pruned.
        if await saver.aget_tuple(place):
            place["configurable"]["checkpoint_ns"] = ""
            place["metadata"] = {"graph_id": run.graph_id, "run_id": str(run.pk)}
            await graph.abulk_update_state(place, edits.supersteps)


async def close_open_calls(
    run: Run, graph: Graph, saver: RunSaver, config: RunnableConfig
) -> RunnableConfig:
    """For a run with an input. Returns the config to start it with."""
    if MESSAGES not in graph.channels or config["configurable"].get("checkpoint_ns"):
        return config
    saved = await saver.peek(config)
    if saved is None or not (_has_next(saved) or _may_have_open_calls(saved)):
        return config
    try:
        closed = await _close(run, graph, saver, saved)
    except Exception as error:
        if is_transient(error) or saver.fence.error:
            raise
        # The graph's own reducers have refused, and may yet take the input.
        logger.exception("The thread's open tool calls cannot be closed")
        return config
    if closed is None:
        return config
    place = {"checkpoint_id": closed} if run.spec.checkpoint_id else {}
    settings = {k: v for k, v in config["configurable"].items() if k != "checkpoint_map"}
    return as_new_input({**config, "configurable": settings | place})


def _has_next(saved: CheckpointTuple) -> bool:
    values = saved.checkpoint["channel_values"]
    return bool(values.get(SENDS)) or any(is_triggered(*pair) for pair in values.items())


def _may_have_open_calls(saved: CheckpointTuple) -> bool:
    stored = saved.checkpoint["channel_values"].get(MESSAGES)
    if not isinstance(stored, list):
        # Some kinds of channel can be read only through their graph.
        return MESSAGES in saved.checkpoint["channel_versions"]
    last = as_messages(stored[-1:])
    is_result = any(isinstance(message, ToolMessage) for message in last)
    return any(open_calls(as_messages(stored[-_TAIL:]) if is_result else last))


async def _close(run: Run, graph: Graph, saver: RunSaver, saved: CheckpointTuple) -> str | None:
    """The id of the checkpoint that was added, if one was needed."""
    state = await state_of(graph, at(run.thread_id))
    is_head = state.config["configurable"]["checkpoint_id"] == saved.checkpoint["id"]
    if not is_head:
        # A fork begins before this step, so nothing of it has happened.
        state = (await state_of(graph, saved.config))._replace(tasks=())
    chat, given = chat_of(state.values), chat_of(run.spec.input)
    answered = {message.tool_call_id for message in given if isinstance(message, ToolMessage)}
    if _replaces_the_calls(graph, chat, given):
        return None
    if not state.next and len(answered) == len(given):
        # The graph has ended with open calls, and nobody has talked past them.
        return None
    closing = Closing(saver, answered=answered)
    added = await closing.missing(graph, state)
    finished = await finished_writes(graph, state)
    has_results = chat and isinstance(chat[-1], ToolMessage) and MESSAGES in dict(finished)
    if not (added or has_results):
        return None
    writes = [*finished, *closing.writes(graph, state, added)]
    place = state.config if run.spec.checkpoint_id else at(run.thread_id)
    config: Any = await end_step(graph, place, writes, str(run.pk), {"graph_id": run.graph_id})
    return config["configurable"]["checkpoint_id"]


def _replaces_the_calls(graph: Graph, chat: list[BaseMessage], given: list[BaseMessage]) -> bool:
    if given and isinstance(graph.channels[MESSAGES], LastValue):
        return True
    asking = {message.id for message, _ in open_calls(chat)} - {None}
    return any(
        (isinstance(message, RemoveMessage) and message.id == REMOVE_ALL_MESSAGES)
        or (message.id in asking and not getattr(message, "tool_calls", None))
        for message in given
    )

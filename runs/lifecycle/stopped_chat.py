"""With `"on_stop": "keep"`, a run that is stopped leaves a chat that can go on."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langgraph.channels import LastValue
from langgraph.types import StateSnapshot

from agentseek.core.access import Caller
from agentseek.core.compat.updates import end_step
from agentseek.core.db.bridge import db
from agentseek.core.project import project
from runs.lifecycle.finish import Ending
from runs.models import Run, RunStatus
from runs.streaming.messages import Message, MessageReader
from threads.edit_saver import EditSaver
from threads.models import Thread
from threads.state import at, exact_state, thread_graph
from threads.summary import Summary

logger = logging.getLogger("agentseek.runs")

_MARK = {"stopped": True}
_NO_RESULT = "The run was stopped before this tool gave its result. It may have had its effect."


async def keep_chat(ending: Ending) -> Ending:
    """Add the checkpoint that holds what is kept. Nothing is written until the ending is."""
    if ending.status != RunStatus.INTERRUPTED or project().agentseek.on_stop != "keep":
        return ending
    try:
        return await _kept(ending)
    except Exception:
        # The graph's own reducers have refused. The run must end all the same.
        logger.exception("The reply of the stopped run %s cannot be kept", ending.run.pk)
        return ending


async def _kept(ending: Ending) -> Ending:
    run = ending.run
    thread = await db(Thread.objects.light().filter(pk=run.thread_id).first)
    if thread is None or ending.summary is None:
        return ending
    if await db(thread.runs.active().exclude(pk=run.pk).filter(answers__isnull=False).exists):
        # What has stopped it is the answer to its question, which must stay open.
        return ending
    # A newer run has pointed the thread at its own graph and settings already.
    thread.metadata |= {"graph_id": run.graph_id, "assistant_id": str(run.assistant_id)}
    thread.config = {"configurable": run.spec.context}
    saver, caller = EditSaver(thread), Caller.restore(run.secrets or {})
    async with thread_graph(caller, thread, "threads.update", saver) as graph:
        saver.graph, state = graph, await exact_state(graph, at(run.thread_id))
        stored = state.values.get("messages") if isinstance(state.values, dict) else None
        if not isinstance(stored, list) or not (added := await _missing(run, state, stored)):
            return ending
        has_reducer = not isinstance(graph.channels["messages"], LastValue)
        # With the run's id, so that deleting the run removes this too.
        metadata = {"run_id": str(run.pk), "graph_id": run.graph_id}
        write = "messages", added if has_reducer else [*stored, *added]
        config = await end_step(graph, state, write, metadata)
    values = state.values | {"messages": [*stored, *added]}
    summary = Summary.of(state._replace(values=values, next=(), tasks=(), config=config))
    return replace(ending, summary=summary, result=None, saves=saver.take_held())


async def _missing(run: Run, state: StateSnapshot, stored: list[Any]) -> list[BaseMessage]:
    """What the state's messages lack: the results of open tool calls, then the reply."""
    if not all(isinstance(one, BaseMessage | dict) for one in stored):
        return []
    history = convert_to_messages(stored)
    streamed = list((await db(MessageReader.of_last_step, run)).messages.values())
    # Without `values` among its modes, the log does not show where the last step began.
    known = {one.id for one in history}
    newest = max((n for n, one in enumerate(streamed) if one.id in known), default=-1)
    replies = [
        # Without its tool calls, which never started, and may be cut off.
        AIMessage(one.text, id=one.id, response_metadata=dict(_MARK))
        for n, one in enumerate(streamed)
        if one.is_reply and one.text and one.id not in known and one.node in state.next
        if n > newest or not one.is_finished
    ]
    return [*_open_calls(history, streamed), *replies]


def _open_calls(history: Sequence[BaseMessage], streamed: list[Message]) -> Iterator[ToolMessage]:
    """A result must follow its call, so only the newest calls can be given one."""
    answered = set()
    for message in reversed(history):
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    else:
        return
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    known = {one.id for one in history}
    shown = {x.tool_call_id: x for x in streamed if not x.namespace and x.id not in known}
    for call in calls:
        if call["id"] and call["id"] not in answered:
            about = {"tool_call_id": call["id"], "name": call["name"]}
            about |= {"id": f"stopped-{message.id}-{call['id']}"}
            if result := shown.get(call["id"]):
                # It had finished, in a node whose other calls had not.
                yield ToolMessage(
                    result.text, status="error" if result.is_error else "success", **about
                )
            else:
                yield ToolMessage(
                    _NO_RESULT, status="error", response_metadata=dict(_MARK), **about
                )

"""A run that is stopped leaves a chat that can go on, unless `on_stop` is "discard"."""

import logging
from collections.abc import Hashable, Iterator
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.types import StateSnapshot

from agentseek.core.compat.updates import end_step, finished_writes
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from checkpoints.metadata import STOP_KEY
from runs.ending import Ending
from runs.lifecycle.open_calls import MESSAGES, STOPPED, Closing, chat_of
from runs.models import RunStatus
from runs.streaming.messages import Message, MessageReader
from threads.edit_saver import EditSaver
from threads.models import Thread
from threads.state import at, exact_state, thread_graph
from threads.summary import Summary

logger = logging.getLogger("agentseek.runs")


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
        # What has stopped the run is the answer to its question, which must stay open.
        return ending
    # A newer run has pointed the thread at its own graph and settings already.
    thread.metadata |= {"graph_id": run.graph_id, "assistant_id": str(run.assistant_id)}
    thread.config = {"configurable": run.spec.context}
    saver, caller = EditSaver(thread), run.caller
    async with thread_graph(caller, thread, "threads.update", saver) as graph:
        saver.graph, state = graph, await exact_state(graph, at(run.thread_id))
        stored = state.values.get(MESSAGES) if isinstance(state.values, dict) else None
        if not isinstance(stored, list) or len(chat := chat_of(state.values)) != len(stored):
            return ending
        streamed = list((await db(MessageReader.of_last_step, run)).messages.values())
        closing, finished = Closing(saver, streamed), await finished_writes(graph, state)
        added = await closing.missing(graph, state)
        added += _replies(streamed, state, [*chat, *added])
        # A subgraph's question that this run has answered must not be left open.
        has_answered = run.answers and any(x.id in run.answers.ids for x in state.interrupts)
        if not (added or MESSAGES in dict(finished) or has_answered):
            return ending
        writes = [*finished, *closing.writes(graph, state, added)]
        metadata = {"graph_id": run.graph_id, STOP_KEY: True}
        config = await end_step(graph, at(run.thread_id), writes, str(run.pk), metadata)
        values = state.values | closing.values(graph, state) | {MESSAGES: [*stored, *added]}
    summary = Summary.of(state._replace(values=values, next=(), tasks=(), config=config))
    return replace(ending, summary=summary, result=None, saves=saver.take_held())


def _replies(
    streamed: list[Message], state: StateSnapshot, chat: list[BaseMessage]
) -> Iterator[AIMessage]:
    """The text that the user has read, and the chat lacks."""
    # Without `values` among its modes, the log does not show where the last step began.
    known = {message.id for message in chat}
    newest = max((n for n, one in enumerate(streamed) if one.id in known), default=-1)
    spoken = [(number, one) for number, one in enumerate(streamed) if one.is_spoken and one.text]
    last_of_task = {_task_of(one): one for _, one in spoken}
    for number, one in spoken:
        # What a node's earlier model has said, such as a router's choice, was not its reply.
        is_last = number > newest and last_of_task[_task_of(one)] is one
        is_new = one.id not in known and (is_last or not one.is_finished)
        if is_new and one.nodes[0] in state.next:
            # Without its tool calls, which never started, and may be cut off.
            yield AIMessage(one.text, id=one.id, response_metadata=dict(STOPPED))


def _task_of(message: Message) -> Hashable:
    return message.namespace, message.node, message.task

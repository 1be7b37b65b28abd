"""The parts of the page that follow the thread, as HTML by the id of their element."""

import logging
from typing import Any

from asgiref.sync import async_to_sync
from django.template.loader import render_to_string
from langgraph.constants import START

from agentseek.console.approvals.questions import is_paused, questions_of
from agentseek.console.playground import thumbs
from agentseek.console.playground.exchanges import drafts_of, exchanges_of
from agentseek.console.playground.session import Session
from agentseek.console.runs.reruns import RETRYABLE
from agentseek.console.shared.chat import split_state
from agentseek.console.shared.drawing import lay_out
from agentseek.console.shared.markup import tree
from agentseek.console.shared.timeline import Step, read_steps
from agentseek.console.shared.waits import pauses_of, waits_version
from agentseek.core.config.options import options
from agentseek.core.encoding import column_text, jsonable
from agentseek.core.secrets import cleared
from assistants import describe
from checkpoints.metadata import STOP_KEY
from checkpoints.models import Write
from checkpoints.progress import head_id
from runs.models import Run, RunStatus
from threads.models import Thread, ThreadStatus
from threads.snapshots import EMPTY
from threads.state import read_state

logger = logging.getLogger("agentseek.admin")

_MESSAGES_SHOWN = 200


def news(session: Session, known_version: str, links: dict[str, Any]) -> dict[str, Any]:
    """What a page that shows `known_version` lacks. A new page also lacks the drawing."""
    thread = session.thread
    head = thread.runs.light().filter(is_head=True).first() if thread else None
    # Before the panels, so that a change in between is caught by the next poll.
    version = f"{_version(thread, head)} {thumbs.version(session)}" if thread else "new"
    drafts = drafts_of(head) if head and head.status == RunStatus.RUNNING else []
    panels = {"arriving": render_panel("arriving", {"drafts": drafts})}
    update = {"version": version, "is_busy": bool(head), "panels": panels}
    if not known_version:
        panels["graph"] = render_panel("graph", _drawing(session))
    if version != known_version:
        shown = links | {"assistant": session.assistant}
        shown |= _contents(session, thread, head) if thread else {}
        panels |= {name: render_panel(name, shown) for name in ("chat", "steps", "state")}
        update |= {"nodes": shown.get("nodes", {}), "is_asking": bool(shown.get("questions"))}
    return update


def render_panel(name: str, context: dict[str, Any]) -> str:
    # The script sends the CSRF token. A form's own would differ each time, and force a redraw.
    context = context | {"csrf_token": "NOTPROVIDED"}
    return render_to_string(f"agentseek/playground/{name}.html", context)


def _version(thread: Thread, head: Run | None) -> str:
    checkpoint_id = head_id(options().database, str(thread.pk))
    # The writes show that one of several parallel nodes has ended.
    writes = Write.objects.filter(thread_id=str(thread.pk), checkpoint_id=checkpoint_id or "")
    running = head and (head.status, head.attempt, writes.count())
    changed = f"{thread.revision} {thread.updated_at.timestamp()} {waits_version(thread)}"
    return f"{changed} {checkpoint_id} {running}"


def _drawing(session: Session) -> dict[str, Any]:
    try:
        drawn = async_to_sync(describe.drawing)(session.caller, session.assistant)
    except Exception as error:
        # Drawing runs the project's factory, reducers and edges, which may refuse.
        return {"notice": f"The graph cannot be drawn. {cleared(column_text(str(error)))}"}
    return {"drawing": lay_out(drawn)}


def _contents(session: Session, thread: Thread, head: Run | None) -> dict[str, Any]:
    try:
        state = async_to_sync(read_state)(session.caller, thread)
    except Exception as error:
        logger.info("The state of thread %s cannot be read: %r", thread.pk, error)
        state = EMPTY._replace(values=thread.values)
    turns, rest = split_state(values := jsonable(state.values))
    runs = list(thread.runs.defer("secrets").order_by("-created_at")[:_MESSAGES_SHOWN])[::-1]
    exchanges = exchanges_of(turns[-_MESSAGES_SHOWN:], runs, (state.metadata or {}).get("run_id"))
    given = thumbs.by_message(session)
    for bubble in (x for exchange in exchanges for x in exchange.bubbles):
        bubble.thumb = given.get(bubble.id)
    steps = [x for x in read_steps(str(thread.pk))[0] if x.is_current and x.source == "loop"]
    newest = exchanges[-1].runs if exchanges else []
    questions, pauses = questions_of(thread), pauses_of(thread)
    is_stopped = (state.metadata or {}).get(STOP_KEY)
    has_work_left = state.next or is_stopped or thread.status == ThreadStatus.ERROR
    may_retry = bool(newest and newest[-1].status in RETRYABLE and has_work_left)
    return {
        "thread": thread,
        "exchanges": exchanges,
        "older": max(len(turns) - _MESSAGES_SHOWN, 0),
        "output": tree(rest) if rest and not (turns or head) else "",
        "questions": questions,
        "pauses": pauses,
        "may_retry": may_retry,
        "is_at_breakpoint": not (questions or pauses or may_retry) and is_paused(thread),
        "steps": steps,
        "state": tree(values, open_levels=1) if values else "",
        "nodes": _nodes_run(steps, newest) | dict.fromkeys(state.next, _mark(thread, head)),
    }


def _nodes_run(steps: list[Step], runs: list[Run]) -> dict[str, str]:
    ids = {str(run.pk) for run in runs}
    own = (x for x in steps if not x.namespace and x.saved.metadata.get("run_id") in ids)
    return {node: "done" for step in own for node in step.title.split(", ") if node != START}


def _mark(thread: Thread, head: Run | None) -> str:
    """The mark of the nodes that are next."""
    if head:
        return "running" if head.status == RunStatus.RUNNING else "waiting"
    return "failed" if thread.status == ThreadStatus.ERROR else "waiting"

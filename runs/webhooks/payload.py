"""What a webhook is told of an ending. It is written down then, however late it is sent."""

from datetime import datetime
from typing import Any

import orjson
from django.db.models import Exists, OuterRef

from agentseek.core import clock
from agentseek.core.config.project import project
from agentseek.core.db.packing import unpack
from agentseek.core.db.sealed_fields import unless_unreadable
from agentseek.core.encoding import dumps
from agentseek.core.errors import Invalid
from runs.ending import Ending
from runs.models import Run
from runs.webhooks.policy import parse_url
from threads.models import Thread, ThreadStatus


def payload_of(ending: Ending, now: datetime) -> dict[str, Any]:
    """In the transaction that ends the run, once its thread has been saved."""
    run, values = ending.run, ending.summary.values if ending.summary else None
    outcome = {
        "status": str(ending.status),
        "error": ending.error,
        "updated_at": now,
        "ended_at": now,
        "run_started_at": run.started_at,
        "run_ended_at": now,
    }
    if ending.lacks_key:
        ids = {"run_id": run.pk, "thread_id": run.thread_id, "assistant_id": run.assistant_id}
        return _allowed(ids | outcome)
    shown = run.as_json()
    if run.spec.webhook:
        shown["kwargs"]["webhook"] = _without_password(run.spec.webhook)
    state = {"values": None if values is None else orjson.Fragment(values)} | _thread_after(ending)
    return _allowed(shown | outcome | state)


def body_of(recorded: bytes) -> bytes:
    """For one attempt. The two objects are joined as text, since the recorded one may be large."""
    parts = unpack(recorded), dumps(_allowed({"webhook_sent_at": clock.now()}))
    return b"{%b}" % b",".join(part[1:-1] for part in parts if part != b"{}")


def _thread_after(ending: Ending) -> dict[str, Any]:
    """Runs that are only queued do not count. They would hide that this one has paused."""
    if summary := ending.summary:
        return {"thread_status": str(summary.status), "interrupts": summary.interrupts}
    started = Run.objects.active().filter(thread=OuterRef("pk"), attempt__gt=0)
    threads = Thread.objects.only("resting_status", "interrupts").annotate(is_busy=Exists(started))
    thread = threads.get(pk=ending.run.thread_id)
    if thread.is_busy:
        # The run that is going has answered the stored interrupts, or has replaced them.
        return {"thread_status": ThreadStatus.BUSY.value, "interrupts": {}}
    interrupts = None
    with unless_unreadable():
        interrupts = thread.interrupts
    return {"thread_status": thread.resting_status, "interrupts": interrupts}


def _without_password(url: str) -> str | None:
    try:
        return str(parse_url(url).copy_with(userinfo=b""))
    except Invalid:
        # An earlier release has stored it. The project's webhook still hears of the run.
        return None


def _allowed(payload: dict[str, Any]) -> dict[str, Any]:
    names = project().webhooks.allowed_fields
    return payload if names is None else {k: v for k, v in payload.items() if k in names}

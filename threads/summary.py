"""The copy of its newest state that a thread's row keeps."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import orjson
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Greatest
from django.dispatch import Signal
from langchain_core.messages import BaseMessage
from langgraph.types import StateSnapshot

from agentseek.core import clock
from agentseek.core.auth.kept_users import NOTHING_KEPT
from agentseek.core.db.bridge import atomic
from agentseek.core.db.packing import pack
from agentseek.core.db.sealed_fields import update_row
from agentseek.core.encoding import column_text, dumps, jsonable, searchable
from threads.messages import text_of
from threads.models import Thread, ThreadStatus
from threads.snapshots import interrupts_json

# Rewriting a longer state as jsonb after each run would cost more than the run itself.
_SEARCHABLE_BYTES = 16 * 1024
_PREVIEW_LENGTH = 160
# Sent with `thread`, as it was before, and `summary`, when the state has changed outside a run.
summary_saved = Signal()


@dataclass(frozen=True)
class Summary:
    status: str = ThreadStatus.IDLE
    # The values as JSON, or None for a thread with no checkpoint.
    values: bytes | None = None
    interrupts: dict[str, Any] = field(default_factory=dict)
    error: dict[str, str] | None = None
    preview: str = ""
    checkpoint_id: str = ""
    # The nodes that are to run next, and by its id the node that raised each interrupt.
    next: tuple[str, ...] = ()
    asking_nodes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, state: StateSnapshot, error: dict[str, str] | None = None) -> Self:
        waiting = {
            task.id: interrupts_json(task.interrupts) for task in state.tasks if task.interrupts
        }
        paused = ThreadStatus.INTERRUPTED if state.next or waiting else ThreadStatus.IDLE
        return cls(
            status=ThreadStatus.ERROR if error else paused,
            values=None if state.created_at is None else dumps(state.values),
            interrupts=jsonable(waiting),
            error=error,
            preview=preview_of(state.values),
            checkpoint_id=state.config["configurable"].get("checkpoint_id") or "",
            next=state.next,
            asking_nodes={one.id: task.name for task in state.tasks for one in task.interrupts},
        )

    @property
    def asked(self) -> dict[str, dict[str, Any]]:
        return interrupts_by_id(self.interrupts)

    @property
    def asks_nobody(self) -> bool:
        values = [one["value"] for one in self.asked.values()]
        return bool(values) and all(map(is_for_the_server, values))

    def columns(self, now: datetime, stored_as: bytes | None = None) -> dict[str, Any]:
        """The thread's fields for this summary, but `status`. See `threads.state_copies`."""
        searched = None
        if self.values is not None and len(self.values) <= _SEARCHABLE_BYTES:
            searched = searchable(orjson.Fragment(self.values))
        return {
            "resting_status": str(self.status),
            "packed_values": stored_as or (self.values and pack(self.values)),
            "searchable_values": searched,
            "interrupts": self.interrupts,
            "asks_nobody": self.asks_nobody or None,
            "error": self.error,
            "preview": self.preview,
            "state_updated_at": now,
        }

    def save(self, thread: Thread) -> bool:
        """Store the summary outside a run, unless the state has changed since it was read."""
        now, revision = clock.now(), thread.revision
        busy = When(status=ThreadStatus.BUSY, then=F("status"))
        with atomic():
            is_saved = update_row(
                thread,
                Q(revision=revision),
                **self.columns(now),
                **(NOTHING_KEPT if self.status == ThreadStatus.IDLE else {}),
                status=Case(busy, default=Value(str(self.status))),
                has_paused=bool(self.interrupts or (self.next and thread.has_paused)),
                updated_at=Greatest("updated_at", Value(now)),
                expires_at=Case(When(ttl_minutes=None, then=None), default=Value(now)),
                revision=revision + 1,
            )
            if is_saved:
                summary_saved.send(Thread, thread=thread, summary=self)
        return is_saved


def interrupts_by_id(by_task: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """From the form of a thread's `interrupts`."""
    return {one["id"]: one for some in by_task.values() for one in some}


def is_for_the_server(value: Any) -> bool:
    """Whether an interrupt with this value asks no person. See `runs.waits`."""
    kind = value.get("type") if isinstance(value, dict) else None
    return kind in ("agentseek.sleep", "agentseek.event")


def preview_of(values: Any) -> str:
    """The start of the last message, if the state has messages."""
    messages = values.get("messages") if isinstance(values, dict) else None
    last = messages[-1] if isinstance(messages, list) and messages else None
    if isinstance(last, BaseMessage):
        last = last.text
    elif isinstance(last, dict):
        last = text_of(last)
    elif isinstance(last, list | tuple) and len(last) == 2:
        last = text_of({"content": last[1]})
    return column_text(last[:_PREVIEW_LENGTH]) if isinstance(last, str) else ""

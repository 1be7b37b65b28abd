"""The copy of its newest state that a thread's row keeps."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import orjson
from django.db.models import Case, F, Q, Value, When
from django.db.models.functions import Greatest
from langchain_core.messages import BaseMessage
from langgraph.types import StateSnapshot

from agentseek.core import clock
from agentseek.core.auth.kept_users import NOTHING_KEPT
from agentseek.core.db.packing import pack
from agentseek.core.db.sealed_fields import update_row
from agentseek.core.encoding import column_text, dumps, jsonable, searchable
from threads.messages import text_of
from threads.models import Thread, ThreadStatus
from threads.snapshots import interrupts_json

# Rewriting a longer state as jsonb after each run would cost more than the run itself.
_SEARCHABLE_BYTES = 16 * 1024
_PREVIEW_LENGTH = 160


@dataclass(frozen=True)
class Summary:
    status: str = ThreadStatus.IDLE
    # The values as JSON, or None for a thread with no checkpoint.
    values: bytes | None = None
    interrupts: dict[str, Any] = field(default_factory=dict)
    error: dict[str, str] | None = None
    preview: str = ""
    checkpoint_id: str = ""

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
        )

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
            "error": self.error,
            "preview": self.preview,
            "state_updated_at": now,
        }

    def save(self, thread: Thread) -> bool:
        """Store the summary outside a run, unless the state has changed since it was read."""
        now, revision = clock.now(), thread.revision
        busy = When(status=ThreadStatus.BUSY, then=F("status"))
        return update_row(
            thread,
            Q(revision=revision),
            **self.columns(now),
            **(NOTHING_KEPT if self.status == ThreadStatus.IDLE else {}),
            status=Case(busy, default=Value(str(self.status))),
            updated_at=Greatest("updated_at", Value(now)),
            expires_at=Case(When(ttl_minutes=None, then=None), default=Value(now)),
            revision=revision + 1,
        )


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

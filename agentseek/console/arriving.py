"""The message that a running run's model is writing, from the tokens in the run's log."""

import json
from collections.abc import Iterator
from typing import Any

from agentseek.console.chat import is_message, role_of
from runs.models import Event, Run
from runs.streaming.frames import Batch, Frame
from runs.streaming.protocol import PREFIX
from threads.messages import text_of

# How far back the start of a message is looked for.
_BATCHES = 2000
_PARTIAL = "messages/partial"
# What came before one of these is in the state by now, or belongs to an earlier attempt.
_STEP_ENDS = ("values", "updates", "metadata", f"{PREFIX}values")


def arriving_message(run: Run) -> dict[str, Any] | None:
    """Its id and its text so far. None if the run logs no tokens, or is between two messages."""
    if (wanted := _token_event(run)) is None:
        return None
    message_id = None
    pieces: list[str] = []
    for frame in _newest_first(run):
        if frame.name in _STEP_ENDS:
            break
        if frame.name.partition("|")[0] != wanted:
            continue
        own_id, text = _piece(json.loads(frame.data))
        # A partial message holds all of the text before it.
        if pieces and (own_id != message_id or wanted == _PARTIAL):
            break
        message_id = own_id
        pieces.append(text)
    return {"id": message_id, "text": "".join(reversed(pieces))} if pieces else None


def _token_event(run: Run) -> str | None:
    if run.kwargs.get("protocol"):
        return f"{PREFIX}messages"
    modes = run.kwargs["stream_mode"]
    return "messages" if "messages-tuple" in modes else _PARTIAL if "messages" in modes else None


def _newest_first(run: Run) -> Iterator[Frame]:
    rows = Event.objects.filter(thread_id=run.thread_id, last_seq__gt=run.seq_base, run_id=run.pk)
    columns = rows.order_by("-last_seq").values_list("first_id", "count", "last_seq", "data")
    for first_id, count, last_seq, data in columns[:_BATCHES]:
        batch = Batch(run.thread_id, run.pk, first_id, count, last_seq, bytes(data))
        yield from reversed(batch.frames())


def _piece(event: Any) -> tuple[Any, str]:
    if isinstance(event, dict):
        return event["data"]["id"], event["data"].get("delta", {}).get("text", "")
    message = event[0]
    is_spoken = is_message(message) and role_of(message) == "assistant"
    return (message.get("id"), text_of(message)) if is_spoken else (None, "")

"""The message that a running run's model is writing, from the tokens in the run's log."""

from typing import Any

from agentseek.core.secrets import cleared
from runs.models import Run
from runs.streaming.messages import MessageReader

# How far back the start of a message is looked for.
_FRAMES = 5000


def arriving_message(run: Run) -> dict[str, Any] | None:
    """The message's id and text so far. None if the run logs no tokens, or is between messages."""
    spec = run.spec
    if not (spec.protocol or {"messages", "messages-tuple"} & set(spec.stream_mode)):
        return None
    messages = list(MessageReader.of_last_step(run, _FRAMES).messages.values())
    if not messages or messages[-1].role != "ai":
        return None
    return {"id": messages[-1].id, "text": cleared(messages[-1].text)}

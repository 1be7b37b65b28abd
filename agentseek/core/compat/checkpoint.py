"""What LangGraph puts in a checkpoint and in its pending writes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langgraph.checkpoint.base import Checkpoint, PendingWrite
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.types import Interrupt

from agentseek.core.compat.parts import Feature, optional, required

if TYPE_CHECKING:
    from langgraph.checkpoint.base import DeltaChannelHistory as DeltaChannelHistory
else:
    # The class is a TypedDict, and a release without the class never asks for a history.
    DeltaChannelHistory = dict

_CONSTANTS = "langgraph._internal._constants"

# The writes under this task id come from a run's command, not from a node.
NULL_TASK_ID: str = required("langgraph", f"{_CONSTANTS}:NULL_TASK_ID")
# The channel that holds the `Send`s for the next step.
SENDS: str = required("langgraph", f"{_CONSTANTS}:TASKS")
# A channel with this prefix and a node's name makes that node run next.
TRIGGER = "branch:to:"
# A task that wrote to this channel has failed, and its node's error handler has taken over.
HANDLED: str | None = optional(f"{_CONSTANTS}:ERROR_SOURCE_NODE")
# These writes say what happened to a task. Any other write is the task's output.
STATUS_CHANNELS = frozenset(filter(None, (ERROR, INTERRUPT, RESUME, HANDLED)))

MSGPACK_ALLOWLIST = Feature(
    "Limiting the classes that a checkpoint may load",
    "langgraph-checkpoint",
    "4.0.1",
    optional("langgraph.checkpoint.serde.jsonplus:JsonPlusSerializer.with_msgpack_allowlist")
    is not None,
)


def _stored_forms(channel: str, *names: str) -> tuple[type, ...]:
    """The classes in which a kind of channel is stored, or none if LangGraph lacks the channel."""
    if optional(f"langgraph.channels.{channel}") is None:
        return ()
    module = "langgraph.checkpoint.serde.types"
    return tuple(required("langgraph-checkpoint", f"{module}:{name}") for name in names)


DELTA_SNAPSHOT_TYPES = _stored_forms("delta:DeltaChannel", "_DeltaSnapshot")
TRANSCRIPT_TYPES = _stored_forms(
    "transcript:TranscriptChannel", "_TranscriptWrite", "_TranscriptRef"
)
# These classes are None on a release without transcripts, where nothing can ask for them.
TranscriptWrite, TranscriptRef, TranscriptEntry, Transcript = (
    optional(f"langgraph.checkpoint.serde.types:_Transcript{part}")
    for part in ("Write", "Ref", "Entry", "")
)
TranscriptConflictError = optional("langgraph.checkpoint.base:TranscriptConflictError")


def is_triggered(channel: str, saved: Any) -> bool:
    """Whether a channel that is saved thus makes its node run next."""
    if not channel.startswith((TRIGGER, "join:")):
        return False
    if isinstance(saved, list | tuple) and len(saved) == 2 and isinstance(saved[1], bool):
        # A deferred node also waits until the rest of the graph has finished.
        saved, has_finished = saved
        if not has_finished:
            return False
    if channel.startswith(TRIGGER):
        return True
    return set("+".join(saved).split("+")) == set(channel.split(":")[1].split("+"))


def finished_tasks(writes: Iterable[PendingWrite]) -> set[str]:
    """The ids of the tasks that do not run again."""
    return {task for task, channel, _ in writes if ends_its_task(channel)} - {NULL_TASK_ID}


def handled_tasks(writes: Iterable[PendingWrite]) -> set[str]:
    return {task for task, channel, _ in writes if channel == HANDLED}


def ends_its_task(channel: str) -> bool:
    return channel == HANDLED or channel not in STATUS_CHANNELS


def without_unfinished_output(writes: Sequence[tuple[str, Any]]) -> Sequence[tuple[str, Any]]:
    """One task's writes. If its routing failed, LangGraph keeps what the node returned.

    LangGraph would then count the task as finished, with no edge taken, and end the graph there.
    """
    channels = {channel for channel, _ in writes}
    if ERROR not in channels or HANDLED in channels:
        return writes
    return [write for write in writes if write[0] in STATUS_CHANNELS]


def interrupts_by_task(writes: Sequence[PendingWrite]) -> dict[str, list[Interrupt]]:
    """The interrupts that wait for an answer, by task id.

    A task's interrupt stays among the writes after it has been answered, until the step ends.
    """
    finished = finished_tasks(writes)
    waiting: dict[str, list[Any]] = {}
    for task, channel, value in writes:
        if channel == INTERRUPT and task not in finished and task != NULL_TASK_ID:
            waiting.setdefault(task, []).extend(value if isinstance(value, Sequence) else [value])
    return waiting


def last_node(checkpoint: Checkpoint) -> str | None:
    """The node that an edge has led to last. A node that a `Send` has started leaves no trace."""
    seen = checkpoint["versions_seen"].items()
    found = [(x, node) for node, some in seen if node != INTERRUPT for x in some.values()]
    return max(found)[1] if found else None


def is_state(channel: str) -> bool:
    """The other channels are how LangGraph steers its nodes."""
    return not channel.startswith(("__", "branch:", "join:", "start:"))


def triggered_nodes(values: Mapping[str, Any]) -> list[str]:
    """From a checkpoint's channels. A deferred node's holds more than None, and is not next yet."""
    names = (name for name, value in values.items() if value is None)
    return [name.removeprefix(TRIGGER) for name in names if name.startswith(TRIGGER)]

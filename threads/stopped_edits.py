"""Edits of a thread that a Stop has left idle, kept so that a run can still go on after them.

Such an edit applies to the chat that the Stop has kept, where nothing is next. A run with no input
makes it again on the last step that was saved before the Stop.
"""

from collections.abc import Sequence
from typing import NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import StateUpdate

from checkpoints.metadata import STOP_KEY
from threads.edit_saver import EditSaver

# No graph has this channel, so LangGraph passes over a write to it. It is the task's id too.
_EDITS = "__edits_since_stop__"


class Edits(NamedTuple):
    # The last checkpoint before the Stop.
    checkpoint_id: str
    supersteps: list[list[StateUpdate]]


def edits_since_stop(saved: CheckpointTuple) -> Edits | None:
    """None unless a Stop has made this checkpoint, or edits alone have followed one."""
    for _, channel, value in saved.pending_writes or ():
        if channel == _EDITS:
            return Edits(value[0], [[StateUpdate(*one) for one in step] for step in value[1]])
    if saved.metadata.get(STOP_KEY) and saved.parent_config:
        return Edits(saved.parent_config["configurable"]["checkpoint_id"], [])
    return None


async def note_edit(
    saver: EditSaver, made: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
) -> None:
    if earlier := saver.edited and edits_since_stop(saver.edited):
        every_step = (*earlier.supersteps, *supersteps)
        steps = [[[x.values, x.as_node] for x in step] for step in every_step]
        await saver.aput_writes(made, [(_EDITS, [earlier.checkpoint_id, steps])], _EDITS)

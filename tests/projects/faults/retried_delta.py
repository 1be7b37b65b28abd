"""It is not in langgraph.json, since the oldest LangGraph has no DeltaChannel."""

from typing import Annotated

from langgraph.channels.delta import DeltaChannel
from retried import asks, line, says
from typing_extensions import TypedDict


class DeltaState(TypedDict, total=False):
    log: Annotated[
        list[str], DeltaChannel(lambda old, writes: sum(writes, old), snapshot_frequency=4)
    ]


delta = line(says("a"), asks("b", "q1"), says("c"), state=DeltaState)

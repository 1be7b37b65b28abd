from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from langgraph.types import Command, Send
from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from agentseek.core.http.schemas import (
    Body,
    GraphValue,
    IfExists,
    Limit,
    Metadata,
    Name,
    Page,
    SortOrder,
    Text,
)

Status = Literal["idle", "busy", "interrupted", "error"]
Strategy = Literal["delete", "keep_latest"]
_MOST_PATHS = 100
_A_CENTURY_IN_MINUTES = 100 * 366 * 24 * 60


class Ttl(Body):
    ttl: float = Field(ge=0, le=_A_CENTURY_IN_MINUTES, description="Minutes since the last change")
    strategy: Strategy = "delete"

    def pair(self) -> tuple[float, str]:
        return self.ttl, self.strategy


class CheckpointRef(Body):
    """A `thread_id` in it is ignored: the path names the thread."""

    checkpoint_ns: Text = ""
    checkpoint_id: Name | None = None
    checkpoint_map: dict[Text, Name] | None = None

    def configurable(self) -> dict[str, Any]:
        return {name: value for name, value in self if value}


class SendIn(Body):
    node: Text
    input: GraphValue = None


class CommandIn(Body):
    update: GraphValue = None
    resume: GraphValue = None
    goto: Text | SendIn | list[Text | SendIn] = []


def as_command(fields: dict[str, Any]) -> Command[Any]:
    """LangGraph's command for the JSON of a `CommandIn`."""
    goto, update = fields.get("goto") or [], fields.get("update")
    targets = [
        target if isinstance(target, str) else Send(target["node"], target.get("input"))
        for target in (goto if isinstance(goto, list) else [goto])
    ]
    # JSON has no tuples, and LangGraph knows (key, value) pairs only as tuples.
    if isinstance(update, list) and all(isinstance(x, list) and len(x) == 2 for x in update):
        update = [tuple(pair) for pair in update]
    return Command(update=update, resume=fields.get("resume"), goto=targets)


class SeedUpdate(Body):
    as_node: Text
    values: GraphValue = None
    command: CommandIn | None = None


class Superstep(Body):
    updates: list[SeedUpdate] = Field(min_length=1)


class ThreadPatch(Body):
    metadata: Metadata = {}
    ttl: Ttl | None = None


class ThreadUpdate(ThreadPatch):
    # A null `ttl` removes the thread's own.
    keeps_null = ("ttl",)

    @model_validator(mode="before")
    @classmethod
    def _refuse_the_agent_protocols_state(cls, data: Any) -> Any:
        if isinstance(data, dict) and (data.get("values") or data.get("messages")):
            raise ValueError("change `values` and `messages` with POST /threads/{thread_id}/state")
        return data


class ThreadCreate(ThreadPatch):
    thread_id: UUID | None = None
    if_exists: IfExists = "raise"
    supersteps: list[Superstep] = []


class ThreadFilter(Body):
    ids: list[UUID] | None = Field(None, max_length=10_000)
    metadata: Metadata = {}
    values: Metadata = {}
    status: Status | None = None


ExtractPath = Annotated[
    str,
    Field(
        max_length=1000,
        pattern=r"^(values|metadata|config|interrupts)(\.[^.\[\]]+|\[-?[0-9]{1,9}\])*$",
    ),
]


class ThreadOut(BaseModel):
    thread_id: UUID
    status: Status
    metadata: dict[str, Any]
    config: dict[str, Any]
    values: Any
    interrupts: dict[str, list[dict[str, Any]]]
    error: dict[str, str] | None
    created_at: datetime
    updated_at: datetime
    state_updated_at: datetime
    run_priority: int | None
    fairness_group: str | None


ThreadField = Literal[*ThreadOut.model_fields, "context", "ttl"]  # type: ignore[valid-type]


class ThreadSearch(ThreadFilter, Page):
    sort_by: (
        Literal["thread_id", "status", "created_at", "updated_at", "state_updated_at"] | None
    ) = None
    sort_order: SortOrder | None = None
    select: list[ThreadField] | None = None
    extract: dict[str, ExtractPath] = Field({}, max_length=_MOST_PATHS)

    @field_validator("extract", mode="before")
    @classmethod
    def _count_paths(cls, given: Any) -> Any:
        """Pydantic counts only the right entries, and makes an error for each wrong one."""
        if isinstance(given, dict) and len(given) > _MOST_PATHS:
            raise ValueError(f"it may have at most {_MOST_PATHS} items")
        return given


StateField = Annotated[
    str,
    Field(
        pattern=r"^(values(\..+)?|next|tasks|interrupts|metadata|created_at"
        r"|(parent_)?checkpoint(_id)?)$"
    ),
]


class StateRead(Body):
    checkpoint: CheckpointRef
    subgraphs: bool = False
    select: list[StateField] | None = None


class StateUpdate(Body):
    values: GraphValue = None
    as_node: Text | None = None
    checkpoint: CheckpointRef = CheckpointRef()
    checkpoint_id: Name | None = None


def _checkpoint_id_in(before: Any) -> Any:
    """Clients send an id, a checkpoint, or a config that holds one."""
    if isinstance(before, dict):
        inner = before.get("configurable")
        return (inner if isinstance(inner, dict) else before).get("checkpoint_id")
    return before


class HistoryQuery(Body):
    limit: Limit = 1
    before: Annotated[Name | None, BeforeValidator(_checkpoint_id_in)] = None
    metadata: Metadata = {}
    checkpoint: CheckpointRef = CheckpointRef()
    select: list[StateField] | None = None


class StateOut(BaseModel):
    values: Any
    next: list[str]
    tasks: list[dict[str, Any]]
    interrupts: list[dict[str, Any]]
    metadata: dict[str, Any] | None
    created_at: datetime | None
    checkpoint: dict[str, Any] | None
    parent_checkpoint: dict[str, Any] | None
    checkpoint_id: str | None
    parent_checkpoint_id: str | None

from datetime import datetime
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from agentseek.core.errors import RequestError
from agentseek.core.http.schemas import (
    MAX_OFFSET,
    Body,
    GraphDict,
    IfExists,
    Metadata,
    Name,
    Page,
    SortOrder,
    Text,
    check_storable,
)
from assistants.graph_config import without_server_keys

VersionNumber = Annotated[int, Field(ge=1, le=MAX_OFFSET)]


class GraphConfig(Body):
    model_config = ConfigDict(extra="allow")

    tags: list[str] = []
    recursion_limit: int | None = Field(None, ge=1, le=MAX_OFFSET)
    max_concurrency: int | None = Field(None, ge=1, le=MAX_OFFSET)
    run_name: str | None = None
    metadata: Metadata = {}
    configurable: GraphDict = {}

    def given(self) -> dict[str, Any]:
        """LangGraph takes a key that it does not know as one of `configurable`, and so do we."""
        known = self.model_dump(exclude_unset=True, exclude={*(self.model_extra or ())})
        extra = {k: v for k, v in (self.model_extra or {}).items() if k not in _NOT_FOR_CLIENTS}
        return known | {"configurable": extra | self.configurable} if extra else known


_NOT_FOR_CLIENTS = ("callbacks", "run_id")


def context_of(config: dict[str, Any], context: dict[str, Any] | None) -> dict[str, Any]:
    """Whichever of `context` and `config.configurable` was given."""
    context = without_server_keys(context or {})
    configurable = without_server_keys(config.get("configurable") or {})
    if context and configurable and context != configurable:
        raise RequestError("Give either `context` or `config.configurable`, not both.")
    return context or configurable


def _storable(config: GraphConfig) -> GraphConfig:
    check_storable(config.given())
    return config


class AssistantPatch(Body):
    graph_id: Name | None = None
    name: Name | None = None
    description: Text | None = None
    config: Annotated[GraphConfig, AfterValidator(_storable)] | None = None
    context: Metadata | None = None
    metadata: Metadata = {}


class AssistantUpdate(AssistantPatch):
    set_latest: bool = Field(True, description="With false, the new version does not go live")

    @model_validator(mode="after")
    def _has_no_metadata_to_hold_back(self) -> Self:
        if self.metadata and not self.set_latest:
            raise ValueError("`metadata` applies to all versions at once, so update it by itself")
        return self


class AssistantCreate(AssistantPatch):
    graph_id: Name
    assistant_id: UUID | None = None
    if_exists: IfExists = "raise"


class AssistantFilter(Body):
    metadata: Metadata = {}
    graph_id: Name | None = None
    name: Name | None = None


class VersionOut(BaseModel):
    assistant_id: UUID
    graph_id: str
    name: str
    description: str | None
    config: dict[str, Any]
    context: dict[str, Any]
    metadata: dict[str, Any]
    version: int
    created_at: datetime


class RolloutIn(Body):
    version: VersionNumber
    percent: float = Field(ge=0, le=100, description="The share of threads. 0 ends the rollout")

    @field_validator("version", "percent", mode="before")
    @classmethod
    def _is_no_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("expected a number")
        return value


class AssistantOut(VersionOut):
    rollout: RolloutIn | None = None
    updated_at: datetime


AssistantField = Literal[*AssistantOut.model_fields]  # type: ignore[valid-type]


class AssistantSearch(AssistantFilter, Page):
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] | None = None
    sort_order: SortOrder | None = None
    select: list[AssistantField] | None = None


class VersionSearch(Page):
    metadata: Metadata = {}


class VersionChoice(Body):
    version: VersionNumber | None = None

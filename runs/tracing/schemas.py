from datetime import date, datetime
from typing import Literal
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field

from agentseek.core.http.schemas import Body, Offset, Text
from runs.schemas import UsageOut
from runs.tracing.spans import Kind, Status

Dimension = Literal["tenant", "user", "graph_id", "assistant_id", "model", "day"]


class UsageSearch(Body):
    # A filter with a wrong name must not quietly give everyone's sum.
    model_config = ConfigDict(extra="forbid")

    group_by: list[Dimension] = []
    tenant: Text | None = None
    user: Text | None = None
    graph_id: Text | None = None
    assistant_id: UUID | None = None
    model: Text | None = None
    day: date | None = None
    since: date | None = Field(None, description="The first day to count, in UTC")
    until: date | None = Field(None, description="The last day to count, in UTC")
    limit: int | None = Field(None, ge=1, le=2**31, description="By default, every row")
    offset: Offset = 0


class UsageRow(UsageOut):
    """Of the first six fields, a row has the ones that `group_by` names."""

    tenant: str | None = None
    user: str | None = None
    graph_id: str | None = None
    assistant_id: UUID | None = None
    model: str | None = None
    day: date | None = None


class SpanOut(BaseModel):
    """Only a model's span has the fields from `provider` on."""

    span_id: str
    parent_id: str | None
    attempt: int
    kind: Kind
    name: str
    step: int | None
    started_at: datetime
    ended_at: datetime | None
    status: Status | Literal["lost"]
    error: dict[str, str] | None
    provider: str | None = None
    model: str | None = None
    first_token_seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    estimated: bool | None = Field(None, description="Whether its tokens are an estimate")
    unpriced: bool | None = Field(None, description="Whether its cost leaves all or some of it out")


class TraceOut(BaseModel):
    spans: list[SpanOut]
    spans_left_out: int
    usage: UsageOut | None

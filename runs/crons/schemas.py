from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field

from agentseek.core import clock
from agentseek.core.http.schemas import Body, Metadata, Name, Page, SortOrder
from runs.crons.schedule import check_schedule, check_timezone
from runs.schemas import RunOptions

SortField = Literal[
    "cron_id", "assistant_id", "thread_id", "next_run_date", "end_time", "created_at", "updated_at"
]
OnRunCompleted = Literal["delete", "keep"]


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the date is out of range") from None


def _still_to_come(moment: datetime) -> datetime:
    if moment <= clock.now():
        raise ValueError("that time has passed. To stop a cron now, set `enabled` to false")
    return moment


EndTime = Annotated[datetime, AfterValidator(_in_utc), AfterValidator(_still_to_come)]
Schedule = Annotated[
    Name, AfterValidator(check_schedule), Field(description="Five fields, or six with seconds last")
]


class CronFields(RunOptions):
    timezone: Annotated[Name, AfterValidator(check_timezone)] | None = None
    end_time: EndTime | None = None
    enabled: bool = True
    on_run_completed: OnRunCompleted = "delete"

    def run_options(self) -> dict[str, Any]:
        """The options that were given, other than the metadata."""
        given = self.model_fields_set & RunOptions.model_fields.keys() - {"metadata"}
        found = {name: getattr(self, name) for name in sorted(given)}
        return found | {"config": self.config.given()} if "config" in given else found


class CronCreate(CronFields):
    assistant_id: Name = Field(description="An assistant's UUID, or a graph's id")
    schedule: Schedule


class CronPatch(CronFields):
    schedule: Schedule | None = None
    # The SDK removes an end time by sending null.
    keeps_null = ("end_time",)


class CronFilter(Body):
    assistant_id: Name | None = None
    thread_id: UUID | None = None
    enabled: bool | None = None
    metadata: Metadata = {}


class CronOut(BaseModel):
    cron_id: UUID
    assistant_id: UUID
    thread_id: UUID | None
    user_id: str | None
    schedule: str
    timezone: str | None
    end_time: datetime | None
    enabled: bool
    next_run_date: datetime | None
    payload: dict[str, Any]
    metadata: dict[str, Any]
    on_run_completed: OnRunCompleted | None
    created_at: datetime
    updated_at: datetime


CronField = Literal[*CronOut.model_fields, "now"]  # type: ignore[valid-type]


class CronSearch(CronFilter, Page):
    sort_by: SortField | None = None
    sort_order: SortOrder | None = None
    select: list[CronField] | None = None

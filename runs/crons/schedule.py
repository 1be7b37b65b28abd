"""When a schedule fires next."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from croniter import croniter


def next_firing(schedule: str, zone: str | None, after: datetime) -> datetime | None:
    local = after.astimezone(ZoneInfo(zone or "UTC"))
    return croniter(schedule, local).get_next(datetime).astimezone(UTC)

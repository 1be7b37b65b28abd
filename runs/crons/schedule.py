"""When a schedule fires next."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from croniter import CroniterBadDateError, croniter

_RANDOM = re.compile(r"\br\b", re.IGNORECASE)


def check_schedule(schedule: str) -> str:
    """Raise ValueError unless the schedule is a cron expression that fires some day."""
    if len(schedule.split()) not in (5, 6) and not schedule.startswith("@"):
        raise ValueError("expected five fields, such as `0 9 * * 1-5`, or six with seconds last")
    if _RANDOM.search(schedule):
        # croniter would draw again after each firing, and so could fire twice in one period.
        raise ValueError("a random field (`R`) is not supported")
    if next_firing(schedule, None, datetime.now(UTC)) is None:
        raise ValueError(f"`{schedule}` names a date that never comes")
    return schedule


def check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not an IANA time zone, such as Europe/Paris") from None
    return name


def next_firing(schedule: str, zone_name: str | None, after: datetime) -> datetime | None:
    """In UTC. A time that the clocks skip fires when they jump, and one they repeat fires once.

    A schedule for every hour means an interval, so it carries on through a repeated hour.
    """
    zone = ZoneInfo(zone_name or "UTC")
    times = croniter(schedule, after.astimezone(zone))
    is_hourly = times.expanded[1] == ["*"] or len(times.expanded[1]) == 24
    try:
        while True:
            moment = times.get_next(datetime).astimezone(UTC)
            if is_hourly or not moment.astimezone(zone).fold:
                return moment
    except CroniterBadDateError:
        return None

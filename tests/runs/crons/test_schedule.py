from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from runs.crons.schedule import check_schedule, check_timezone, next_firing

NEW_YORK = "America/New_York"
SPRING, AUTUMN = datetime(2027, 3, 14, 5, tzinfo=UTC), datetime(2027, 11, 7, 4, tzinfo=UTC)
# Clocks that change by half an hour, at midnight, and "backwards" in winter.
ZONES = [NEW_YORK, "Australia/Lord_Howe", "America/Santiago", "America/Havana", "Europe/Dublin"]


def firings(schedule, zone, moment, count):
    return [moment := next_firing(schedule, zone, moment) for _ in range(count)]


def local(moments, zone=NEW_YORK):
    return [f"{moment.astimezone(ZoneInfo(zone)):%d %H:%M %Z}" for moment in moments]


def test_the_sixth_field_is_the_seconds():
    assert next_firing("1 6 * * * 30", None, SPRING) == SPRING.replace(hour=6, minute=1, second=30)


def test_a_time_that_the_clocks_skip_fires_when_they_jump():
    assert local(firings("30 2 * * *", NEW_YORK, SPRING, 2)) == ["14 03:00 EDT", "15 02:30 EDT"]


def test_a_time_that_the_clocks_repeat_fires_once():
    assert local(firings("30 1 * * *", NEW_YORK, AUTUMN, 2)) == ["07 01:30 EDT", "08 01:30 EST"]


def test_a_firing_made_up_within_the_repeated_hour_is_not_followed_by_another():
    late = AUTUMN + timedelta(hours=2, minutes=10)

    assert local([late, next_firing("30 1 * * *", NEW_YORK, late)]) == [
        "07 01:10 EST",
        "08 01:30 EST",
    ]


@pytest.mark.parametrize("start", [SPRING, AUTUMN])
@pytest.mark.parametrize("schedule", ["*/20 * * * *", "*/20 0-23 * * *"])
def test_an_interval_keeps_its_pace_through_a_change_of_the_clocks(schedule, start):
    moments = firings(schedule, NEW_YORK, start, 15)

    assert {b - a for a, b in pairwise(moments)} == {timedelta(minutes=20)}


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("time", ["0 0", "30 0", "45 1", "0 2", "15 2", "0 3", "30 23"])
def test_a_daily_schedule_fires_once_on_every_day_of_a_year(zone, time):
    moments = firings(f"{time} * * *", zone, datetime(2027, 1, 1, tzinfo=UTC), 365)

    days = [moment.astimezone(ZoneInfo(zone)).date() for moment in moments]
    assert {b - a for a, b in pairwise(days)} == {timedelta(days=1)}


@pytest.mark.parametrize("schedule", ["@daily", "0 0 29 2 *", "0 9 L mar-apr *", "0 9 * * FRI"])
def test_a_rare_or_named_schedule_is_accepted(schedule):
    assert check_schedule(schedule) == schedule


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ("", "five fields"),
        ("* * * * * * 2030", "five fields"),
        ("0 0 30 2 *", "never comes"),
        ("R * * * *", "random"),
        ("61 * * * *", "range"),
        ("*/0 * * * *", "step"),
        ("@reboot", "columns"),
    ],
)
def test_a_schedule_that_cannot_be_kept_is_refused(schedule, cause):
    with pytest.raises(ValueError, match=cause):
        check_schedule(schedule)


@pytest.mark.parametrize("name", ["", "Mars/Olympus", "Europe", "../UTC", "zone.tab", "x" * 255])
def test_a_name_that_is_no_time_zone_is_refused(name):
    with pytest.raises(ValueError, match="not an IANA time zone"):
        check_timezone(name)

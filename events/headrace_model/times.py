"""Moments in time: as users write them, as partitions name them, and as clocks tick."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from headrace_model.errors import BadValue
from headrace_model.schedule import Schedule
from headrace_model.triggers import Clock, Cron, Times, Trigger

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Databricks only: the parts of a time that a `{{...}}` reference can name.
TIME_PARTS: dict[str, Callable[[datetime], object]] = {
    "iso_date": lambda moment: moment.date().isoformat(),
    "iso_datetime": lambda moment: moment.isoformat(timespec="seconds").replace("+00:00", "Z"),
    "iso_weekday": lambda moment: moment.isoweekday(),
    "is_weekday": lambda moment: moment.isoweekday() <= 5,
    "year": lambda moment: moment.year,
    "month": lambda moment: moment.month,
    "day": lambda moment: moment.day,
    "hour": lambda moment: moment.hour,
    "minute": lambda moment: moment.minute,
    "second": lambda moment: moment.second,
    "timestamp_ms": lambda moment: (moment - _EPOCH) // timedelta(milliseconds=1),
}


def parse_moment(moment: str | datetime, timezone: str) -> datetime:
    """An instant in UTC. One given without an offset is read in `timezone`."""
    try:
        parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
        aware = parsed if parsed.tzinfo else parsed.replace(tzinfo=ZoneInfo(timezone))
        return aware.astimezone(UTC)
    except (ValueError, OverflowError):
        raise BadValue(
            f"{moment!r} is not a time: write it as 2026-03-01 or 2026-03-01T06:00:00Z."
        ) from None


def last_moment(moment: str, timezone: str) -> datetime:
    """As `parse_moment`, but the second of a time that the clock shows twice."""
    first = parse_moment(moment, timezone)
    return max(first, parse_moment(datetime.fromisoformat(moment).replace(fold=1), timezone))


def require_unambiguous(timezone: str, *times: date | str | None) -> None:
    """Refuse a time with no offset that the zone's clocks show twice."""
    for text in (str(each) for each in times if each is not None):
        if _is_date(text):
            continue  # a day starts once, even where its midnight is repeated
        both = parse_moment(text, timezone), last_moment(text, timezone)
        if both[0] != both[1]:
            first, second = (each.astimezone(ZoneInfo(timezone)).isoformat() for each in both)
            raise BadValue(
                f"The time {text!r} occurs twice in {timezone}, as the clocks go back. "
                f"Write it as {first} or {second}."
            )


def parse_span(
    start: date | str | None, end: date | str | None, timezone: str
) -> tuple[datetime | None, datetime | None]:
    """Two bounds that are included. An end that is a date includes all of that day."""
    first = None if start is None else parse_moment(str(start), timezone)
    if _is_date(str(end)):
        return first, last_moment(f"{end}T23:59:59.999999", timezone)
    return first, None if end is None else parse_moment(str(end), timezone)


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True


def partition_time(partition: str | None, timezone: str) -> datetime | None:
    """The start of the day or moment that a partition key names, if it names one."""
    if partition is None or not re.match(r"\d{4}-\d\d-\d\d($|[T ]\d\d)", partition):
        return None
    try:
        return parse_moment(partition, timezone)
    except BadValue:
        return None


def _schedule_of(cron: Cron) -> Schedule:
    return Schedule(cron.expression, cron.timezone, like_airflow=cron.like_airflow)


def tick_after(clock: Clock, moment: datetime, anchor: datetime | None = None) -> datetime | None:
    """An interval's ticks count from `anchor`, or else from midnight UTC of 1 January 1970."""
    if isinstance(clock, Cron):
        return _schedule_of(clock).after(moment)
    if isinstance(clock, Times):
        place = bisect_right(clock.listed, moment, key=lambda each: each.at)
        return clock.listed[place].at if place < len(clock.listed) else None
    return moment + clock.interval - (moment - (anchor or _EPOCH)) % clock.interval


def tick_before(clock: Clock, moment: datetime, anchor: datetime | None = None) -> datetime | None:
    if isinstance(clock, Cron):
        return _schedule_of(clock).before(moment)
    if isinstance(clock, Times):
        place = bisect_left(clock.listed, moment, key=lambda each: each.at)
        return clock.listed[place - 1].at if place else None
    return moment - ((moment - (anchor or _EPOCH)) % clock.interval or clock.interval)


def logical_time_of(trigger: Trigger, tick: datetime) -> datetime:
    """An Airflow DAG's run is dated by the start of its data interval. Its clocks agree on how."""
    if not trigger.clocks:
        return tick
    if isinstance(clock := trigger.clocks[0], Times):
        return clock.logical_time_of(tick)
    if trigger.dated_by_previous_tick:
        return tick_before(clock, tick, tick) or tick
    return tick - clock.dated_earlier_by

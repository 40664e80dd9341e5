"""Hours, days, ISO weeks, months and years in a time zone, and how they are written.

The periods of a calendar follow each other with no gap or overlap, and the finer ones of a zone
fit exactly in its days. A day starts when the clock first reaches its midnight, or passes it. An
hour lasts while the clock shows that hour under one offset, so a clock change can shorten it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import replace

from headrace_model.schedule.zones import Zone, zone_named

PeriodKind: TypeAlias = Literal["hour", "day", "week", "month", "year"]
PERIOD_KINDS: tuple[PeriodKind, ...] = get_args(PeriodKind)  # from the finest to the coarsest

_INSTANT = timedelta(microseconds=1)
_HOUR = timedelta(hours=1)
_DAY = timedelta(days=1)
# From the start of a period, this is sure to be in the next one.
_DAYS_TO_NEXT = {"day": 1, "week": 7, "month": 31, "year": 366}


class Calendar(Struct, frozen=True):
    """All the periods of one kind in one time zone."""

    kind: PeriodKind
    timezone: str = "UTC"

    def __str__(self) -> str:
        return f"{self.kind}s in {self.timezone}"

    def holding(self, moment: datetime, segment: str | None = None) -> Period:
        """The period that an aware moment is in."""
        zone = zone_named(self.timezone)
        if self.kind == "hour":
            return Period(self, *zone.hour_around(moment), segment)
        first = _first_midnight(self.kind, zone.latest_wall_shown(moment))
        following = _first_midnight(self.kind, first + _DAYS_TO_NEXT[self.kind] * _DAY)
        return Period(self, zone.reaches(first), zone.reaches(following), segment)

    def last_ended(self, moment: datetime) -> Period:
        return self.holding(moment).previous()

    def touching(
        self, start: datetime, end: datetime, segment: str | None = None
    ) -> Iterator[Period]:
        """Those that overlap the span, which excludes its end. An empty span touches one."""
        period = self.holding(start, segment)
        yield period
        while period.end < end:
            yield (period := period.next())


class Period(Struct, frozen=True):
    """`start` and `end` are in UTC, and `end` is excluded. `str` gives its partition."""

    calendar: Calendar
    start: datetime
    end: datetime
    segment: str | None = None

    def __str__(self) -> str:
        name = _name(self.calendar, self.start)
        return name if self.segment is None else f"{name}/{self.segment}"

    @property
    def kind(self) -> PeriodKind:
        return self.calendar.kind

    def local_span(self) -> tuple[datetime, datetime]:
        """Its start and end in its zone, or with a fixed offset where the clocks change.

        Python compares and subtracts two times of one zone by the clock, and so would make a
        repeated hour empty and every day 24 hours long.
        """
        zone = zone_named(self.calendar.timezone)
        start, end = zone.local(self.start), zone.local(self.end)
        if start.utcoffset() != end.utcoffset() or zone.change_at(zone.wall(end)):
            end = _with_fixed_offset(end)
        return _with_fixed_offset(start) if zone.change_at(zone.wall(start)) else start, end

    def next(self) -> Period:
        return self.calendar.holding(self.end, self.segment)

    def previous(self) -> Period:
        return self.calendar.holding(self.start - _INSTANT, self.segment)

    def with_segment(self, segment: str | None) -> Period:
        return replace(self, segment=segment)

    def parts(self, finer: Calendar) -> list[Period]:
        """The periods of any calendar that this one touches, in order, with its segment."""
        return list(finer.touching(self.start, self.end, self.segment))

    def within(self, coarser: Calendar) -> Period | None:
        """The period that holds all of this one, with its segment. None if it is across two."""
        holder = coarser.holding(self.start, self.segment)
        return holder if self.end <= holder.end else None


def hours_shown_as(wall: datetime, timezone: str) -> list[Period]:
    """The hours in which the clock shows the hour of `wall`: none, one, or two in order."""
    zone, calendar, first = zone_named(timezone), Calendar("hour", timezone), _whole_hour(wall)
    if not (zone.change_at(first) or zone.change_at(first + _HOUR - _INSTANT)):
        return [calendar.holding(zone.instant(first))]
    found = {
        calendar.holding(zone.instant(each, second_time=second_time))
        for each in (first, first + _HOUR - timedelta(seconds=1))
        for second_time in (False, True)
    }
    shown = (hour for hour in found if _whole_hour(zone.wall(hour.start)) == first)
    return sorted(shown, key=lambda hour: hour.start)


def fits_in(finer: Calendar, coarser: Calendar, around: datetime) -> bool:
    """Whether each coarser period is made of whole finer ones, in the two years from `around`.

    Weeks do not fit in months, nor the hours of UTC in the days of India.
    """
    return all(
        finer.holding(period.start).start == period.start
        for period in coarser.touching(around, around + 731 * _DAY)
    )


def describe_ranges(periods: Iterable[Period]) -> str:
    """Such as `2026-11-05T07 and T08`, or `2026-11-01 to 2026-11-04, 2026-11-09`."""
    ranges: list[tuple[Period, Period]] = []
    for period in sorted(set(periods), key=lambda each: (each.segment or "", each.start)):
        if ranges and (ranges[-1][1].end, ranges[-1][1].segment) == (period.start, period.segment):
            ranges[-1] = (ranges[-1][0], period)
        else:
            ranges.append((period, period))
    return ", ".join(describe_range(first, last) for first, last in ranges)


def describe_range(first: Period, last: Period) -> str:
    if first == last:
        return str(first)
    ending = str(last)
    if first.kind == "hour" and ending[:10] == str(first)[:10]:
        ending = ending[10:]
    return f"{first} {'and' if first.end == last.start else 'to'} {ending}"


def _with_fixed_offset(moment: datetime) -> datetime:
    return datetime.fromisoformat(moment.isoformat())


def _whole_hour(wall: datetime) -> datetime:
    return wall.replace(minute=0, second=0, microsecond=0)


def _first_midnight(kind: PeriodKind, wall: datetime) -> datetime:
    midnight = _whole_hour(wall).replace(hour=0)
    match kind:
        case "week":
            return midnight - midnight.weekday() * _DAY
        case "month":
            return midnight.replace(day=1)
        case "year":
            return midnight.replace(month=1, day=1)
    return midnight


@lru_cache(maxsize=4096)
def _name(calendar: Calendar, start: datetime) -> str:
    zone = zone_named(calendar.timezone)
    wall = zone.wall(start)
    match calendar.kind:
        case "hour":
            return wall.isoformat(timespec="hours") + _offset_if_repeated(zone, calendar, start)
        case "week":
            return "{:04}-W{:02}".format(*wall.isocalendar())
        case "month":
            return wall.isoformat()[:7]
        case "year":
            return wall.isoformat()[:4]
    return wall.date().isoformat()


def _offset_if_repeated(zone: Zone, calendar: Calendar, start: datetime) -> str:
    is_near_change = zone.offset(start - _DAY) != zone.offset(start + _DAY)
    if is_near_change and len(hours_shown_as(zone.wall(start), calendar.timezone)) > 1:
        return zone.local(start).isoformat(timespec="hours")[13:]
    return ""

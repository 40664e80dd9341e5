"""Finds the wall-clock times that an expression matches. Time zones play no part here."""

from calendar import SATURDAY, SUNDAY, monthrange, weekday
from copy import copy
from dataclasses import dataclass
from datetime import MAXYEAR, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from headrace_model.schedule.search_direction import SECOND, Direction

# croniter is slow to import and defining a schedule does not need it, so it loads on first use.
if TYPE_CHECKING:
    from croniter import croniter

# The rarest date, a 29 February on a given weekday, can be 40 years from the next.
_MAX_YEARS_APART = 40
# Only a pattern held to one short month misses for long: once a year, and Quartz has 130 years.
_MAX_MONTHS_TRIED = 140


@dataclass(frozen=True, slots=True)
class MonthDay:
    """A Quartz day that moves from month to month: `L-3`, `LW`, `L-3W` or `15W`.

    croniter refuses the first three, and fires `31W` even in months that have no 31st.
    """

    day: int  # negative counts from the end: -1 is the last day
    nearest_weekday: bool

    def in_month(self, year: int, month: int) -> int | None:
        """The day that this comes to, or None if the month is too short."""
        last = monthrange(year, month)[1]
        day = self.day if self.day > 0 else last + 1 + self.day
        if not 1 <= day <= last:
            return None
        if self.nearest_weekday:  # but never one in another month
            falls_on = weekday(year, month, day)
            if falls_on == SATURDAY:
                return day - 1 if day > 1 else day + 2
            if falls_on == SUNDAY:
                return day + 1 if day < last else day - 2
        return day


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """An expression with its dialect taken out. The text fields are in croniter's syntax."""

    seconds: str
    minutes: str
    hours: str
    days: str
    months: str
    weekdays: str
    years: str = "*"
    month_day: MonthDay | None = None  # narrows `days` to one a month
    either_day: bool = False  # whether matching one of `days` and `weekdays` is enough
    fixed_time: bool  # whether it names times of day, with no wildcard minute or hour

    def seek(self, wall: datetime, direction: Direction) -> datetime | None:
        """The nearest match in that direction, which may be `wall` itself."""
        if self.month_day is None:
            return self._seek_fields(wall, direction)
        for _ in range(_MAX_MONTHS_TRIED):
            match = self._seek_fields(wall, direction)
            if match is None:
                return None
            day = self.month_day.in_month(match.year, match.month)
            if day == match.day:
                return match
            if day is not None and (day - match.day) * direction > 0:
                wall = direction.enter_day(match.replace(day=day))
            else:
                wall = direction.leave_month(match)
        return None

    def _seek_fields(self, wall: datetime, direction: Direction) -> datetime | None:
        from croniter import CroniterBadDateError

        cursor = copy(self._croniter)  # it keeps its position, and threads share patterns
        try:
            if direction is Direction.FORWARD:
                return cursor.get_next(datetime, wall - SECOND)
            return cursor.get_prev(datetime, wall + SECOND)
        except CroniterBadDateError:
            return None

    @cached_property
    def _croniter(self) -> "croniter":
        from croniter import croniter

        fields = self.minutes, self.hours, self.days, self.months, self.weekdays
        return croniter(
            " ".join((*fields, self.seconds, self.years)),
            start_time=0,  # or it would read the clock
            day_or=self.either_day,
            # A list of years may start far off, and ends the search by itself.
            max_years_between_matches=_MAX_YEARS_APART if self.years == "*" else MAXYEAR,
        )

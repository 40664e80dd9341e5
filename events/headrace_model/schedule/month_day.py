"""Quartz days that move from month to month: `L-3`, `LW`, `L-3W` and `15W`.

croniter refuses the first three, and fires `31W` even in months that have no 31st.
"""

from calendar import SATURDAY, SUNDAY, monthrange, weekday
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class MonthDay:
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

"""Which way a search runs. One search serves both ways, so `before` and `after` stay in step."""

from calendar import monthrange
from datetime import datetime, timedelta
from enum import IntEnum

SECOND = timedelta(seconds=1)


class Direction(IntEnum):
    FORWARD = 1
    BACKWARD = -1

    def next_whole_second(self, moment: datetime) -> datetime:
        whole = moment.replace(microsecond=0)
        if self is Direction.FORWARD:
            return whole + SECOND
        return whole if moment.microsecond else whole - SECOND

    def enter_day(self, day: datetime) -> datetime:
        """The second of that day which a search meets first."""
        if self is Direction.FORWARD:
            return day.replace(hour=0, minute=0, second=0)
        return day.replace(hour=23, minute=59, second=59)

    def leave_month(self, day: datetime) -> datetime:
        """The first second that a search meets outside that day's month."""
        edge = monthrange(day.year, day.month)[1] if self is Direction.FORWARD else 1
        return self.enter_day(day.replace(day=edge) + timedelta(days=self))

"""Time zones and their clock changes. An *instant* is in UTC; a *wall* time is naive and local."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from headrace_model.errors import DefinitionError
from headrace_model.schedule.direction import SECOND, Direction


@dataclass(frozen=True, slots=True)
class ClockChange:
    at: datetime  # the first instant under the new offset
    skips: bool  # whether clocks go forward, skipping wall times, or back, repeating them

    def is_ahead(self, instant: datetime, direction: Direction) -> bool:
        return instant < self.at if direction is Direction.FORWARD else instant >= self.at

    def far_side(self, direction: Direction) -> datetime:
        """Where a search resumes once it has crossed the change."""
        return self.at if direction is Direction.FORWARD else self.at - SECOND


class Zone:
    def __init__(self, info: ZoneInfo) -> None:
        self._info = info

    def wall(self, instant: datetime) -> datetime:
        return instant.astimezone(self._info).replace(tzinfo=None, fold=0)

    def instant(self, wall: datetime, *, second_time: bool = False) -> datetime:
        """When the clock shows `wall`; if it does so twice, the first time unless told."""
        return wall.replace(tzinfo=self._info, fold=second_time).astimezone(UTC)

    def change_over(self, wall: datetime) -> ClockChange | None:
        """The clock change that skips or repeats `wall`, if there is one."""
        old, new = self._info.utcoffset(wall), self._info.utcoffset(wall.replace(fold=1))
        if old == new or old is None or new is None:
            return None
        # zoneinfo does not tell when a change happens, but it lies between the two readings.
        earliest = (wall - max(old, new)).replace(tzinfo=UTC)

        def has_changed(seconds: int) -> bool:
            return (earliest + timedelta(seconds=seconds)).astimezone(self._info).utcoffset() == new

        seconds = bisect_left(range(int(abs(new - old).total_seconds())), True, key=has_changed)
        return ClockChange(earliest + timedelta(seconds=seconds), skips=new > old)


@cache
def zone_named(name: str) -> Zone:
    try:
        return Zone(ZoneInfo(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):  # the last two: paths that hold no zone
        raise DefinitionError(f"Unknown time zone {name!r}. {_advice(name)}") from None


def _advice(name: str) -> str:
    known = sorted(available_timezones(), key=lambda zone: (len(zone), zone))
    same_city = [zone for zone in known if _city(zone) == _city(name)]
    if nearest := same_city or get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return "Use an IANA name, such as 'UTC' or 'America/New_York'."


def _city(zone: str) -> str:
    return zone.rpartition("/")[2].strip().replace(" ", "_").lower()

"""Time zones and their clock changes. An *instant* is in UTC; a *wall* time is naive and local."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from headrace_model.errors import DefinitionError
from headrace_model.schedule.search_direction import SECOND, Direction

_OFFSET = re.compile(r"(?:GMT|UTC?)?([+-])(\d\d?)(?::?(\d\d)(?::?00)?)?")
# IANA's fixed zones are whole hours from UTC, but these places do not change their clocks.
_PART_HOURS = {
    "-9:30": "Pacific/Marquesas",
    "+3:30": "Asia/Tehran",
    "+4:30": "Asia/Kabul",
    "+5:30": "Asia/Kolkata",
    "+5:45": "Asia/Kathmandu",
    "+6:30": "Asia/Yangon",
    "+8:45": "Australia/Eucla",
    "+9:30": "Australia/Darwin",
}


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

    def local(self, instant: datetime) -> datetime:
        return instant.astimezone(self._info)

    def offset(self, instant: datetime) -> timedelta | None:
        return instant.astimezone(self._info).utcoffset()

    def wall(self, instant: datetime) -> datetime:
        return instant.astimezone(self._info).replace(tzinfo=None, fold=0)

    def instant(self, wall: datetime, *, second_time: bool = False) -> datetime:
        """When the clock shows `wall`; if it does so twice, the first time unless told."""
        return wall.replace(tzinfo=self._info, fold=second_time).astimezone(UTC)

    def reaches(self, wall: datetime) -> datetime:
        """When the clock first shows `wall`, or else skips it."""
        change = self.change_at(wall)
        return change.at if change and change.skips else self.instant(wall)

    def latest_wall_shown(self, instant: datetime) -> datetime:
        """How far the clock has got by `instant`. This stands still while an hour repeats."""
        wall = self.wall(instant)
        change = self.change_at(wall)
        return self.wall(change.at - SECOND) if change and change.at <= instant else wall

    def hour_around(self, instant: datetime) -> tuple[datetime, datetime]:
        """From when to when the clock shows the hour that it does at `instant`, with no change."""
        local = self.local(instant)
        past, offset = local.minute * 60 + local.second, local.utcoffset()
        whole = instant.astimezone(UTC).replace(microsecond=0) - timedelta(seconds=past)

        def has_offset(seconds: int) -> bool:
            return self.offset(whole + timedelta(seconds=seconds)) == offset

        first, end = 0, 3600
        if not has_offset(first):
            first = bisect_left(range(past), True, key=has_offset)
        if not has_offset(end - 1):
            end = bisect_left(range(end), True, lo=past, key=lambda each: not has_offset(each))
        return whole + timedelta(seconds=first), whole + timedelta(seconds=end)

    def change_at(self, wall: datetime) -> ClockChange | None:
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


def name_of_offset(text: str) -> str | None:
    """The zone that stays at an offset such as `GMT+8` or `+05:30`, where + is east of UTC."""
    if not (found := _OFFSET.fullmatch(text.replace(" ", "").upper())):
        return None
    sign, hours, minutes = found[1], int(found[2]), int(found[3] or 0)
    if minutes:
        return _PART_HOURS.get(f"{sign}{hours}:{minutes}")
    if hours > (14 if sign == "+" else 12):
        return None
    return f"Etc/GMT{'-' if sign == '+' else '+'}{hours}" if hours else "UTC"


def _advice(name: str) -> str:
    """A name that only looks alike, as MST does to IST, is another time: it is not suggested."""
    if fixed := name_of_offset(name):
        sign = " In such names, the sign is reversed." if fixed.startswith("Etc/") else ""
        return f"The name for that offset from UTC is {fixed!r}.{sign}"
    known = sorted(available_timezones(), key=lambda zone: (len(zone), zone))
    places = [zone for zone in known if "/" in zone and not zone.startswith("Etc/")]
    nearest = (
        [zone for zone in known if zone.lower() == name.strip().lower()]
        or [zone for zone in places if _city(zone) == _city(name) or zone.startswith(f"{name}/")]
        or get_close_matches(name, places, n=1, cutoff=0.85)
    )
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return "Use an IANA name, such as 'UTC' or 'America/New_York'."


def _city(zone: str) -> str:
    return zone.rpartition("/")[2].strip().replace(" ", "_").lower()

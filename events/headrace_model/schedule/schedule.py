"""Turns a pattern of wall-clock times into instants in a time zone.

Clock changes are treated as Unix cron treats them, in both dialects:

- A fixed time (`30 2 * * *`) fires once, as soon as the clock has reached it: at the first of
  two occurrences, or at the end of the gap that skips it.
- A wildcard time (`*/20 * * * *`) fires whenever the clock shows a match: in both passes of a
  repeated hour, and not in a skipped one.

Airflow has another rule. Only a schedule with every hour follows the clock. Any other time fires
at the second of two occurrences, or as far beyond a gap as it lay inside it.
"""

from datetime import UTC, datetime, timedelta

from headrace_model.schedule.dialects import parse
from headrace_model.schedule.search_direction import SECOND, Direction
from headrace_model.schedule.zones import zone_named

# Searches start inside these, so that the local time can be held in any zone.
_EARLIEST = datetime(1, 1, 3, tzinfo=UTC)
_LATEST = datetime(9999, 12, 29, tzinfo=UTC)

# A wildcard time may match nothing but the hour that is skipped each spring. Give it a century.
_MAX_CHANGES_CROSSED = 100
_LONGEST_CHANGE = timedelta(hours=2)


class Schedule:
    """A cron expression in a time zone. Raises DefinitionError if either is not valid."""

    def __init__(
        self, expression: str, timezone: str = "UTC", *, like_airflow: bool = False
    ) -> None:
        self._pattern = parse(expression)
        self._zone = zone_named(timezone)
        self._seek = self._seek_fixed_time if self._pattern.fixed_time else self._seek_wildcard
        if like_airflow:
            has_every_hour = self._pattern.hours == "*" or self._pattern.hours.count(",") == 23
            self._seek = self._seek_wildcard if has_every_hour else self._seek_later_reading

    def after(self, moment: datetime) -> datetime | None:
        """The first fire time strictly after an aware moment, in UTC; None if there is none."""
        return self._beyond(max(_aware(moment), _EARLIEST), Direction.FORWARD)

    def before(self, moment: datetime) -> datetime | None:
        """The last fire time strictly before an aware moment, in UTC; None if there is none."""
        return self._beyond(min(_aware(moment), _LATEST), Direction.BACKWARD)

    def _beyond(self, moment: datetime, direction: Direction) -> datetime | None:
        try:
            return self._seek(direction.next_whole_second(moment.astimezone(UTC)), direction)
        except OverflowError:  # the calendar ran out
            return None

    def _seek_fixed_time(self, start: datetime, direction: Direction) -> datetime | None:
        """The nearest fire time in that direction, which may be `start` itself."""
        if direction is Direction.FORWARD:
            wall = self._zone.latest_wall_shown(start - SECOND) + SECOND
        else:
            wall = self._zone.latest_wall_shown(start)
        match = self._pattern.seek(wall, direction)
        return None if match is None else self._zone.reaches(match)

    def _seek_later_reading(self, start: datetime, direction: Direction) -> datetime | None:
        """The same, where a match that is repeated or skipped fires at its later reading."""
        zone, fires = self._zone, list[datetime]()
        wall = zone.wall(start) - direction * self._change_near(start)
        while match := self._pattern.seek(wall, direction):
            fire = max(zone.instant(match), zone.instant(match, second_time=True))
            if direction * (fire - start) >= timedelta(0):
                fires.append(fire)
            # A match in a gap can fire after a later one, so look that much further.
            if fires and direction * (fire - fires[0]) >= self._change_near(fires[0]):
                break
            wall = match + direction * SECOND
        return min(fires, key=lambda fire: abs(fire - start), default=None)

    def _change_near(self, instant: datetime) -> timedelta:
        """How far the clocks move, if they do around then."""
        before, after = (self._zone.wall(instant + way * _LONGEST_CHANGE) for way in (-1, 1))
        return abs(after - before - 2 * _LONGEST_CHANGE)

    def _seek_wildcard(self, start: datetime, direction: Direction) -> datetime | None:
        """The nearest fire time in that direction, which may be `start` itself."""
        for _ in range(_MAX_CHANGES_CROSSED):
            wall = self._zone.wall(start)
            match = self._pattern.seek(wall, direction)

            # Inside a repeated hour, its other pass comes before any match outside it.
            repeat = self._zone.change_at(wall)
            if repeat and repeat.is_ahead(start, direction):
                fire = start + (match - wall) if match else None
                if fire and repeat.is_ahead(fire, direction):
                    return fire
                start = repeat.far_side(direction)
                continue

            if match is None:
                return None
            change = self._zone.change_at(match)
            if change is None or not change.skips:
                return self._nearest_occurrence(match, start, direction)
            start = change.far_side(direction)
        return None

    def _nearest_occurrence(
        self, wall: datetime, start: datetime, direction: Direction
    ) -> datetime:
        first, second = self._zone.instant(wall), self._zone.instant(wall, second_time=True)
        if direction is Direction.FORWARD:
            return first if first >= start else second
        return second if second <= start else first


def _aware(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise ValueError(f"{moment} has no time zone, so it names no one instant.")
    return moment

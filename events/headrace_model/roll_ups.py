"""Which periods of an asset a roll-up needs for one run.

A run's period is its *window*, and the asset's periods that it needs are the window's *parts*.
"""

from functools import lru_cache

from msgspec import Struct

from headrace_model.periods import Calendar, Period, PeriodKind


class Complete(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    period: PeriodKind
    timezone: str | None = None  # by default, the asset's

    def __str__(self) -> str:
        zone = f", timezone={self.timezone!r}" if self.timezone else ""
        return f"complete({self.period!r}{zone})"


class Trailing(Struct, frozen=True, tag=str.lower):
    count: int

    def __str__(self) -> str:
        return f"trailing({self.count})"


class Windows(Struct, frozen=True):
    roll_up: Complete | Trailing
    part_calendar: Calendar

    @property
    def calendar(self) -> Calendar:
        if isinstance(self.roll_up, Trailing):
            return self.part_calendar
        return Calendar(self.roll_up.period, self.roll_up.timezone or self.part_calendar.timezone)

    def holding(self, part: Period) -> list[tuple[Period, int]]:
        """The windows that need the part, in order, each with the part's place in it."""
        if isinstance(self.roll_up, Complete):
            window = self.calendar.holding(part.start)
            place = _parts(self, window).get(part.with_segment(None))
            return [] if place is None else [(window.with_segment(part.segment), place)]
        windows = []
        for place in reversed(range(self.roll_up.count)):
            windows.append((part, place))
            part = part.next()
        return windows

    def size(self, window: Period) -> int:
        if isinstance(self.roll_up, Trailing):
            return self.roll_up.count
        return len(_parts(self, window.with_segment(None)))

    def parts(self, window: Period) -> list[Period]:
        parts = _parts(self, window.with_segment(None))
        return [part.with_segment(window.segment) for part in parts]


@lru_cache(maxsize=256)
def _parts(windows: Windows, window: Period) -> dict[Period, int]:
    if isinstance(windows.roll_up, Complete):
        parts = window.parts(windows.part_calendar)
    else:
        parts = [window]
        while len(parts) < windows.roll_up.count:
            parts.append(parts[-1].previous())
        parts.reverse()
    return {part: place for place, part in enumerate(parts)}

"""An asset's periods as a calendar: hours by the day, days by the month, the rest by the year."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from headrace.history.documents import PartitionState
from headrace.history.partition_states import PartitionStates
from headrace_model.periods import Calendar, Period, PeriodKind

# Each is drawn as a task's state is. Of several segments, the first of these that any has is shown.
MARKS: dict[PartitionState, str] = {
    "failed": "failed",
    "missing": "pending",
    "stale": "late",
    "present": "success",
}
# The period that one block holds, and how many blocks a page has.
_BLOCKS: dict[PeriodKind, tuple[PeriodKind, int]] = {
    "hour": ("day", 12),
    "day": ("month", 6),
    "week": ("year", 2),
    "month": ("year", 4),
    "year": ("year", 12),
}


class Cell(NamedTuple):
    period: Period
    label: str
    counts: Counter[PartitionState]  # empty if it is before the first known, or yet to end
    has_ended: bool

    @property
    def state(self) -> PartitionState | None:
        return next((state for state in MARKS if self.counts[state]), None)


class Block(NamedTuple):
    title: str
    blanks: int  # before its first cell, so that each day is under its weekday
    cells: list[Cell]


class Window(NamedTuple):
    start: datetime
    end: datetime
    earlier: Period  # the last block of the page before, and of the page after
    later: Period


def window_around(calendar: Calendar, last: datetime) -> Window:
    """A page's worth of blocks, of which the last holds this moment."""
    kind, count = _BLOCKS[calendar.kind]
    earlier = later = final = Calendar(kind, calendar.timezone).holding(last)
    for _ in range(count):
        earlier, later = earlier.previous(), later.next()
    return Window(earlier.end, final.end, earlier, later)


def cells_of(
    states: PartitionStates,
    periods: Sequence[Period],
    segments: Sequence[str | None],
    now: datetime,
) -> Iterator[Cell]:
    first = states.first_start() or now
    for period in periods:
        counts, has_ended = states.count(period, segments), period.end <= now
        if period.start < first or not has_ended:
            del counts["missing"]
        yield Cell(period, _label(period), counts, has_ended)


def blocks_of(cells: Sequence[Cell]) -> Iterator[Block]:
    for title, group in groupby(cells, lambda cell: _title(cell.period)):
        inside = list(group)
        first = inside[0].period
        yield Block(title, first.local_span()[0].weekday() if first.kind == "day" else 0, inside)


def _title(period: Period) -> str:
    if period.kind == "week":
        return str(period)[:4]  # its ISO year, which may not be that of its first day
    formats = {"hour": "%a %Y-%m-%d", "day": "%B %Y", "month": "%Y", "year": "Years"}
    return period.local_span()[0].strftime(formats[period.kind])


def _label(period: Period) -> str:
    formats = {"hour": "%H", "day": "%d", "week": "%V", "month": "%b", "year": "%Y"}
    return period.local_span()[0].strftime(formats[period.kind])

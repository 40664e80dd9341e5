"""Plans a backfill: which logical times get a run."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from msgspec import Struct

from headrace_model.errors import UsageError
from headrace_model.moments import parse_moment, tick_after
from headrace_model.triggers import Clock, Cron, Trigger

MOST_RUNS = 100_000


class Slot(Struct, frozen=True):
    logical_time: datetime
    partition: str | None = None
    tick_of: str | None = None


class BackfillPlan(Struct):
    id: str | None  # None unless runs were requested
    slots: list[Slot]
    passed_over: int  # they have succeeded, or are under way
    runs: list[str]


def slots_between(trigger: Trigger, start: datetime, end: datetime) -> list[Slot]:
    """Each tick of the workflow's schedules, or without one each date. Oldest first."""
    if end < start:
        raise UsageError("The backfill ends before it starts. Swap --from and --to.")
    clocks = trigger.clocks
    series = [_ticks(trigger, clock, start, end) for clock in clocks] or [
        _days(trigger, start, end)
    ]
    slots = {slot.logical_time: slot for each in series for slot in islice(each, MOST_RUNS + 1)}
    if len(slots) > MOST_RUNS:
        raise UsageError(
            f"That is past the limit of {MOST_RUNS:,} runs a backfill. Split the range."
        )
    return [slots[time] for time in sorted(slots)]


def _ticks(trigger: Trigger, clock: Clock, start: datetime, end: datetime) -> Iterator[Slot]:
    name = clock.expression if isinstance(clock, Cron) else str(clock)
    tick = tick_after(clock, start - timedelta(microseconds=1), trigger.start)
    while tick and tick <= end:
        yield Slot(tick, tick_of=name)
        tick = tick_after(clock, tick, trigger.start)


def _days(trigger: Trigger, start: datetime, end: datetime) -> Iterator[Slot]:
    first, last = (each.astimezone(ZoneInfo(trigger.timezone)).date() for each in (start, end))
    for offset in range((last - first).days + 1):
        day = (first + timedelta(days=offset)).isoformat()
        yield Slot(parse_moment(day, trigger.timezone), partition=day)

"""Which periods or ticks of a workflow a backfill is for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from msgspec import Struct

from headrace_events.installation.catalog import Definition
from headrace_model.errors import UsageError
from headrace_model.names import require_label
from headrace_model.partitions import parse_period, written_span
from headrace_model.periods import PERIOD_KINDS, Calendar, Period
from headrace_model.times import last_moment, logical_time_of, parse_span, tick_after
from headrace_model.triggers import (
    Clock,
    Cron,
    Files,
    Plugin,
    Source,
    Times,
    Topic,
    Trigger,
    Webhook,
)

MAX_RUNS = 100_000
_INSTANT = timedelta(microseconds=1)


class Slot(Struct, frozen=True):
    logical_time: datetime
    partition: str | None = None
    tick_of: str | None = None

    def __str__(self) -> str:
        return self.partition or self.logical_time.isoformat()


def require_backfillable(name: str, trigger: Trigger) -> None:
    """A run with none of the files or records that it is meant to load would still succeed."""
    if trigger.on is None or trigger.on.holds(lambda leaf: not _brings_input(leaf)):
        return
    source = next(filter(_brings_input, trigger.leaves))
    if isinstance(source, Files):
        what, fix = "files", f"To load old ones, run: headrace start {name} --file PATH"
    else:
        what, fix = "records", "Send the old ones to that source again."
    raise UsageError(
        f"{name} needs {what} from its trigger, {source}, and a backfill has none to give. {fix}"
    )


def own_calendar(name: str, deployed: Mapping[str, Definition]) -> Calendar | None:
    """The periods of a workflow's runs. None if they are for plain ticks, or nothing says."""
    seen, names = {name}, [name]
    while names:  # a run that another starts takes its period
        found = (_declared_calendars(deployed[each]) for each in names)
        if calendars := [calendar for each in found for calendar in each]:
            return min(calendars, key=lambda each: PERIOD_KINDS.index(each.kind))
        unscheduled = (deployed[each] for each in names if not deployed[each].trigger.clocks)
        causes = {cause for each in unscheduled for cause in each.relations.started_by}
        names = [
            other
            for other, each in deployed.items()
            if other not in seen and not causes.isdisjoint((other, *each.relations.starts))
        ]
        seen.update(names)
    return None


def calendar_named(period: str, own: Calendar | None, trigger: Trigger) -> Calendar:
    for kind in PERIOD_KINDS:
        if kind == period:
            return Calendar(kind, own.timezone if own else trigger.timezone)
    raise UsageError(f"The period must be one of {', '.join(PERIOD_KINDS)}, not {period!r}.")


def range_of(
    start: date | str, end: date | str, timezone: str, now: datetime
) -> tuple[datetime, datetime]:
    """Both bounds are included, and a period counts whole. The last is no later than `now`."""
    for text in (start, end):
        if (period := parse_period(str(text), timezone, years=True)) and period.segment:
            raise UsageError(f"Leave the segment out of {text}, and give it with --segment.")
    first, last = (written_span(str(each), timezone) for each in (start, end))
    since = first[0] if first else parse_span(start, None, timezone)[0]
    until = last[1] - _INSTANT if last else parse_span(None, end, timezone)[1]
    assert since
    assert until
    if not last:
        until = max(until, last_moment(str(end), timezone))
    # What is still to come belongs to the schedule, which would run it a second time.
    if since > now:
        raise UsageError(f"{start} is in the future. A backfill is for times that have passed.")
    if until < since:
        raise UsageError("The backfill ends before it starts. Swap --from and --to.")
    return since, min(until, now)


def slots_between(
    trigger: Trigger,
    calendar: Calendar | None,
    segments: Sequence[str],
    span: tuple[datetime, datetime],
    now: datetime,
) -> list[Slot]:
    """Each period that has ended, or else each tick, or else each date. Oldest first."""
    start, end = span
    for segment in segments:
        if require_label("A segment", segment) != segment.strip("/ "):
            raise UsageError(f"Write the segment {segment!r} with no slash or space around it.")
    if calendar is None and trigger.clocks:
        if segments:
            raise UsageError("A segment is part of a period, and ticks have none. Give --period.")
        ticks = (_limited(_ticks(trigger, clock, span, now)) for clock in trigger.clocks)
        by_time = {slot.logical_time: slot for each in ticks for slot in each}
        last = logical_time_of(trigger, trigger.end) if trigger.end else end
        if not by_time and min(end, last) < max(start, trigger.start or start):
            raise _outside_bounds(trigger)
        return _limited(by_time[time] for time in sorted(by_time))
    periods = (calendar or Calendar("day", trigger.timezone)).touching(start, end + _INSTANT)
    if calendar:
        if (first := calendar.holding(start)).end > now:
            raise UsageError(
                f"{first} has not ended, and a backfill is for {calendar.kind}s that have. "
                f"To run it now, use: headrace start WORKFLOW --partition {first}"
            )
        periods = (each for each in periods if each.end <= now)
    crons = [it for it in trigger.clocks if isinstance(it, Cron) and it.calendar == calendar]
    is_only_cause = len(crons) == len(trigger.leaves)
    slots = _limited(
        Slot(period.start, str(period.with_segment(segment)), cron.expression if cron else None)
        for period in periods
        if (cron := next((it for it in crons if _has_ticked(trigger, it, period, now)), None))
        or not (crons and is_only_cause)
        for segment in dict.fromkeys(segments) or [None]
    )
    if not slots and (start < (trigger.start or start) or end >= (trigger.end or now + _INSTANT)):
        raise _outside_bounds(trigger)
    return slots


def tick_for(expression: str, period: Period) -> datetime | None:
    """The first once the period has ended."""
    return tick_after(Cron(expression, period.calendar.timezone), period.end - _INSTANT)


def _brings_input(leaf: Source) -> bool:
    return isinstance(leaf, Files | Topic | Webhook | Plugin)


def _declared_calendars(definition: Definition) -> Sequence[Calendar]:
    trigger = definition.trigger
    if trigger.calendars or trigger.clocks:  # a plain tick is for its own time, as when it is live
        return trigger.calendars
    return list(filter(None, map(trigger.calendar_of, sorted(definition.relations.updated_assets))))


def _has_ticked(trigger: Trigger, cron: Cron, period: Period, now: datetime) -> bool:
    """A schedule for weekdays has no run for some days, and today's tick may be yet to come."""
    tick = tick_for(cron.expression, period)
    if tick is None or not (trigger.start or tick) <= tick <= (trigger.end or tick):
        return False
    return tick <= now and tick < period.next().end


def bounds_of(trigger: Trigger) -> str:
    """Of its schedule, in words and as logical times. Empty if it has none."""
    zone = ZoneInfo(trigger.timezone)
    bounds = {"starts": trigger.start, "ends": trigger.end} if trigger.clocks else {}
    return " and ".join(
        f"{verb} at {logical_time_of(trigger, time).astimezone(zone):%Y-%m-%d %H:%M}"
        for verb, time in bounds.items()
        if time
    )


def _outside_bounds(trigger: Trigger) -> UsageError:
    return UsageError(
        f"The workflow's schedule {bounds_of(trigger)}, so it has no tick for that range. "
        "Choose another, or change the workflow's `start` or `end`."
    )


def _ticks(
    trigger: Trigger, clock: Clock, span: tuple[datetime, datetime], now: datetime
) -> Iterator[Slot]:
    """`span` is of logical times. The trigger's bounds and `now` are of ticks, often later."""
    start, end = span
    name = clock.expression if isinstance(clock, Cron) else str(clock)
    if isinstance(clock, Times):
        due = (each.start for each in clock.listed if each.at <= now)
        yield from (Slot(time, tick_of=name) for time in due if start <= time <= end)
        return
    first, last = start + clock.dated_earlier_by, min(now, trigger.end or now)
    tick = tick_after(clock, max(first, trigger.start or first) - _INSTANT, trigger.start)
    while tick and tick <= last and (time := logical_time_of(trigger, tick)) <= end:
        if time >= start:
            yield Slot(time, tick_of=name)
        tick = tick_after(clock, tick, trigger.start)


def _limited(slots: Iterable[Slot]) -> list[Slot]:
    if len(found := list(islice(slots, MAX_RUNS + 1))) > MAX_RUNS:
        raise UsageError(
            f"That is past the limit of {MAX_RUNS:,} runs a backfill. Split the range."
        )
    return found

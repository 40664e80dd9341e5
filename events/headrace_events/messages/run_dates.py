"""Which time and which period a run is for, and in which zone. Whoever requests a run asks here."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

import msgspec
from msgspec.structs import replace

from headrace_events.messages.cause import Cause
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event
from headrace_model.errors import BadValue
from headrace_model.names import require_label
from headrace_model.partitions import normalise, parse_period, partition_text, require_one_hour
from headrace_model.periods import Calendar
from headrace_model.spec import Workflow
from headrace_model.times import parse_moment, partition_time, require_unambiguous
from headrace_model.triggers import Cron, Trigger


def dated(
    request: RunRequest,
    trigger: Trigger,
    events: Sequence[Event] = (),
    *,
    tick: datetime | None = None,
    cause: Cause | None = None,
    keeps_own_dates: bool = False,
) -> RunRequest:
    """Its logical time becomes the first of: the start of its partition's period, `tick`, the
    time that its partition names, that of `cause`, and the one that it has.

    An Airflow DAG or a Databricks job `keeps_own_dates`: it has no periods, and no cause dates it.
    """
    partition, time = request.partition, request.logical_time
    assets = msgspec.json.encode(trigger.assets).decode() if trigger.assets else None
    if keeps_own_dates:
        time = tick or partition_time(partition, trigger.timezone) or time
        return replace(request, logical_time=time, assets=assets)
    calendars = _calendars_of(events, trigger)
    zone = _zone(partition, calendars, trigger, cause)
    period = partition and parse_period(
        partition, zone or "UTC", years=_has_years(calendars, trigger, cause)
    )
    if period:
        return replace(
            request, logical_time=period.start, timezone=zone, period=period.kind, assets=assets
        )
    time = (
        tick or partition_time(partition, zone or "UTC") or (cause and cause.logical_time) or time
    )
    dated_by = cause.dated_by if cause and cause.logical_time == time else ()
    return replace(request, logical_time=time, timezone=zone, assets=assets, dated_by=dated_by)


def dated_by_hand(
    request: RunRequest,
    spec: Workflow,
    deployed: Trigger,
    at: date | str | None,
    partition: date | str | None,
) -> RunRequest:
    """`request` has the present as its logical time. `deployed` knows other projects' assets."""
    trigger = replace(spec.trigger, assets=deployed.assets)
    require_unambiguous(trigger.timezone, at)
    given = None if at is None else parse_moment(str(at), trigger.timezone)
    text = None if partition is None else require_label("A partition", partition_text(partition))
    if not spec.keeps_own_dates:
        text = _partition_by_hand(text, trigger, given, request.logical_time)
    request = dated(replace(request, partition=text), trigger, keeps_own_dates=spec.keeps_own_dates)
    # A time that only chose the period gives way to the period's start.
    is_given = given and (partition is not None or not request.period)
    return replace(request, logical_time=given) if is_given else request


def require_clear_hour(partition: str | None, trigger: Trigger, zone: str | None) -> None:
    """Raises BadValue for an hour that the clocks repeat or skip where it would be read."""
    if partition is None:
        return
    if parse_period(partition, "UTC"):
        require_one_hour(partition, zone or "UTC")
        return
    for calendar in (*trigger.calendars, *(each.calendar for each in trigger.assets)):
        if calendar and calendar.kind == "hour":  # only these take other spellings
            require_one_hour(partition, calendar.timezone)


def _partition_by_hand(
    text: str | None, trigger: Trigger, at: datetime | None, now: datetime
) -> str | None:
    if text is None:
        for clock in trigger.clocks:
            if isinstance(clock, Cron) and (calendar := clock.calendar):
                return str(calendar.holding(at) if at else calendar.last_ended(now))
        return None
    for calendar in trigger.calendars:
        with suppress(BadValue):
            return str(normalise(text, calendar))
    zone = _zone(text, (), trigger, None)
    require_clear_hour(text, trigger, zone)
    if period := parse_period(text, zone or "UTC", years=True):  # of any length, such as a month
        return str(period) if zone else text
    if trigger.calendars and len(trigger.calendars) == len(trigger.leaves):
        normalise(text, trigger.calendars[0])  # no trigger gives it labels, so it is a mistake
    for declared in trigger.assets:
        with suppress(BadValue):
            if declared.calendar:
                return str(normalise(text, declared.calendar))
    return text


def _calendars_of(events: Sequence[Event], trigger: Trigger) -> list[Calendar]:
    """Those of the assets and the schedules that the events are from."""
    names = {event.name for event in events if event.partition and event.kind in ("asset", "cron")}
    sides = (
        leaf
        for leaf in (trigger.leaves if names else ())
        if (leaf.expression if isinstance(leaf, Cron) else getattr(leaf, "name", None)) in names
    )
    return list(filter(None, map(trigger.leaf_calendar, sides)))


def _zone(
    partition: str | None, calendars: Sequence[Calendar], trigger: Trigger, cause: Cause | None
) -> str | None:
    """A period is in the zone that it came from. None if nothing names a zone."""
    if not calendars and cause and cause.period and cause.timezone:
        return cause.timezone
    if partition and (calendars := calendars or trigger.calendars):
        written = parse_period(partition, calendars[0].timezone, years=True)
        same = (each for each in calendars if written and each.kind == written.kind)
        return next(same, calendars[0]).timezone
    return trigger.own_timezone or (cause and cause.timezone) or trigger.assets_timezone


def _has_years(calendars: Sequence[Calendar], trigger: Trigger, cause: Cause | None) -> bool:
    """Whether a bare year is a period here, and not a number such as an order's."""
    declared = (*trigger.calendars, *(each.calendar for each in trigger.assets))
    kinds = {each.kind for each in declared if each} | {cause and cause.period}
    return bool(calendars) or "year" in kinds

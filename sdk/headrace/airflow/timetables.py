"""A DAG's timetable as a trigger, and the data interval that it gives each run."""

import re
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import islice
from operator import and_, or_
from typing import Any

from airflow.sdk import Asset, AssetAlias, AssetAll, AssetAny
from croniter import croniter
from dateutil.relativedelta import relativedelta

from headrace.airflow import partitions
from headrace.airflow.errors import Unsupported
from headrace.airflow.internals import (
    is_asset,
    manual_interval,
    timed_part,
    timetable_field,
    timetable_type,
    zone_of,
)
from headrace.airflow.listed_times import event_for, times_of
from headrace.airflow.times import plain_duration, plain_time
from headrace.airflow.v2.versions import is_v2
from headrace_model import triggers
from headrace_model.assets import Declaration
from headrace_model.errors import UsageError
from headrace_model.formula import Formula, only
from headrace_model.names import require_label
from headrace_model.times import tick_after
from headrace_model.triggers import Clock, Cron, Every, ListedTime, Source, Times, Trigger

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FOR_EVER = timedelta(days=36500)
_TICKS_COMPARED = 30
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_WITH_INTERVALS = ("CronDataIntervalTimetable", "DeltaDataIntervalTimetable")


def asset_name(asset: Any, subject: Any) -> str:
    """Updates through an alias are published under its name too."""
    is_alias = isinstance(asset, AssetAlias)
    if not ((is_alias or is_asset(asset)) and hasattr(asset, "name")):
        message = f"Assets are known by name: write Asset.ref(name=...) for {asset}."
        raise Unsupported(subject, message)
    return require_label("An asset's name", f"alias:{asset.name}" if is_alias else asset.name)


def assets_of(dag: Any) -> dict[str, Any]:
    """The assets that it is scheduled on, by name."""
    found, pending = {}, [getattr(dag.timetable, "asset_condition", None)]
    while pending:
        if isinstance(condition := pending.pop(), Asset):
            found[condition.name] = condition
        pending += getattr(condition, "objects", ())
    return found


def trigger_of(dag: Any) -> Trigger:
    timetable, formulas = dag.timetable, []
    if timetable_type(timetable) in ("AssetTriggeredTimetable", "AssetOrTimeSchedule"):
        formulas.append(_condition(timetable.asset_condition, dag))
    declared: tuple[Declaration, ...] = ()
    if timetable_type(timetable) == "PartitionedAssetTimetable":
        on, declared = partitions.mapped(_condition(timetable.asset_condition, dag), dag)
        formulas.append(on)
    timed = timed_part(timetable)
    start, end = _start_and_end(dag)
    catchup = dag.catchup
    clocks: list[Clock] = []
    match timetable_type(timed):
        case "NullTimetable" | "AssetTriggeredTimetable":
            start = end = None
        case "PartitionedAssetTimetable" | "PartitionedAtRuntime":
            start = end = None
        case "CronPartitionTimetable" if timed is timetable:
            clocks = [_cron(timed, dag)]
        case _ if _is_listed(timed):
            times, end = times_of(timed, dag, start, end), None
            clocks = [times] if times.listed else []
        case "ContinuousTimetable":
            formulas.append(only(triggers.Continuous()))
        case "OnceTimetable":
            if start is None:
                raise Unsupported(dag, "Give it a start_date, by which its one run is known.")
            clocks, catchup, end = [Every(_FOR_EVER)], True, min(start, end or start)
        case "CronTriggerTimetable" | "CronDataIntervalTimetable":
            clocks = [_cron(timed, dag)]
        case "MultipleCronTriggerTimetable":
            clocks = [_cron(each, dag) for each in timetable_field(timed, "timetables")]
            _refuse_shared_ticks(clocks, dag)
        case "DeltaTriggerTimetable" | "DeltaDataIntervalTimetable":
            clocks = [_every(timed, dag)]
        case _:
            raise Unsupported(
                dag,
                f"Its timetable, {type(timed).__name__}, is not one that Headrace can follow. Use "
                "a cron expression, a timedelta or assets, and skip in a first task what is not "
                "wanted.",
            )
    if has_intervals := timetable_type(timed) in _WITH_INTERVALS:
        # Its dates bound the intervals' starts, and each run comes at its interval's end.
        (clock,), anchor = clocks, start if catchup else None
        first = start and tick_after(clock, start - _MICROSECOND, anchor)
        start = first and tick_after(clock, first, anchor)
        end = end and tick_after(clock, end, anchor)
    formulas += [only(clock) for clock in clocks]
    catches_up, asks_to_pause = bool(catchup and clocks), dag.is_paused_upon_creation
    return Trigger(
        on=reduce(or_, formulas) if formulas else None,
        catchup="all" if catches_up else "latest",
        start=start,
        end=end,
        allow_cycle=True,
        assets=declared,
        dated_by_previous_tick=has_intervals,
        starts_paused=bool(formulas and asks_to_pause),
        # Airflow may have run them already.
        pauses_for_past_ticks=catches_up and asks_to_pause is None,
    )


def interval_of(
    dag: Any, clocks: tuple[Clock, ...], time: datetime, *, is_tick: bool
) -> tuple[datetime, datetime]:
    timed = timed_part(dag.timetable)
    if timetable_type(timed) == "EventsTimetable" and not is_tick:
        return (latest := event_for(timed, time)), latest
    if _is_listed(timed):
        if not is_tick:
            return manual_interval(dag, time)
        return time, listed.end if (listed := listed_for(clocks, time)) else time
    if timetable_type(timed) in _WITH_INTERVALS:
        if is_tick:
            return time, tick_after(clocks[0], time, time) or time
        return manual_interval(dag, time)
    if is_tick and clocks and not isinstance(clocks[0], Times):
        time += clocks[0].dated_earlier_by
    return time - _interval_before_tick(timed), time


def listed_for(clocks: tuple[Clock, ...], logical_time: datetime) -> ListedTime | None:
    listed = (each for clock in clocks if isinstance(clock, Times) for each in clock.listed)
    return next((each for each in listed if each.start == logical_time), None)


def _is_listed(timetable: Any) -> bool:
    kind = timetable_type(timetable)
    if kind is None:
        return hasattr(timetable, "next_dagrun_info_v2")
    return kind == "EventsTimetable" or isinstance(_interval_before_tick(timetable), relativedelta)


def _interval_before_tick(timetable: Any) -> Any:
    """The length of a trigger timetable's data interval, whose start is a run's logical date."""
    first = (timetable_field(timetable, "timetables") or [timetable])[0]
    return timetable_field(first, "interval") or timedelta(0)


def _start_and_end(dag: Any) -> tuple[datetime | None, datetime | None]:
    """Airflow leaves a task out of the runs outside its own dates, so these must agree."""
    starts = [task.start_date for task in dag.tasks if task.start_date] or [dag.start_date]
    ends = [task.end_date for task in dag.tasks] or [dag.end_date]
    start = min(starts)
    for task in dag.tasks:
        starts_later = task.start_date and task.start_date > start
        matters = starts_later and (dag.catchup or task.start_date > datetime.now(UTC))
        if matters or task.end_date != ends[0]:
            raise Unsupported(task, "Every run has every task. Give its dates to the DAG instead.")
    return plain_time(start), plain_time(ends[0])


def _condition(condition: Any, dag: Any) -> Formula[Source]:
    if isinstance(condition, AssetAll | AssetAny):
        terms = [_condition(each, dag) for each in condition.objects]
        if not terms:
            raise Unsupported(dag, "Its list of assets is empty. Write schedule=None.")
        return reduce(and_ if isinstance(condition, AssetAll) else or_, terms)
    return only(triggers.Asset(asset_name(condition, dag)))


def _cron(timetable: Any, dag: Any) -> Cron:
    expression = " ".join(timetable_field(timetable, "expression").split())
    if timetable_field(timetable, "run_immediately"):
        raise Unsupported(dag, "Deploying starts no past tick: remove run_immediately.")
    try:
        ours = _in_our_dialect(expression)
        earlier = plain_duration(_interval_before_tick(timetable))
        cron = Cron(ours, zone_of(timetable), like_airflow=is_v2(dag), dated_earlier_by=earlier)
        tick_after(cron, _EPOCH)
        # The dialects differ in corners, such as six fields, or `*/2` beside a day of the week.
        theirs = islice(croniter(expression, _EPOCH).all_next(datetime), _TICKS_COMPARED)
        if list(theirs) == _ticks(Cron(ours), _TICKS_COMPARED):
            return cron
        problem = "Airflow and Headrace read it differently."
    except UsageError as error:
        problem = str(error)
    raise Unsupported(
        dag, f"Write its schedule, {expression!r}, as five plain fields in a named zone. {problem}"
    )


def _in_our_dialect(expression: str) -> str:
    """Headrace reads `L`, `#` and `?` only in Quartz's form: seconds first, weekdays from 1."""
    fields = expression.upper().split()
    if len(fields) != 5 or not re.search("[L#?]", fields[2] + fields[4]):
        return expression
    minute, hour, day, month, weekday = fields
    weekday = re.sub(r"^L(\d)$", r"\1L", weekday)
    weekday = re.sub("(?<![#/])[0-7]", lambda number: _WEEKDAYS[int(number[0])], weekday)
    if weekday in ("*", "?"):
        day, weekday = day.replace("?", "*"), "?"
    elif day == "*":
        day = "?"
    return f"0 {minute} {hour} {day} {month} {weekday}"


def _every(timetable: Any, dag: Any) -> Every:
    if not isinstance(delta := timetable_field(timetable, "delta"), timedelta):
        raise Unsupported(dag, "Replace its relativedelta with a timedelta or a cron expression.")
    return Every(plain_duration(delta), plain_duration(_interval_before_tick(timetable)))


def _ticks(clock: Clock, count: int) -> list[datetime]:
    ticks = [_EPOCH]
    while len(ticks) <= count and (tick := tick_after(clock, ticks[-1])):
        ticks.append(tick)
    return ticks[1:]


def _refuse_shared_ticks(clocks: list[Clock], dag: Any) -> None:
    for clock in clocks:
        for tick in _ticks(clock, _TICKS_COMPARED):
            if sum(tick_after(other, tick - _MICROSECOND) == tick for other in clocks) > 1:
                raise Unsupported(dag, "Two of its cron expressions fire together. Separate them.")

"""Airflow's partitioned timetables as periods and roll-ups, and its keys for their runs."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from headrace.airflow import internals
from headrace.airflow.errors import Unsupported
from headrace_events.messages.work import Event
from headrace_model.assets import Declaration
from headrace_model.errors import BadValue
from headrace_model.formula import Formula
from headrace_model.partitions import normalise, parse_period
from headrace_model.periods import Calendar, PeriodKind
from headrace_model.roll_ups import Complete
from headrace_model.times import partition_time
from headrace_model.triggers import Asset, Rules, Source

# In an update's data, where its partition is a period and Airflow writes that another way.
ORIGINAL_KEY = "airflow_partition_key"
_PERIODS: dict[str, PeriodKind] = {
    "StartOfHourMapper": "hour",
    "StartOfDayMapper": "day",
    "StartOfWeekMapper": "week",
    "StartOfMonthMapper": "month",
    "StartOfYearMapper": "year",
}
_WHOLES_AND_PARTS: dict[str, tuple[PeriodKind, PeriodKind]] = {
    "DayWindow": ("day", "hour"),
    "WeekWindow": ("week", "day"),
    "MonthWindow": ("month", "day"),
    "YearWindow": ("year", "month"),
}


class Partition(NamedTuple):
    key: str | None
    date: datetime | None = None


class _Side(NamedTuple):
    rules: Rules | None
    calendar: Calendar | None = None  # that the asset must have
    gives: object = None  # equal for two sides whose keys can be equal


def is_partitioned(dag: Any) -> bool:
    kinds = ("CronPartitionTimetable", "PartitionedAssetTimetable")
    return internals.timetable_type(dag.timetable) in kinds


def mapped(on: Formula[Source], dag: Any) -> tuple[Formula[Source], tuple[Declaration, ...]]:
    """The formula with each asset's mapper applied, and the periods that this needs."""
    timetable, pairs = internals.core_timetable(dag), list(on.joined_pairs())
    joined = {leaf for pair in pairs for leaf in pair}
    sides = {
        leaf: _side(timetable.get_partition_mapper(name=leaf.name), dag, is_joined=leaf in joined)
        for leaf in on.leaves()
        if isinstance(leaf, Asset)
    }
    by_source: dict[Source, _Side] = dict(sides.items())
    for one, other in pairs:
        if by_source[one].gives != by_source[other].gives:
            raise Unsupported(
                dag, f"Its mappers give {one} and {other} different keys. Give both one kind."
            )
    leaves: dict[Source, Source] = {it: Asset(it.name, side.rules) for it, side in sides.items()}
    declared = (Declaration(it.name, side.calendar) for it, side in sides.items() if side.calendar)
    return on.map(leaves.__getitem__), tuple(declared)


def _side(mapper: Any, dag: Any, *, is_joined: bool) -> _Side:
    name = type(mapper).__name__
    if mapper.is_rollup:
        calendar = _calendar_of(mapper.upstream_mapper)
        whole, part = _WHOLES_AND_PARTS.get(type(mapper.window).__name__, (None, None))
        is_plain = type(mapper.wait_policy).__name__ == "WaitForAll"
        is_plain &= mapper.window.direction == "forward"
        if not (is_plain and calendar and part and calendar.kind == whole):
            raise Unsupported(
                dag,
                "A roll-up must wait for all of one day, week, month or year. Give RollupMapper "
                "a pair such as StartOfDayMapper and DayWindow, with no direction or wait_policy.",
            )
        gives = calendar, mapper.upstream_mapper.output_format
        rules = Rules(roll_up=Complete(calendar.kind))
        return _Side(rules, Calendar(part, calendar.timezone), gives)
    if name == "FanOutMapper":
        raise Unsupported(
            dag, "An update starts one run. Replace FanOutMapper with a task that is expanded."
        )
    if name == "AllowedKeyMapper":
        keys = json.dumps(list(mapper.allowed_keys), ensure_ascii=False)
        return _Side(Rules(where=(f"partition in {keys}",)))
    if name == "IdentityMapper" or not is_joined:  # each run works its key out by itself
        return _Side(Rules(where=("partition is not none",)))
    if calendar := _calendar_of(mapper):
        return _Side(None, calendar, (calendar, mapper.output_format))
    raise Unsupported(
        dag,
        f"Assets cannot be joined by {name}. Use IdentityMapper, or the mapper for the start of "
        "an hour, day, week, month or year.",
    )


def _calendar_of(mapper: Any) -> Calendar | None:
    kind = _PERIODS.get(type(mapper).__name__)
    return Calendar(kind, internals.zone_of(mapper)) if kind else None


def key_of(update: Event) -> str | None:
    data = update.data if isinstance(update.data, dict) else {}
    key: str | None = data.get(ORIGINAL_KEY, update.partition)
    return key


def of_run(dag: Any, partition: str | None, time: datetime, events: Sequence[Event]) -> Partition:
    """`partition` and `time` are Headrace's own for the run."""
    kind = internals.timetable_type(dag.timetable)
    if kind == "CronPartitionTimetable" and any(event.kind == "cron" for event in events):
        return Partition(*internals.partition_of_tick(dag, time))
    update = next((each for each in reversed(events) if each.kind == "asset"), None)
    if not (kind == "PartitionedAssetTimetable" and update and (key := key_of(update))):
        return Partition(partition)
    mapper = internals.core_timetable(dag).get_partition_mapper(name=update.name)
    mapper = mapper.upstream_mapper if mapper.is_rollup else mapper
    try:
        key = mapper.to_downstream(key)
    except ValueError:  # a native task writes a period in Headrace's way
        calendar = _calendar_of(mapper)
        period = calendar and parse_period(partition, calendar.timezone, years=True)
        if not period:
            raise
        key = mapper.format(mapper.normalize(period.local_span()[0]))
    return Partition(key, mapper.to_partition_date(key))


def period_for(key: str, calendar: Calendar, own: Partition) -> str:
    """The asset's period that holds the time that a key names. `own` is the run's partition."""
    zone = ZoneInfo(calendar.timezone)
    moment = partition_time(key, calendar.timezone)
    if key == own.key and own.date:
        # Only the date tells the two passes of a repeated hour apart.
        walls = {it.astimezone(zone).replace(tzinfo=None) for it in (own.date, moment or own.date)}
        moment = own.date if len(walls) == 1 else moment
    else:
        with suppress(BadValue):
            return str(normalise(key, calendar))
    return str(calendar.holding(moment)) if moment else key

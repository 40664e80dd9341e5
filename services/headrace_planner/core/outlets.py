"""Which partitions a run's updates are for."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from headrace_events.messages.cause import Cause
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.runs import RunRequest
from headrace_model.assets import Declaration
from headrace_model.errors import BadValue
from headrace_model.partitions import normalise, period_of, periods_updated
from headrace_model.periods import Calendar, Period
from headrace_model.spec import Workflow

_decode_declarations = msgspec.json.Decoder(tuple[Declaration, ...]).decode


def calendars_of(request: RunRequest, workflow: Workflow) -> dict[str, Calendar]:
    declared = _decode_declarations(request.assets) if request.assets else workflow.trigger.assets
    return {each.name: each.calendar for each in declared if each.calendar}


def updates_of_run(
    request: RunRequest, workflow: Workflow, updates: Iterable[AssetUpdate]
) -> Iterator[AssetUpdate]:
    calendars = calendars_of(request, workflow)
    backfill = request.backfill.id if request.backfill else None
    zone, dated_by = zone_of(request, workflow), (*request.dated_by, request.workflow)
    cause = Cause(request.logical_time, zone, request.period, backfill, dated_by)
    for update in updates:
        partitions: Sequence[str | None] = [update.partition or request.partition]
        if not update.partition and (calendar := calendars.get(update.asset)):
            partitions = list(map(str, _periods(request, workflow, calendar)))
        for partition in partitions:
            yield replace(update, partition=partition, run_id=request.run_id, cause=cause)


def zone_of(request: RunRequest, workflow: Workflow) -> str | None:
    """The zone that a run passes on, if it has one."""
    return request.timezone or workflow.trigger.own_timezone


def period_of_run(request: RunRequest, workflow: Workflow) -> Period | None:
    zone = request.timezone or workflow.trigger.timezone
    return period_of(request.partition, request.period, zone)


def _periods(request: RunRequest, workflow: Workflow, calendar: Calendar) -> list[Period]:
    if request.partition and not request.period:  # as of a DAG, or in another spelling
        with suppress(BadValue):
            return [normalise(request.partition, calendar)]
    return periods_updated(calendar, period_of_run(request, workflow), request.logical_time)

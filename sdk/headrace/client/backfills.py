"""A backfill's plan, which of its runs are still to do, and how their requests reach the bus."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace.client.audit import request_fields
from headrace.client.backfill_chain import Present
from headrace.client.backfill_slots import Slot, tick_for
from headrace.client.http.routes import RequestsRuns
from headrace.client.retention.successes import Successes
from headrace.history.runs import RunFilter, Runs
from headrace_events.installation.catalog import Definition
from headrace_events.installation.installation import Installation
from headrace_events.messages.backfills import BackfillBegun, Stage, StageRequested
from headrace_events.messages.base import Message
from headrace_events.messages.operations import CancelBackfill
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import RunStatus
from headrace_events.messages.run_dates import dated
from headrace_events.messages.runs import Backfill, RunRequest
from headrace_events.messages.work import Event
from headrace_model.errors import Unreachable, UsageError
from headrace_model.names import derive_id
from headrace_model.partitions import parse_period, periods_updated
from headrace_model.periods import Calendar

_REQUESTS_PER_PUBLISH = 500


class Dependant(Struct, frozen=True):
    workflow: str
    after: tuple[str, ...]  # its runs are requested once theirs have ended
    slots: list[Slot]  # as expected, if every run succeeds


class BackfillPlan(RequestsRuns):
    id: str | None  # None unless runs were requested
    slots: list[Slot]
    passed_over: int  # they have succeeded, are present, or are under way
    runs: list[str]
    dependants: list[Dependant] = []

    def unacknowledged_runs(self) -> list[str]:
        return self.runs


class BackfillProgress(Struct, frozen=True):
    id: str
    workflow: str
    runs: dict[str, int]  # of the whole chain so far, by state
    waiting: list[str]  # the dependants whose runs are yet to be requested
    has_ended: bool


async def runs_for(
    runs: Runs, workflow: str, states: Sequence[str], slots: Sequence[Slot]
) -> list[RunStatus]:
    """All that may have done one of these slots, some twice, and not the rest of its history."""
    if not slots:
        return []
    own, times = RunFilter(workflows=[workflow], states=states), [it.logical_time for it in slots]
    named = replace(own, partitions=[it.partition for it in slots if it.partition])
    dated = replace(own, logical=(min(times), max(times)))
    return await runs.every_status(named) + await runs.every_status(dated)


def left_to_do(
    slots: Sequence[Slot], done: Sequence[RunStatus], pruned: Successes, *, is_by_period: bool
) -> list[Slot]:
    """An hour starts when its day does, so a run with a period counts only for that period."""
    partitions = pruned.partitions_among(it.partition for it in slots)
    partitions |= {run.partition for run in done if run.partition}
    times = set[datetime]()
    if not is_by_period:
        times = pruned.times_among(it.logical_time for it in slots)
        times |= {run.logical_time for run in done if not run.period}
    return [it for it in slots if it.logical_time not in times and it.partition not in partitions]


def not_present(
    slots: Sequence[Slot], definition: Definition, timezone: str, present: Present
) -> list[Slot]:
    """Those whose run would update a period that is not there."""
    outlets: Mapping[str, Calendar] = {
        asset: calendar
        for asset in definition.relations.updated_assets
        if (calendar := definition.trigger.calendar_of(asset))
    }
    if not outlets:
        raise UsageError(
            f"--missing looks at the outlets that have a period, and {definition.name} has none. "
            "Declare one, as in outlets=[Asset('totals', period='day')], or leave --missing out."
        )
    return [
        slot
        for slot in slots
        if any(
            str(each) not in present[asset]
            for asset, calendar in outlets.items()
            for each in periods_updated(
                calendar, parse_period(slot.partition, timezone, years=True), slot.logical_time
            )
        )
    ]


def request_for(
    slot: Slot,
    definition: Definition,
    calendar: Calendar | None,
    params: str,
    backfill: Backfill,
    *,
    keeps_own_dates: bool,
) -> RunRequest:
    run_id, time = derive_id(backfill.id, slot.logical_time, slot.partition), slot.logical_time
    ticks = []
    if slot.tick_of:
        tick = tick_for(slot.tick_of, calendar.holding(time)) if calendar else time
        ticks = [Event(run_id, "cron", slot.tick_of, {}, tick or time, slot.partition)]
    events = Payload(msgspec.json.encode(ticks).decode())
    request = RunRequest(
        definition.name, run_id, definition.release, time, events, params, backfill=backfill
    )
    if calendar is None or keeps_own_dates:
        request = replace(request, partition=slot.partition)
        return dated(request, definition.trigger, tick=time, keeps_own_dates=keeps_own_dates)
    # The calendar may be another workflow's, or the caller's, which `dated` would not find.
    request = dated(request, definition.trigger, tick=time)
    return replace(
        request, partition=slot.partition, timezone=calendar.timezone, period=calendar.kind
    )


async def publish_requests(
    installation: Installation,
    backfill: Backfill,
    requests: Sequence[RunRequest],
    stages: tuple[Stage, ...],
) -> None:
    """Oldest first, so that whatever stops it leaves no gap between the runs that were stored."""
    workflow = requests[0].workflow
    for stored in range(0, len(requests), _REQUESTS_PER_PUBLISH):
        messages: list[Message] = [*requests[stored : stored + _REQUESTS_PER_PUBLISH]]
        if stages:
            messages.insert(0, BackfillBegun(workflow, backfill, stages))
            if stored + _REQUESTS_PER_PUBLISH >= len(requests):
                messages.append(StageRequested(workflow, backfill.id))
        try:
            await installation.publish(*messages)
        except asyncio.CancelledError:  # the caller never gets the id to cancel that part with
            withdrawal = CancelBackfill(*request_fields(workflow), backfill.id)
            with suppress(Unreachable):
                await installation.publish(withdrawal)
            raise
        except Unreachable as outage:
            raise Unreachable(
                f"{outage}\nThe backfill may be incomplete: {stored:,} of its {len(requests):,} "
                "runs are certainly requested. Repeat it for the rest, or stop them with: "
                f"headrace cancel {backfill.id}"
            ) from None

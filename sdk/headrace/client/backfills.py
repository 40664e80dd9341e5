"""A backfill: which logical times get a run, and how their requests reach the bus."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct

from headrace.client.audit import request_fields
from headrace.client.http.routes import RequestsRuns
from headrace.client.retention.successes import Successes
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import CancelBackfill
from headrace_events.messages.payloads import Payload
from headrace_events.messages.public import RunStatus
from headrace_events.messages.runs import Backfill, Release, RunRequest
from headrace_events.messages.work import Event
from headrace_model.errors import Unreachable, UsageError
from headrace_model.names import derive_id
from headrace_model.times import parse_moment, tick_after
from headrace_model.triggers import Clock, Cron, Trigger

MAX_RUNS = 100_000
_REQUESTS_PER_PUBLISH = 500


class Slot(Struct, frozen=True):
    logical_time: datetime
    partition: str | None = None
    tick_of: str | None = None


class BackfillPlan(RequestsRuns):
    id: str | None  # None unless runs were requested
    slots: list[Slot]
    passed_over: int  # they have succeeded, or are under way
    runs: list[str]

    def unacknowledged_runs(self) -> list[str]:
        return self.runs


def slots_between(trigger: Trigger, start: datetime, end: datetime) -> list[Slot]:
    """Each tick of the workflow's schedules, or without one each date. Oldest first."""
    if end < start:
        raise UsageError("The backfill ends before it starts. Swap --from and --to.")
    clocks = trigger.clocks
    series = [_ticks(trigger, clock, start, end) for clock in clocks] or [
        _days(trigger, start, end)
    ]
    slots = {slot.logical_time: slot for each in series for slot in islice(each, MAX_RUNS + 1)}
    if len(slots) > MAX_RUNS:
        raise UsageError(
            f"That is past the limit of {MAX_RUNS:,} runs a backfill. Split the range."
        )
    return [slots[time] for time in sorted(slots)]


def left_to_do(slots: Sequence[Slot], done: Sequence[RunStatus], pruned: Successes) -> list[Slot]:
    times = {run.logical_time for run in done} | pruned.times_among(it.logical_time for it in slots)
    partitions = pruned.partitions_among(it.partition for it in slots)
    partitions |= {run.partition for run in done if run.partition}
    return [it for it in slots if it.logical_time not in times and it.partition not in partitions]


def request_for(
    slot: Slot, workflow: str, release: Release, params: str, backfill: Backfill
) -> RunRequest:
    run_id, time = derive_id(backfill.id, slot.logical_time), slot.logical_time
    ticks = [Event(run_id, "cron", slot.tick_of, {}, time)] if slot.tick_of else []
    events = Payload(msgspec.json.encode(ticks).decode())
    return RunRequest(
        workflow, run_id, release, time, events, params, slot.partition, backfill=backfill
    )


async def publish_requests(
    installation: Installation, backfill: Backfill, requests: Sequence[RunRequest]
) -> None:
    """Oldest first, so that whatever stops it leaves no gap between the runs that were stored."""
    for stored in range(0, len(requests), _REQUESTS_PER_PUBLISH):
        try:
            await installation.publish(*requests[stored : stored + _REQUESTS_PER_PUBLISH])
        except asyncio.CancelledError:  # the caller never gets the id to cancel that part with
            withdrawal = CancelBackfill(*request_fields(requests[0].workflow), backfill.id)
            with suppress(Unreachable):
                await installation.publish(withdrawal)
            raise
        except Unreachable as outage:
            raise Unreachable(
                f"{outage}\nThe backfill may be incomplete: {stored:,} of its {len(requests):,} "
                "runs are certainly requested. Repeat it for the rest, or stop them with: "
                f"headrace cancel {backfill.id}"
            ) from None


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

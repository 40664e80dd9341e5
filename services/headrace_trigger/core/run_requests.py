"""Builds the request for a run from its events."""

from collections.abc import Sequence

import msgspec

from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import RunRequest
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.names import derive_id
from headrace_model.times import partition_time, tick_before


def request_run(
    step: Step,
    definition: Definition,
    events: Sequence[Event],
    partition: str | None = None,
    skip_because: str | None = None,
) -> RunRequest:
    """With `skip_because`, the run exists only for history to show what became of its events."""
    ticks = [event.time for event in events if event.kind == "cron"]
    if (trigger := definition.trigger).dated_by_previous_tick:
        ticks = [tick_before(trigger.clocks[0], tick, tick) or tick for tick in ticks]
    logical_time = (
        max(ticks, default=None)
        or partition_time(partition, trigger.timezone)
        or max(event.time for event in events)
    )
    ids = (part for event in events for part in (event.name, event.id))  # assets may share an id
    request = RunRequest(
        definition.name,
        run_id=derive_id(definition.name, partition, step.now, *ids),
        release=definition.release,
        logical_time=logical_time,
        events=step.pack(msgspec.json.encode(events)),
        partition=partition,
        key=None if skip_because else events[0].key,
        skip_because=skip_because,
    )
    step.emit(request)
    return request


def unpack_events(step: Step, batches: Sequence[Payload]) -> list[Event]:
    lists = step.unpack_all(batches)
    return [each for json in lists for each in msgspec.json.decode(json, type=list[Event])]

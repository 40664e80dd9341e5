"""Builds the request for a run from its events."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.cause import Cause
from headrace_events.messages.payloads import Payload
from headrace_events.messages.run_dates import dated
from headrace_events.messages.runs import Backfill, RunRequest
from headrace_events.messages.work import Event
from headrace_events.processor.step import Index, Step
from headrace_model import limits, spec
from headrace_model.event_rules import Evaluator
from headrace_model.names import derive_id
from headrace_model.times import logical_time_of
from headrace_model.triggers import Topic, Trigger, leaf_name, rules_of
from headrace_trigger.core import held_runs

_OWN_DATES = Index[tuple[Payload, bool]]()  # by workflow, with the spec that it was read from


def request_run(
    step: Step,
    definition: Definition,
    events: Sequence[Event],
    partition: str | None = None,
    skip_because: str | None = None,
    params: str = "{}",
    backfill: Backfill | None = None,
) -> RunRequest:
    """With `skip_because`, the run exists only for history to show what became of its events."""
    trigger = definition.trigger
    ticks = [logical_time_of(trigger, event.time) for event in events if event.kind == "cron"]
    has_own_dates = keeps_own_dates(step, definition)
    times = (event.time if has_own_dates else _arrival(event, step.now) for event in events)
    causes = [cause for event in events if (cause := _cause_of(event, definition.name))]
    ids = (part for event in events for part in (event.name, event.id))  # assets may share an id
    key = None if skip_because else events[0].key
    number = len(step.messages)  # as records may share an id too
    request = RunRequest(
        definition.name,
        run_id=derive_id(definition.name, partition, key, step.now, number, *ids),
        release=definition.release,
        logical_time=max(times),
        events=step.pack(msgspec.json.encode(events)),
        partition=partition,
        key=key,
        params=params,
        skip_because=skip_because,
        backfill=backfill,
    )
    request = dated(
        request,
        trigger,
        events,
        tick=max(ticks, default=None),
        cause=max(causes, key=lambda cause: cause.logical_time, default=None),
        keeps_own_dates=has_own_dates,
    )
    step.emit(request)
    return request


def keeps_own_dates(step: Step, definition: Definition) -> bool:
    """Only the spec tells, in what 0.1.0 deployed too."""
    payload = definition.release.spec
    known = step.look_up(_OWN_DATES, definition.name)
    if known is None or known[0] != payload:
        known = payload, spec.keeps_own_dates(step.unpack(payload))
        step.set_index(_OWN_DATES, definition.name, known)
    return known[1]


def _cause_of(event: Event, workflow: str) -> Cause | None:
    """A logical time goes round a cycle once. Otherwise `ds` would stay the same for ever."""
    cause = event.cause
    if cause and workflow in cause.dated_by:
        return replace(cause, logical_time=event.time, dated_by=())
    return cause


def _arrival(event: Event, now: datetime) -> datetime:
    """A producer may put any timestamp on its record, so that dates no run."""
    return now if event.kind == Topic.event_kind else event.received_at or event.time


def request_triggered_run(
    step: Step, definition: Definition, taken: Mapping[str, Sequence[Event]], partition: str | None
) -> RunRequest | None:
    """`taken` has the events of each leaf. None if the run is held for a backfill."""
    params = params_of(definition.trigger, taken)
    if held_runs.hold(step, definition, taken, partition, params):
        return None
    events = [event for own in taken.values() for event in own]
    return request_run(step, definition, events, partition, params=params)


def params_of(trigger: Trigger, taken: Mapping[str, Sequence[Event]]) -> str:
    """The last event of each leaf gives the leaf's parameters."""
    params: dict[str, object] = {}
    if trigger.params:
        for leaf in trigger.leaves:
            if (rules := rules_of(leaf)).params and (own := taken.get(leaf_name(leaf))):
                params |= Evaluator(rules).params_of(own[-1], ())
    return msgspec.json.encode(params).decode()


def skip_events(step: Step, definition: Definition, events: Sequence[Event], why: str) -> None:
    """History shows them as one skipped run, or as several if they are more than one may hold."""
    start = size = 0
    for index, event in enumerate(events):
        length = len(msgspec.json.encode(event)) + 1
        if size and size + length >= limits.BATCH_BYTES:
            request_run(step, definition, events[start:index], skip_because=why)
            start, size = index, 0
        size += length
    if events:
        request_run(step, definition, events[start:], skip_because=why)


def unpack_events(step: Step, batches: Sequence[Payload]) -> list[Event]:
    lists = step.unpack_all(batches)
    return [each for json in lists for each in msgspec.json.decode(json, type=list[Event])]

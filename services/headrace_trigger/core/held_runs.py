"""Keeps the runs that a backfill's events call for, so that those of one period become one.

Joins and roll-ups take a backfill's events at once, like any other, so live updates see them.
Only the runs are held.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import Backfill
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model import limits
from headrace_model.names import derive_id
from headrace_model.partitions import parse_period
from headrace_model.triggers import Trigger, leaf_name, rules_of

Taken: TypeAlias = Mapping[str, Sequence[Event]]  # by leaf


class Hold(Struct, frozen=True, omit_defaults=True):
    """Of one workflow's runs for one backfill."""

    backfill: Backfill
    after: tuple[str, ...] = ()  # the workflows whose runs must end first
    is_awaited: bool = False  # the planner is to be told once the runs are requested


class HeldRun(Struct, frozen=True, omit_defaults=True):
    partition: str | None
    newest: datetime  # when the last of its events arrived
    parts: int = 0
    size: int = 0
    is_unjoined: bool = False  # its events have not yet been through the formula
    extra_runs: int = 0  # of the period, as its events do not fit in one run


class ReleaseRuns(Struct, frozen=True, tag=True):
    workflow: str


HOLDS = Table("backfill-holds", dict[str, Hold])  # workflow -> by the backfill's id
HELD_RUNS = Table("backfill-run", HeldRun)  # workflow/backfill/name, in the order to start them
PARTS = Table("backfill-events", Payload)  # held run/number -> what it took, by leaf
_decode_part = msgspec.json.Decoder(dict[str, list[Event]]).decode


def backfill_of(event: Event, trigger: Trigger) -> str | None:
    id = event.cause.backfill if event.cause else None
    return id if id and trigger.joins_backfills else None


def hold(
    step: Step, definition: Definition, taken: Taken, partition: str | None, params: str
) -> bool:
    """Whether the run is a backfill's, and so is held."""
    id, holds = _owner(definition.trigger, taken), step.get(HOLDS, definition.name) or {}
    if not (id or holds):
        return False
    name = _name(definition.trigger, taken, partition, params)
    for other in holds.keys() - {id}:  # so that a run that is held cites the last version
        if step.get(HELD_RUNS, key := f"{definition.name}/{other}/1/{name}"):
            cited = {leaf: [replace(it, context=True) for it in own] for leaf, own in taken.items()}
            _add(step, key, cited, partition)
    if id:
        _expect(step, definition.name, id)
        _add(step, f"{definition.name}/{id}/1/{name}", taken, partition)
    return id is not None


def extend(step: Step, definition: Definition, leaf: str, event: Event, partition: str) -> bool:
    """Give the event to the run that its backfill already holds for the partition, if any."""
    trigger, taken = definition.trigger, {leaf: [event]}
    id = backfill_of(event, trigger)
    if len(trigger.leaves) > 1 or [*(step.get(HOLDS, definition.name) or ())] != [id]:
        return False
    key = f"{definition.name}/{id}/1/{_name(trigger, taken, partition, '{}')}"
    if is_held := step.get(HELD_RUNS, key) is not None:
        _add(step, key, taken, partition)
    return is_held


def hold_unjoined(step: Step, definition: Definition, leaf: str, event: Event) -> bool:
    """With no period to join by, the sides of an `&` are joined by their logical times.

    Otherwise the first event of one side would take those of every date from the other.
    """
    id = backfill_of(event, definition.trigger)
    if not id or _is_period(event.partition, definition.trigger, [event]):
        return False
    if id not in (step.get(HOLDS, definition.name) or {}):
        return False
    name = _name(definition.trigger, taken := {leaf: [event]}, event.partition, "")
    _add(step, f"{definition.name}/{id}/0/{name}", taken, event.partition, is_unjoined=True)
    return True


def take(step: Step, key: str, run: HeldRun) -> dict[str, list[Event]]:
    """Each event once, and of those that are only cited, just the last version."""
    rows = [f"{key}/{number}" for number in range(run.parts)]
    versions: dict[str, dict[str | None, list[Event]]] = {}
    for json in step.unpack_all([step.require(PARTS, row) for row in rows]):
        for leaf, events in _decode_part(json).items():
            for event in events:
                known = versions.setdefault(leaf, {}).setdefault(event.partition, [])
                if known and known[-1].context:
                    known.pop()
                if not (event.context and known and known[-1].id == event.id):
                    known.append(event)
    for row in rows:
        step.delete(PARTS, row)
    step.delete(HELD_RUNS, key)
    return {leaf: [it for each in own.values() for it in each] for leaf, own in versions.items()}


def put_hold(step: Step, workflow: str, id: str, hold: Hold | None) -> None:
    holds = {each: it for each, it in (step.get(HOLDS, workflow) or {}).items() if each != id}
    if hold:
        holds[id] = hold
    if holds:
        step.put(HOLDS, workflow, holds)
    else:
        step.delete(HOLDS, workflow)


def release_soon(step: Step, workflow: str) -> None:
    """Once the input has been read up to now, so that what is on its way is merged too."""
    if step.get(HOLDS, workflow):
        step.set_timer(f"{workflow}/backfills", step.now, ReleaseRuns(workflow))


def _expect(step: Step, workflow: str, id: str) -> None:
    """Nothing will release what the chain did not foresee, such as the update of a repair."""
    hold = (step.get(HOLDS, workflow) or {}).get(id)
    if hold is None:
        put_hold(step, workflow, id, Hold(Backfill(id, True, 1, is_dependant=True)))
        release_soon(step, workflow)


def _owner(trigger: Trigger, taken: Taken) -> str | None:
    """The backfill of the event that came last, and so completed the run."""
    events = [event for own in taken.values() for event in own]
    if not any(event.cause and event.cause.backfill for event in events):
        return None
    if any(event.kind not in ("asset", "run") for event in events if not event.context):
        return None  # a tick or a file is live work
    if _is_batch(trigger, taken) and not all(backfill_of(event, trigger) for event in events):
        return None
    last = max(events, key=lambda it: (_arrival(it), not it.context, not backfill_of(it, trigger)))
    return backfill_of(last, trigger)


def _name(trigger: Trigger, taken: Taken, partition: str | None, params: str) -> str:
    """Runs with one name are merged. Names sort by date."""
    events = [event for own in taken.values() for event in own]
    when = partition
    if not _is_period(partition, trigger, events):
        times = (it.cause.logical_time for it in events if it.cause and not it.context)
        when = max(times, default=events[-1].time).astimezone(UTC).isoformat()
    batch = events[0].id if _is_batch(trigger, taken) else None
    return f"{when} {derive_id(*map(repr, (partition, events[0].key, params, batch)))}"


def _is_period(partition: str | None, trigger: Trigger, events: Sequence[Event]) -> bool:
    has_years = bool(trigger.calendars) or any(it.cause and it.cause.period for it in events)
    return parse_period(partition, trigger.timezone, years=has_years) is not None


def _is_batch(trigger: Trigger, taken: Taken) -> bool:
    return any(rules_of(leaf).batching and leaf_name(leaf) in taken for leaf in trigger.leaves)


def _add(
    step: Step, key: str, taken: Taken, partition: str | None, *, is_unjoined: bool = False
) -> None:
    """A correction to a month of hours cites all of them, so only what is new is stored."""
    first = step.get(HELD_RUNS, key)
    own_key = f"{key} {first.extra_runs:06}" if first and first.extra_runs else key
    run, news = step.get(HELD_RUNS, own_key), taken
    if run:
        news = {
            leaf: [it for it in own if not it.context or _arrival(it) >= run.newest]
            for leaf, own in taken.items()
        }
    json = msgspec.json.encode(news)
    if first and run and run.size + len(json) > limits.BATCH_BYTES:
        step.put(HELD_RUNS, key, replace(first, extra_runs=first.extra_runs + 1))
        return _add(step, key, taken, partition, is_unjoined=is_unjoined)
    newest = max(_arrival(event) for own in taken.values() for event in own)
    run = run or HeldRun(partition, newest, is_unjoined=is_unjoined)
    step.put(PARTS, f"{own_key}/{run.parts}", step.pack(json))
    grown = replace(run, newest=newest, parts=run.parts + 1, size=run.size + len(json))
    return step.put(HELD_RUNS, own_key, grown)


def _arrival(event: Event) -> datetime:
    return event.routed_at or event.time

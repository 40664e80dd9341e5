"""Holds a dependant's runs while a backfill is busy upstream, and then requests them."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.backfills import HoldStage, ReleaseStage, StageRequested
from headrace_events.messages.replies import HeldForBackfill
from headrace_events.messages.runs import Backfill
from headrace_events.messages.work import Event
from headrace_events.processor.step import SOON, Step
from headrace_model import limits
from headrace_model.triggers import Rules, Trigger, leaf_name, rules_of
from headrace_trigger.core import held_runs, paused_events
from headrace_trigger.core.catching_up import key_of_each
from headrace_trigger.core.formulas import joined_leaves
from headrace_trigger.core.held_runs import HELD_RUNS, HOLDS, HeldRun, Hold, ReleaseRuns, Taken
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.run_requests import params_of, request_run

_RUNS_PER_STEP = 50
_PARTS_PER_STEP = 1000


class PassRelease(Struct, frozen=True, tag=True):
    """A timer, which fires once the partition has handled all that was in its input."""

    release: ReleaseStage


TimerEvent: TypeAlias = PassRelease | ReleaseRuns
Input: TypeAlias = HoldStage | ReleaseStage | TimerEvent


def handle(step: Step, event: Input, definition: Definition | None, partitions: int) -> None:
    match event:
        case HoldStage(workflow, backfill, after):
            held_runs.put_hold(step, workflow, backfill.id, Hold(backfill, after))
        case ReleaseStage(route=None):
            step.emit(replace(event, route=key_of_each(partitions)))
        case ReleaseStage(workflow, backfill):
            step.set_timer(f"{workflow}/backfill/{backfill.id}", step.now, PassRelease(event))
        case PassRelease(release) if release.route:
            step.emit(replace(release, route=release.route[1:]))
        case PassRelease(ReleaseStage(workflow, backfill)):
            held_runs.put_hold(step, workflow, backfill.id, Hold(backfill, is_awaited=True))
            held_runs.release_soon(step, workflow)
        case ReleaseRuns(workflow):
            _release(step, workflow, definition)


def give_up(step: Step, workflow: str) -> None:
    """The runs stay held until the next release, as after a deploy, and the chain goes on."""
    for id, hold in (step.get(HOLDS, workflow) or {}).items():
        if hold.is_awaited:
            step.emit(StageRequested(workflow, id))
            held_runs.put_hold(step, workflow, id, Hold(hold.backfill))


def workflow_of(event: Input) -> str:
    return event.release.workflow if isinstance(event, PassRelease) else event.workflow


def held_for(step: Step, workflow: str) -> list[HeldForBackfill]:
    holds = step.get(HOLDS, workflow) or {}
    return [HeldForBackfill(id, hold.after) for id, hold in holds.items()]


def _release(step: Step, workflow: str, definition: Definition | None) -> None:
    """A pause keeps the runs until the resume, but the rest of the chain does not wait for that."""
    pause = step.get(paused_events.PAUSES, workflow) if definition else None
    if pause and not pause.paused_by:
        return  # the events of the pause come first, and then this is called again
    for id, hold in (step.get(HOLDS, workflow) or {}).items():
        if hold.after:
            continue
        if not pause and _request_some(step, f"{workflow}/{id}/", definition, hold.backfill):
            step.set_timer(f"{workflow}/backfills", SOON, ReleaseRuns(workflow))
            return
        if hold.is_awaited:
            step.emit(StageRequested(workflow, id))
        held_runs.put_hold(step, workflow, id, Hold(hold.backfill) if pause else None)


def _request_some(
    step: Step, prefix: str, definition: Definition | None, backfill: Backfill
) -> bool:
    """Whether any were left. Those of a workflow that was removed are dropped with it."""
    parts = size = 0
    for key, run in list(islice(step.scan(HELD_RUNS, prefix), _RUNS_PER_STEP)):
        taken = held_runs.take(step, key, step.require(HELD_RUNS, key))
        if definition:
            _request(step, definition, run, taken, backfill)
        parts, size = parts + run.parts, size + run.size
        if parts >= _PARTS_PER_STEP or size >= limits.MIB:
            break
    return parts > 0


def _request(
    step: Step, definition: Definition, run: HeldRun, taken: Taken, backfill: Backfill
) -> None:
    trigger, why = definition.trigger, None
    leaves = set(map(leaf_name, trigger.leaves))
    if not trigger.on or leaves.isdisjoint(taken):
        why = f"A deploy removed the trigger {', '.join(taken)}."
    elif run.is_unjoined and not trigger.on.map(leaf_name).holds(taken.__contains__):
        for leaf, events in taken.items():  # they wait for the other sides, as live ones would
            PendingEvents(step, definition).add_each(leaf, events)
        return
    for each in _apart(trigger, taken):
        events = [event for own in each.values() for event in own]
        request_run(
            step, definition, events, run.partition, why, params_of(trigger, each), backfill
        )


def _apart(trigger: Trigger, taken: Taken) -> Iterator[Taken]:
    """Several updates that one run made of one partition are not versions of each other."""
    rules = (replace(rules_of(leaf), where=(), key=None, params=()) for leaf in trigger.leaves)
    if not trigger.on or joined_leaves(trigger.on.map(leaf_name)) or set(rules) != {Rules()}:
        yield taken
        return
    seen, runs = Counter[object](), dict[int, dict[str, list[Event]]]()
    for leaf, events in taken.items():
        for event in events:
            seen[origin := (leaf, event.run_id)] += bool(event.data) and not event.context
            runs.setdefault(max(seen[origin], 1), {}).setdefault(leaf, []).append(event)
    yield from runs.values()

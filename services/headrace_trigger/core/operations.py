"""What people ask of a workflow's triggers: pause, resume, what is pending, and to discard it."""

from collections.abc import Callable
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.operations import (
    AskParts,
    AskPending,
    DiscardEvents,
    DiscardQueued,
    Request,
    SetPaused,
)
from headrace_events.messages.payloads import Payload
from headrace_events.messages.replies import TriggerState
from headrace_events.messages.work import Event
from headrace_events.processor.step import SOON, Step
from headrace_model.errors import BadValue
from headrace_model.limits import KIB
from headrace_model.triggers import Files
from headrace_trigger.core import backfills, continuous, held_runs, intake, schedules, source_health
from headrace_trigger.core.by_key import (
    batching,
    dropped_groups,
    event_groups,
    rule_changes,
    waiting_events,
)
from headrace_trigger.core.by_partition import missing_inputs
from headrace_trigger.core.by_partition.join_sides import JoinSides
from headrace_trigger.core.paused_events import (
    HELD,
    PAUSES,
    Pause,
    held_key,
    paused_by,
    tell_planner,
    to_hold,
)
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.run_requests import request_run, skip_events, unpack_events
from headrace_trigger.core.user_topics import topic_discards, topics

# How much of the pending events goes with a trigger's state, which the console asks for often.
_SAMPLE_BYTES = 128 * KIB


class ReleaseHeld(Struct, frozen=True, tag="Release"):
    """A timer that releases a resumed workflow's next batch of held events."""

    workflow: str


def on_request(step: Step, definition: Definition, request: Request) -> None:
    """Each handler replies, or raises BadValue to refuse."""
    match request:
        case SetPaused():
            _set_paused(step, definition, request)
        case DiscardEvents():
            _discard(step, definition, request)
        case AskPending():
            # The client reads the blobs, so that no other workflow waits for that.
            step.reply(request, _pending_payloads(step, definition))
        case AskParts():
            sides = JoinSides(step, definition)
            step.reply(request, list(map(sides.parts_for, request.partitions)))


def _set_paused(step: Step, definition: Definition, request: SetPaused) -> None:
    name = request.workflow
    if bool(paused_by(step, name)) != request.paused:
        pause = step.get(PAUSES, name) or Pause(None)
        step.put(PAUSES, name, replace(pause, paused_by=request.by if request.paused else None))
        _schedule_release(step, name)
        tell_planner(step, name, definition.release)
        step.audit(request, "pause" if request.paused else "resume", name)
    step.reply(request)


def hold_and_release(step: Step, workflow: str) -> None:
    """Hold new events until `release` has done what a deploy left for it."""
    step.put(PAUSES, workflow, step.get(PAUSES, workflow) or Pause(None))
    _schedule_release(step, workflow)


def _schedule_release(step: Step, workflow: str) -> None:
    step.set_timer(f"{workflow}/release", SOON, ReleaseHeld(workflow))


def release(step: Step, definition: Definition) -> None:
    name = definition.name
    pause = step.get(PAUSES, name)
    if pause is None or pause.paused_by:
        held_runs.release_soon(step, name)  # a new pause must not keep a backfill waiting
        return
    if rule_changes.carry_on(step, definition):
        _schedule_release(step, name)
        return
    if pause.head == pause.tail:
        step.delete(PAUSES, name)
        # A deploy during the pause may have changed the formula.
        PendingEvents(step, definition).adopt_formula()
        batching.rearm(step, definition)
        held_runs.release_soon(step, name)
        return
    step.put(PAUSES, name, replace(pause, head=pause.head + 1))
    _schedule_release(step, name)
    if held := step.get(HELD, held_key(name, pause.head)):  # unless it was discarded
        step.delete(HELD, held_key(name, pause.head))
        events = unpack_events(step, [held.events])
        source = next((it for it in definition.trigger.leaves if str(it) == held.source), None)
        if isinstance(source, Files):  # these arrived together, for one run
            PendingEvents(step, definition).add(held.source, events)
        elif source:
            intake.take(step, definition, held.source, events)
        else:
            why = f"A deploy removed the trigger {held.source}."
            request_run(step, definition, events, events[0].partition, why)


def _discard(step: Step, definition: Definition, request: DiscardEvents) -> None:
    chosen = set(request.events)

    def is_selected(event: Event) -> bool:
        is_of_asset = request.asset is None or (event.kind, event.name) == ("asset", request.asset)
        return is_of_asset and not (chosen and chosen.isdisjoint(_ids_of(event)))

    def should_drop(event: Event) -> bool:
        return is_selected(event) and event.kind != continuous.KIND

    selected = list(filter(is_selected, _pending_events(step, definition))) if chosen else []
    for id in sorted(chosen):
        _require_one_event(request, id, [event for event in selected if id in _ids_of(event)])
    why = f"Discarded by {request.by}."
    count = drop_held(step, definition, should_drop, why)
    count += PendingEvents(step, definition).discard(should_drop, why)
    if chosen or request.asset is not None:
        count += waiting_events.discard(step, definition, should_drop, why)
        step.audit(request, "discard", definition.name, f"{count:,} events")
        step.reply(request, count)
        return
    count += dropped_groups.drop_all(step, definition, why)
    if paused_by(step, definition.name):
        schedules.skip_due(step, definition, why)
    # It follows every run request made so far. The planner audits it, and replies with the total.
    topic_discards.begin(
        step, definition, DiscardQueued(request.request, definition.name, request.by, count)
    )


def _ids_of(event: Event) -> tuple[str, str]:
    """The second tells sources apart: every topic has a record `0:0`."""
    return event.id, f"{event.name}/{event.id}"


def _require_one_event(request: DiscardEvents, id: str, events: list[Event]) -> None:
    if not events:
        of_asset = f" of the asset {request.asset}" if request.asset else ""
        raise BadValue(f"{request.workflow} has no pending event {id!r}{of_asset}.")
    # One event can be pending twice, for two sides of a formula.
    origins = sorted({f"{event.kind} {event.name}" for event in events})
    if len(origins) > 1:
        in_full = " or ".join(sorted({_ids_of(event)[1] for event in events}))
        raise BadValue(
            f"The id {id!r} is that of several pending events: {', '.join(origins)}. "
            f"Nothing was discarded. Give it as {in_full}, or choose an asset's with --asset."
        )
    if events[0].kind == continuous.KIND:
        raise BadValue(f"The event {id} is what keeps {request.workflow} going: it must stay.")


def drop_held(
    step: Step, definition: Definition, should_drop: Callable[[Event], bool], why: str
) -> int:
    """History shows the dropped events as one skipped run."""
    dropped: list[Event] = []
    rows = list(step.scan(HELD, f"{definition.name}/"))
    step.unpack_all([held.events for _, held in rows])  # so that all blobs are fetched at once
    for key, held in rows:
        events = unpack_events(step, [held.events])
        dropped += filter(should_drop, events)
        if not (kept := [event for event in events if not should_drop(event)]):
            step.delete(HELD, key)
        elif len(kept) < len(events):
            step.put(HELD, key, to_hold(step, held.source, kept))
    skip_events(step, definition, dropped, why)
    return len(dropped)


def state_of(step: Step, definition: Definition, *, with_events: bool) -> TriggerState:
    name, trigger, pending = definition.name, definition.trigger, PendingEvents(step, definition)
    held = sum(it.count for _, it in step.scan(HELD, f"{name}/")) if step.get(PAUSES, name) else 0
    grouped = sum(each.totals.events for each in event_groups.all_groups(step, name))
    errors = {
        str(each): step.get(source_health.ERRORS, f"{name}/{each}") for each in trigger.sources
    }
    return TriggerState(
        workflow=name,
        paused_by=paused_by(step, name),
        pending=held + pending.counts().total() + grouped,
        missing=pending.missing(missing_inputs.IN_FULL if with_events else missing_inputs.IN_BRIEF),
        errors={source: error for source, error in errors.items() if error},
        next_tick=schedules.next_tick(step, definition),
        clock_note=schedules.explain_jump(step, definition),
        events=_pending_events(step, definition, _SAMPLE_BYTES) if with_events else [],
        sides=list(waiting_events.sides(step, definition)),
        topics=topics.lags(step, definition),
        is_under_way=missing_inputs.is_all_under_way(pending.sides, step.now),
        backfills=backfills.held_for(step, name),
    )


def _pending_events(
    step: Step, definition: Definition, most_bytes: int | None = None
) -> list[Event]:
    return unpack_events(step, _pending_payloads(step, definition, most_bytes))


def _pending_payloads(
    step: Step, definition: Definition, most_bytes: int | None = None
) -> list[Payload]:
    held = (each.events for _, each in step.scan(HELD, f"{definition.name}/"))
    waiting = waiting_events.payloads(step, definition.name)
    payloads, size = [], 0
    for payload in chain(PendingEvents(step, definition).batches(), waiting, held):
        payloads.append(payload)
        if most_bytes and (size := size + payload.size) > most_bytes:
            break
    return payloads

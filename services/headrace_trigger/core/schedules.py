"""Ticks of a schedule: each becomes an event, or a record of why it did not."""

from datetime import datetime, timedelta

from msgspec import Struct

from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.names import derive_id
from headrace_model.times import tick_after, tick_before
from headrace_model.triggers import Clock, Cron, Trigger
from headrace_trigger.core import paused_events
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.run_requests import request_run

_MICROSECOND = timedelta(microseconds=1)
# A tick this late counts as missed, even if the service was running.
_MISSED_AFTER = timedelta(minutes=1)
_MISSES_RECORDED_SINGLY = 1000


class Tick(Struct, frozen=True, tag=True):
    workflow: str
    clock: Clock
    at: datetime
    misses: int = 0  # in a row, just before this one


# So that editing a schedule never repeats a tick, even under catchup="all".
LAST_TICKS = Table("last-tick", datetime)


def arm(step: Step, definition: Definition, clock: Clock, since: datetime) -> None:
    trigger = definition.trigger
    # A tick that fell due while the service was down must still run or be skipped.
    if due := step.due_time(_timer(definition, clock)):
        since = min(since, due - _MICROSECOND)
    after = trigger.start - _MICROSECOND if trigger.catchup == "all" and trigger.start else since
    after = max(after, step.get(LAST_TICKS, definition.name) or after)
    _schedule(step, definition, clock, after, misses=0)


def disarm(step: Step, definition: Definition, clock: Clock, removed_at: datetime) -> None:
    """A deploy is read before any timer fires, so ticks from before it may still be due."""
    due = step.due_time(_timer(definition, clock))
    if due and due <= removed_at:
        why = f"A deploy removed the trigger {clock} before its tick was taken up."
        _skip_all_until(step, definition, clock, due, removed_at, why)
    step.cancel_timer(_timer(definition, clock))


def skip_due(step: Step, definition: Definition, why: str) -> None:
    """Skip the ticks that a catch-up has not reached yet."""
    for clock in definition.trigger.clocks:
        if (due := step.due_time(_timer(definition, clock))) and due <= step.now:
            _skip_all_until(step, definition, clock, due, step.now, why)
            _schedule(step, definition, clock, step.now, misses=0)
            step.put(LAST_TICKS, definition.name, step.now)


def on_tick(step: Step, definition: Definition, tick: Tick, serving_since: datetime) -> None:
    trigger, clock = definition.trigger, tick.clock
    event = _event(definition.name, clock, tick.at)
    if trigger.catchup != "all" and paused_events.paused_by(step, definition.name):
        _skip_all_until(step, definition, clock, tick.at, step.now, "The workflow was paused.")
        return _schedule(step, definition, clock, step.now, misses=0)
    was_missed = tick.at < serving_since or step.now - tick.at > _MISSED_AFTER
    latest = tick.at
    if was_missed and trigger.catchup != "all":
        latest = _last_tick(trigger, clock, step.now) or tick.at
    if latest > tick.at or (was_missed and trigger.catchup == "none"):
        why = (
            f"The tick was missed while the trigger service was down (catchup={trigger.catchup!r})."
        )
        resume_after = tick.at
        if tick.misses >= _MISSES_RECORDED_SINGLY and latest > tick.at:
            why += f" So was every later one before {latest.isoformat()}."
            resume_after = latest - _MICROSECOND
        PendingEvents(step, definition).expire_ticks(tick.at)
        request_run(step, definition, [event], skip_because=why)
        return _schedule(step, definition, clock, resume_after, tick.misses + 1)
    PendingEvents(step, definition).offer(str(clock), [event])
    step.put(LAST_TICKS, definition.name, tick.at)
    return _schedule(step, definition, clock, tick.at, misses=0)


def _skip_all_until(
    step: Step, definition: Definition, clock: Clock, first: datetime, until: datetime, why: str
) -> None:
    """History shows them all as one skipped run."""
    last = _last_tick(definition.trigger, clock, until)
    if last and last > first:
        why += f" That goes for every later tick too, up to {last.isoformat()}."
    request_run(step, definition, [_event(definition.name, clock, first)], skip_because=why)


def _last_tick(trigger: Trigger, clock: Clock, until: datetime) -> datetime | None:
    return tick_before(clock, min(until, trigger.end or until) + _MICROSECOND, trigger.start)


def _schedule(
    step: Step, definition: Definition, clock: Clock, after: datetime, misses: int
) -> None:
    trigger = definition.trigger
    if trigger.start:
        after = max(after, trigger.start - _MICROSECOND)
    at = tick_after(clock, after, trigger.start)
    if at and (trigger.end is None or at <= trigger.end):
        step.set_timer(_timer(definition, clock), at, Tick(definition.name, clock, at, misses))
    else:
        step.cancel_timer(_timer(definition, clock))


def _timer(definition: Definition, clock: Clock) -> str:
    return f"{definition.name}/{clock}"


def _event(workflow: str, clock: Clock, at: datetime) -> Event:
    name = clock.expression if isinstance(clock, Cron) else str(clock)
    return Event(derive_id(workflow, clock, at), "cron", name, {}, at)

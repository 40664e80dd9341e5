"""Ticks of a schedule: each becomes an event, or a record of why it did not."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from headrace_events.clock import Jump
from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import AtTimeOfDay, Step
from headrace_model.durations import describe_duration
from headrace_model.names import derive_id
from headrace_model.times import tick_after, tick_before
from headrace_model.triggers import Clock, Cron, Trigger
from headrace_trigger.core import paused_events, ticks_run
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.run_requests import request_run

_MICROSECOND = timedelta(microseconds=1)
# A tick this late counts as missed, even if the service was running.
_MISSED_AFTER = timedelta(minutes=1)
_MISSES_RECORDED_SINGLY = 1000
# What a jump passed over waits this long, so that nothing runs early if the clock is put right.
HELD_AFTER_JUMP = timedelta(seconds=10)
_LONGEST_JUMP_CAUGHT_UP = timedelta(days=7)


class Tick(AtTimeOfDay, frozen=True, tag=True, omit_defaults=True):
    workflow: str
    clock: Clock
    at: datetime
    misses: int = 0  # in a row, just before this one
    passed_by: Jump | None = None


def arm(step: Step, definition: Definition, clock: Clock, since: datetime) -> None:
    trigger = definition.trigger
    # A tick that fell due while the service was down must still run or be skipped.
    if pending := _pending(step, definition, clock):
        since = min(since, pending.at - _MICROSECOND)
    after = trigger.start - _MICROSECOND if trigger.catchup == "all" and trigger.start else since
    after = max(after, step.get(ticks_run.LAST_TICKS, definition.name) or after)
    _schedule(step, definition, clock, after, misses=0)
    if pending and pending.passed_by:
        _hold(step, definition, clock, pending.passed_by)


def disarm(step: Step, definition: Definition, clock: Clock, removed_at: datetime) -> None:
    """A deploy is read before any timer fires, so ticks from before it may still be due."""
    pending = _pending(step, definition, clock)
    if pending and pending.at <= removed_at:
        why = f"A deploy removed the trigger {clock} before its tick was taken up."
        _skip_all_until(step, definition, clock, pending.at, removed_at, why)
    step.cancel_timer(_timer(definition, clock))


def skip_due(step: Step, definition: Definition, why: str) -> None:
    """Skip the ticks that a catch-up has not reached yet."""
    for clock in definition.trigger.clocks:
        if (pending := _pending(step, definition, clock)) and pending.at <= step.now:
            _skip_all_until(step, definition, clock, pending.at, step.now, why)
            _schedule(step, definition, clock, step.now, misses=0)
            ticks_run.note(step, definition.name, step.now)


def on_clock_jump(step: Step, definition: Definition, jump: Jump) -> None:
    pending = {clock: _pending(step, definition, clock) for clock in definition.trigger.clocks}
    if not pending:
        return
    if jump.is_forward:
        reached = ticks_run.go_forward(step, definition.name, jump.to)
        for clock, tick in pending.items():
            if tick and reached and tick.at <= reached:
                _schedule(step, definition, clock, reached, misses=0)
            _hold(step, definition, clock, jump)
        return
    ticks = (tick.at - _MICROSECOND for tick in pending.values() if tick)
    ticks_run.go_back(step, definition.name, jump.to, min([jump.to - jump.by, *ticks]))
    for clock, tick in pending.items():
        if tick is None or tick.at > jump.to:
            _schedule(step, definition, clock, jump.to, misses=0)
        elif tick.passed_by:
            _hold(step, definition, clock, jump)


def _hold(step: Step, definition: Definition, clock: Clock, jump: Jump) -> None:
    if (tick := _pending(step, definition, clock)) is None or tick.at > jump.to:
        return
    if tick.passed_by:  # jumps in a row count as one
        jump = Jump(jump.by + tick.passed_by.by, jump.to)
    if jump.is_forward and jump.is_large:
        due, tick = jump.to + HELD_AFTER_JUMP, replace(tick, passed_by=jump)
    else:
        due, tick = tick.at, replace(tick, passed_by=None)
    step.set_timer(_timer(definition, clock), due, tick)


def next_tick(step: Step, definition: Definition) -> datetime | None:
    clocks = definition.trigger.clocks
    return min(filter(None, (_next(step, definition, it, step.now) for it in clocks)), default=None)


def explain_jump(step: Step, definition: Definition) -> str | None:
    """What a jump of the clock does to the schedule at present."""
    for clock in definition.trigger.clocks:
        if (tick := _pending(step, definition, clock)) and tick.passed_by:
            return (
                f"The clock {tick.passed_by}. Ticks wait for "
                f"{describe_duration(HELD_AFTER_JUMP)}, in case it is put right."
            )
        at = tick_after(clock, step.now, definition.trigger.start)
        if at and (last := ticks_run.run_until(step, definition.name, at)):
            return (
                f"Its ticks up to {last.isoformat()} ran before the clock jumped back, "
                "and do not run again."
            )
    return None


def on_tick(step: Step, definition: Definition, tick: Tick, serving_since: datetime) -> None:
    trigger, clock = definition.trigger, tick.clock
    event = _event(definition.name, clock, tick.at)
    if trigger.catchup != "all" and paused_events.paused_by(step, definition.name):
        _skip_all_until(step, definition, clock, tick.at, step.now, "The workflow was paused.")
        return _schedule(step, definition, clock, step.now, misses=0)
    if tick.passed_by and _skip_passed(step, definition, tick, tick.passed_by):
        return None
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
        ticks_run.end_span(step, definition.name)
        PendingEvents(step, definition).expire_ticks(tick.at)
        request_run(step, definition, [event], event.partition, why)
        return _schedule(step, definition, clock, resume_after, tick.misses + 1)
    PendingEvents(step, definition).offer(str(clock), [event])
    ticks_run.note(step, definition.name, tick.at)
    return _schedule(step, definition, clock, tick.at, misses=0)


def _skip_passed(step: Step, definition: Definition, tick: Tick, jump: Jump) -> bool:
    """Skip the ticks that a jump passed over, except those that `catchup` wants."""
    trigger, clock = definition.trigger, tick.clock
    if trigger.catchup == "all" and jump.by <= _LONGEST_JUMP_CAUGHT_UP:
        return False
    until = jump.to
    if trigger.catchup == "latest":
        until = (_last_tick(trigger, clock, step.now) or tick.at) - _MICROSECOND
    if until < tick.at:
        return False
    why = f"The clock {jump}, and so passed over the tick."
    if trigger.catchup == "all":
        why += " That is too far to catch up: if the clock is right, run a backfill."
    PendingEvents(step, definition).expire_ticks(until)
    _skip_all_until(step, definition, clock, tick.at, until, why)
    _schedule(step, definition, clock, until, misses=0)
    return True


def _skip_all_until(
    step: Step, definition: Definition, clock: Clock, first: datetime, until: datetime, why: str
) -> None:
    """History shows them all as one skipped run."""
    ticks_run.end_span(step, definition.name)
    last = _last_tick(definition.trigger, clock, until)
    if last and last > first:
        why += f" That goes for every later tick too, up to {last.isoformat()}."
    event = _event(definition.name, clock, first)
    request_run(step, definition, [event], event.partition, why)


def _last_tick(trigger: Trigger, clock: Clock, until: datetime) -> datetime | None:
    return tick_before(clock, min(until, trigger.end or until) + _MICROSECOND, trigger.start)


def _schedule(
    step: Step, definition: Definition, clock: Clock, after: datetime, misses: int
) -> None:
    if at := _next(step, definition, clock, after):
        step.set_timer(_timer(definition, clock), at, Tick(definition.name, clock, at, misses))
    else:
        step.cancel_timer(_timer(definition, clock))


def _next(step: Step, definition: Definition, clock: Clock, after: datetime) -> datetime | None:
    """The first tick after this time that has not run."""
    trigger = definition.trigger
    if trigger.start:
        after = max(after, trigger.start - _MICROSECOND)
    at = tick_after(clock, after, trigger.start)
    while at and (last := ticks_run.run_until(step, definition.name, at)):
        at = tick_after(clock, last, trigger.start)
    return at if at and at <= (trigger.end or at) else None


def _pending(step: Step, definition: Definition, clock: Clock) -> Tick | None:
    timer = step.timer(_timer(definition, clock))
    return timer.event if timer else None


def _timer(definition: Definition, clock: Clock) -> str:
    return f"{definition.name}/{clock}"


def _event(workflow: str, clock: Clock, at: datetime) -> Event:
    name = clock.expression if isinstance(clock, Cron) else str(clock)
    calendar = clock.calendar if isinstance(clock, Cron) else None
    partition = str(calendar.last_ended(at)) if calendar else None
    return Event(derive_id(workflow, clock, at), "cron", name, {}, at, partition)

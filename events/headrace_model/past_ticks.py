"""The ticks that a new trigger would catch up on, and whether it therefore starts paused."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from headrace_model.times import tick_after
from headrace_model.triggers import Trigger


def starts_paused(trigger: Trigger, now: datetime) -> bool:
    return trigger.starts_paused or (
        trigger.pauses_for_past_ticks and any(past_ticks(trigger, now))
    )


def past_ticks(trigger: Trigger, now: datetime) -> Iterator[datetime]:
    if trigger.catchup != "all" or trigger.start is None:
        return
    until = min(now, trigger.end or now)
    for clock in trigger.clocks:
        tick = tick_after(clock, trigger.start - timedelta(microseconds=1), trigger.start)
        while tick and tick <= until:
            yield tick
            tick = tick_after(clock, tick, trigger.start)

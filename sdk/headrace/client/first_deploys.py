"""What to tell whoever deploys a new workflow that does not simply wait for its next event."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

from headrace_model.moments import tick_after
from headrace_model.triggers import Trigger

_MOST_COUNTED = 1000


def notice_of(workflow: str, trigger: Trigger, now: datetime) -> str | None:
    count = len(list(islice(_past_ticks(trigger, now), _MOST_COUNTED + 1)))
    number = f"over {_MOST_COUNTED:,}" if count > _MOST_COUNTED else f"{count:,}"
    ticks = f"{number} past tick{'' if count == 1 else 's'}"
    if not trigger.starts_paused:
        return f"{workflow} catches up on {ticks} as soon as it is deployed." if count else None
    resume = f"{workflow} starts paused. `headrace resume {workflow}`"
    if not count:
        return f"{resume} arms it."
    return (
        f"{resume} arms it, and catches up on {ticks}. To skip the past, first "
        f"`headrace discard {workflow} --all`."
    )


def _past_ticks(trigger: Trigger, now: datetime) -> Iterator[datetime]:
    if trigger.catchup != "all" or trigger.start is None:
        return
    until = min(now, trigger.end or now)
    for clock in trigger.clocks:
        tick = tick_after(clock, trigger.start - timedelta(microseconds=1), trigger.start)
        while tick and tick <= until:
            yield tick
            tick = tick_after(clock, tick, trigger.start)

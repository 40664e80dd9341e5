"""What to tell whoever deploys a new workflow that does not simply wait for its next event."""

from datetime import datetime
from itertools import islice

from headrace_model.past_ticks import past_ticks, starts_paused
from headrace_model.triggers import Trigger

_MAX_COUNTED = 1000


def notice_of(workflow: str, trigger: Trigger, now: datetime) -> str | None:
    count = len(list(islice(past_ticks(trigger, now), _MAX_COUNTED + 1)))
    number = f"over {_MAX_COUNTED:,}" if count > _MAX_COUNTED else f"{count:,}"
    ticks = f"{number} past tick{'' if count == 1 else 's'}"
    if not starts_paused(trigger, now):
        return f"{workflow} catches up on {ticks} as soon as it is deployed." if count else None
    resume = f"{workflow} starts paused. `headrace resume {workflow}`"
    if not count:
        return f"{resume} arms it."
    return (
        f"{resume} arms it, and catches up on {ticks}. If Airflow has run the past already, first "
        f"`headrace discard {workflow} --all`, or move its start_date and deploy again."
    )

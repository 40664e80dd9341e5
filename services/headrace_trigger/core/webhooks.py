"""Ignores a webhook's redeliveries, and forgets their ids after a week."""

from datetime import datetime, timedelta
from itertools import islice

import msgspec
from msgspec import Struct

from headrace_events.installation.catalog import Definition
from headrace_events.messages.trigger_inbox import WebhookReceived
from headrace_events.messages.work import Event
from headrace_events.processor.step import SOON, Step, Table
from headrace_model.names import derive_id
from headrace_trigger.core import intake

# The day comes first, so that the oldest rows are found without an index or a timer for each.
DELIVERIES = Table("webhook-delivery", bool)  # day/digest

_DAY = timedelta(days=1)
_REMEMBERED_DAYS = 7  # senders try again for about three
_FORGOTTEN_PER_STEP = 500
_TIMER = "#webhook-deliveries"


class ForgetDeliveries(Struct, frozen=True, tag=True):
    before: datetime
    start: str = ""


def on_received(step: Step, definition: Definition, received: WebhookReceived) -> None:
    event = msgspec.json.decode(received.event, type=Event)
    # For each workflow, so that one project's sender cannot use up the ids of another's.
    digest = derive_id(definition.name, received.source, event.id)
    # From the next day on, as two consoles' clocks may differ.
    days = (_day_of(event.time - back * _DAY) for back in range(-1, _REMEMBERED_DAYS + 1))
    if any(step.get(DELIVERIES, f"{day}/{digest}") for day in days):
        return
    step.put(DELIVERIES, f"{_day_of(event.time)}/{digest}", True)
    if step.due_time(_TIMER) is None:
        _forget_tomorrow(step)
    intake.offer(step, definition, received.source, [event])


def forget(step: Step, work: ForgetDeliveries) -> None:
    # It may have been set while the clock was ahead.
    before = min(work.before, step.now - _REMEMBERED_DAYS * _DAY)
    rows = islice(step.scan(DELIVERIES, start=work.start), _FORGOTTEN_PER_STEP)
    keys = [key for key, _ in rows]
    expired = [key for key in keys if key < _day_of(before)]
    for key in expired:
        step.delete(DELIVERIES, key)
    if len(expired) == _FORGOTTEN_PER_STEP:
        step.set_timer(_TIMER, SOON, ForgetDeliveries(work.before, expired[-1]))
    elif len(expired) < len(keys):
        _forget_tomorrow(step)


def _forget_tomorrow(step: Step) -> None:
    # Counted from when the timer is due, as only up to then is the input sure to have been read.
    due = step.now + _DAY
    step.set_timer(_TIMER, due, ForgetDeliveries(due - _REMEMBERED_DAYS * _DAY))


def _day_of(moment: datetime) -> str:
    return moment.date().isoformat()

"""Moves the cursor of a polled source, so that each change fires exactly once."""

from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.trigger_inbox import TableAdvanced
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.names import derive_id
from headrace_model.triggers import Polled
from headrace_trigger.core import intake


class Cursor(Struct, frozen=True):
    position: str  # only the watcher reads it
    fired_at: datetime | None = None


CURSORS = Table("table", Cursor)  # workflow/source


def on_advanced(
    step: Step, definition: Definition, source: Polled, advanced: TableAdvanced
) -> None:
    key = f"{definition.name}/{source}"
    cursor = step.get(CURSORS, key)
    if advanced.previous != (cursor.position if cursor else None):
        return  # a repeat, or from a watcher that has been replaced
    fired_at = step.now if advanced.data else cursor.fired_at if cursor else None
    step.put(CURSORS, key, Cursor(advanced.position, fired_at))
    found = msgspec.json.decode(advanced.data or "[]")
    if isinstance(found, dict):  # 0.1.0 sent a table's one event bare
        found = [(found, None)]
    events = []
    for number, (data, partition) in enumerate(found):
        # A trigger that is removed and put back repeats its positions, but not the time.
        id = derive_id(key, advanced.position, step.now, number)
        event = Event(id, source.event_kind, source.label, data, step.now, partition)
        is_compared = definition.trigger.cancel_on
        events.append(replace(event, position=(0, number)) if is_compared else event)
    intake.offer(step, definition, str(source), events)

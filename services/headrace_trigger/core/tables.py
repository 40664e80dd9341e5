"""Moves a table's cursor as its watcher reports, so that each change is in exactly one event."""

from datetime import datetime

import msgspec
from msgspec import Struct

from headrace_events.catalog import Definition
from headrace_events.messages.routing import TableAdvanced
from headrace_events.processor.step import Step, Table
from headrace_events.work import Event
from headrace_model import triggers
from headrace_model.names import derive_id
from headrace_trigger.core.joining import Joiner


class Cursor(Struct, frozen=True):
    position: str  # only the watcher reads it
    fired_at: datetime | None = None


CURSORS = Table("table", Cursor)  # workflow/source


def on_advanced(
    step: Step, definition: Definition, source: triggers.Table, advanced: TableAdvanced
) -> None:
    key = f"{definition.name}/{source}"
    cursor = step.get(CURSORS, key)
    if advanced.previous != (cursor.position if cursor else None):
        return  # a repeat, or from a watcher that has been replaced
    fired_at = step.now if advanced.data else cursor.fired_at if cursor else None
    step.put(CURSORS, key, Cursor(advanced.position, fired_at))
    if advanced.data:
        # A rollback or a falling watermark can make the same move twice: the time tells them apart.
        id = derive_id(key, advanced.position, step.now)
        event = Event(id, "table", source.name, msgspec.json.decode(advanced.data), step.now)
        Joiner(step, definition).offer(str(source), [event])


def forget(step: Step, workflow: str, source: str) -> None:
    """So that a trigger that is put back later starts from then."""
    step.delete(CURSORS, f"{workflow}/{source}")

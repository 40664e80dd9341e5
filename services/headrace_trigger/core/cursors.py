"""Moves the cursor of a table or of a plug-in's source, so that each change fires exactly once."""

from datetime import datetime

import msgspec
from msgspec import Struct

from headrace_events.installation.catalog import Definition
from headrace_events.messages.trigger_inbox import TableAdvanced
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model import triggers
from headrace_model.names import derive_id
from headrace_trigger.core.pending_events import Joiner


class Cursor(Struct, frozen=True):
    position: str  # only the watcher reads it
    fired_at: datetime | None = None


CURSORS = Table("table", Cursor)  # workflow/source


def on_advanced(
    step: Step,
    definition: Definition,
    source: triggers.Table | triggers.Plugin,
    advanced: TableAdvanced,
) -> None:
    key = f"{definition.name}/{source}"
    cursor = step.get(CURSORS, key)
    if advanced.previous != (cursor.position if cursor else None):
        return  # a repeat, or from a watcher that has been replaced
    fired_at = step.now if advanced.data else cursor.fired_at if cursor else None
    step.put(CURSORS, key, Cursor(advanced.position, fired_at))
    # A rollback or a falling watermark can make the same move twice: the time tells them apart.
    move = (key, advanced.position, step.now)
    for event in _events(source, advanced.data, move, step.now) if advanced.data else ():
        Joiner(step, definition).offer(str(source), [event])


def _events(
    source: triggers.Table | triggers.Plugin, json: str, move: tuple[object, ...], now: datetime
) -> list[Event]:
    data = msgspec.json.decode(json)
    if isinstance(source, triggers.Table):
        return [Event(derive_id(*move), "table", source.name, data, now)]
    return [
        Event(derive_id(*move, number), "source", source.label, each, now, partition)
        for number, (each, partition) in enumerate(data)
    ]


def forget(step: Step, workflow: str, source: str) -> None:
    """So that a trigger that is put back later starts from then."""
    step.delete(CURSORS, f"{workflow}/{source}")

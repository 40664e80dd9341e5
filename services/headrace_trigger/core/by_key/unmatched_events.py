"""Gives up on events that have waited in a join by key for longer than `retention`."""

from collections.abc import Sequence
from datetime import datetime

from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_trigger.core.by_key.event_groups import all_groups
from headrace_trigger.core.by_key.group_rows import Group, Slot
from headrace_trigger.core.paused_events import PAUSES
from headrace_trigger.core.run_requests import skip_events


def skip_old(
    step: Step, definition: Definition, rows: Sequence[tuple[str, Group]], before: datetime
) -> None:
    """`rows` are some of the workflow's in GROUPS. History shows the events as a skipped run."""
    if step.get(PAUSES, definition.name):  # their partners may have come, and be held
        return

    def is_old(event: Event) -> bool:
        return (event.received_at or event.time) < before

    found = [
        (side, Slot.parse(key.removeprefix(side.prefix)), group)
        for side in all_groups(step, definition.name)
        for key, group in rows
        if side.stage == "awaiting" and key.startswith(side.prefix)
    ]
    parts = (part for side, slot, group in found for part in side.payloads(slot, group))
    step.unpack_all([it for it in parts if it.blob])  # in one pass
    old: dict[str, list[Event]] = {}
    for side, slot, group in found:
        old.setdefault(side.leaf, []).extend(side.take_some(slot, group, is_old))
    for leaf, events in old.items():
        why = f"These events of {leaf} had no partner with their key within the retention."
        skip_events(step, definition, events, why)

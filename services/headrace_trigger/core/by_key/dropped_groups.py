"""Drops all of a workflow's open batches and keyed joins, however many there are.

They are out of use at once, as the workflow moves on to a new generation of groups. Later steps
delete the old ones, a few at a time, and show their events as skipped runs.
"""

from msgspec import Struct

from headrace_events.installation.catalog import Definition
from headrace_events.processor.step import SOON, Step, Table
from headrace_model.triggers import Trigger
from headrace_trigger.core.by_key import batching
from headrace_trigger.core.by_key.event_groups import all_groups, next_few
from headrace_trigger.core.by_key.group_rows import GENERATIONS
from headrace_trigger.core.run_requests import skip_events


class Drop(Struct, frozen=True):
    generation: int
    definition: Definition  # as the workflow may be gone
    why: str


class CarryOnDropping(Struct, frozen=True, tag=True):
    workflow: str


DROPS = Table("group-drops", tuple[Drop, ...])  # workflow


def drop_all(step: Step, definition: Definition, why: str) -> int:
    """Gives the number of their events."""
    workflow = definition.name
    every, drops = all_groups(step, workflow), step.get(DROPS, workflow) or ()
    count = sum(each.totals.events for each in every)
    for each in every:
        batching.disarm(step, workflow, each.leaf)
    if every:
        generation = step.get(GENERATIONS, workflow) or 0
        step.put(GENERATIONS, workflow, generation + 1)
        drops += (Drop(generation, Definition(workflow, definition.release, Trigger()), why),)
    step.put(DROPS, workflow, drops)
    carry_on(step, workflow)
    return count


def carry_on(step: Step, workflow: str) -> None:
    if drops := step.get(DROPS, workflow):
        drop = drops[0]
        found = next_few(all_groups(step, workflow, drop.generation))
        parts = (part for groups, slot, group in found for part in groups.payloads(slot, group))
        step.unpack_all([it for it in parts if it.blob])  # in one pass
        events = [event for groups, slot, group in found for event in groups.take(slot, group)]
        skip_events(step, drop.definition, events, drop.why)
        if not all_groups(step, workflow, drop.generation):
            drops = drops[1:]
    if drops:
        step.put(DROPS, workflow, drops)
        step.set_timer(f"{workflow}/drop", SOON, CarryOnDropping(workflow))
        return
    step.delete(DROPS, workflow)
    if not all_groups(step, workflow):
        step.delete(GENERATIONS, workflow)

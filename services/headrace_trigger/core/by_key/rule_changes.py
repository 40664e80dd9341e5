"""After a deploy has changed a trigger's rules: puts the waiting events through the new ones.

That takes many steps. New events are held meanwhile, as after a pause, so that none overtakes.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.triggers import Trigger, leaf_name
from headrace_trigger.core import intake
from headrace_trigger.core.by_key import batching
from headrace_trigger.core.by_key.event_groups import all_groups, next_few
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.run_requests import skip_events


class RuleChange(Struct, frozen=True):
    successors: dict[str, tuple[str, ...]]  # for each removed leaf, those that take its events
    next_row: str = ""


CHANGES = Table("rule-change", RuleChange)  # workflow


def on_deploy(step: Step, definition: Definition, old: Trigger) -> bool:
    """Whether there are events to go through, with `carry_on`."""
    workflow, now = definition.name, dict(_successors(old, definition.trigger))
    for leaf in now:
        step.delete(intake.COUNTS, intake.counts_key(workflow, leaf))
        batching.disarm(step, workflow, leaf)
    unfinished = step.get(CHANGES, workflow)
    successors = {
        leaf: tuple(latest for each in earlier for latest in now.get(each, (each,)))
        for leaf, earlier in (unfinished.successors if unfinished else {}).items()
    } | now
    pending = PendingEvents(step, definition)
    if all_groups(step, workflow) or any(map(successors.get, pending.counts())):
        step.put(CHANGES, workflow, RuleChange(successors))
        return True
    if unfinished:
        step.delete(CHANGES, workflow)
    return False


def carry_on(step: Step, definition: Definition) -> bool:
    """Do the next part of the work. False if there was none."""
    if not (change := step.get(CHANGES, definition.name)):
        return False
    pending = PendingEvents(step, definition)
    sources = {leaf_name(leaf): str(leaf) for leaf in definition.trigger.leaves}
    skipped: dict[str, list[Event]] = {}

    def pass_on(leaf: str, events: list[Event]) -> None:
        if successors := change.successors.get(leaf):
            intake.take(step, definition, sources[successors[0]], events, only=successors)
        else:
            skipped.setdefault(leaf, []).extend(events)

    if not change.next_row:
        for leaf, events in pending.take_removed():
            pass_on(leaf, events)
    rows = next_few(all_groups(step, definition.name), change.next_row)
    for groups, slot, group in rows:
        if groups.leaf not in sources:
            pass_on(groups.leaf, groups.take(slot, group))
        elif groups.stage == "awaiting":
            pending.keyed.run_satisfied(slot)
    for leaf, events in skipped.items():
        skip_events(step, definition, events, f"A deploy removed the trigger {leaf}.")
    if rows:
        groups, slot, group = rows[-1]
        next_row = f"{groups.position(slot, group)}\1"
        step.put(CHANGES, definition.name, replace(change, next_row=next_row))
    else:
        step.delete(CHANGES, definition.name)
    return True


def _successors(old: Trigger, new: Trigger) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each removed leaf, with the added ones over the same source that stand in its place."""
    for source in dict.fromkeys(map(str, old.leaves)):
        before, after = (
            [leaf_name(it) for it in t.leaves if str(it) == source] for t in (old, new)
        )
        removed = [leaf for leaf in before if leaf not in after]
        added = tuple(leaf for leaf in after if leaf not in before)
        for place, leaf in enumerate(removed):
            # An event may wait on several sides, and no new side must be given it twice.
            if len(removed) == 1:
                yield leaf, added
            else:
                yield leaf, added[place : place + 1] if len(added) == len(removed) else ()

"""Lists, counts and drops the events in open batches and keyed joins."""

from collections.abc import Callable, Iterator

from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import Payload
from headrace_events.messages.replies import SideState
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.triggers import leaf_name
from headrace_trigger.core.by_key import batching
from headrace_trigger.core.by_key.event_groups import EventGroups, all_groups
from headrace_trigger.core.intake import COUNTS, Counts, counts_key
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.run_requests import skip_events


def payloads(step: Step, workflow: str) -> Iterator[Payload]:
    for groups in all_groups(step, workflow):
        for slot, group in groups.scan():
            yield from groups.payloads(slot, group)


def sides(step: Step, definition: Definition) -> Iterator[SideState]:
    """Those with something to say. It costs the same for any number of keys."""
    workflow, unkeyed = definition.name, PendingEvents(step, definition).counts()
    for leaf in map(leaf_name, definition.trigger.leaves):
        counts = step.get(COUNTS, counts_key(workflow, leaf)) or Counts()
        batches = EventGroups(step, workflow, leaf, "batch")
        joins = EventGroups(step, workflow, leaf, "awaiting").totals
        first = next(batches.scan(), None) if batches.totals.groups else None
        side = SideState(
            leaf,
            passed_over=counts.passed_over,
            failed=counts.failed,
            open_batches=batches.totals.groups,
            in_batches=batches.totals.events,
            next_close=first[1].window.listed - step.clock_offset
            if first and first[1].window
            else None,
            unmatched=joins.events + unkeyed.get(leaf, 0),
            unmatched_keys=joins.groups,
        )
        if side != SideState(leaf):
            yield side


def discard(
    step: Step, definition: Definition, should_drop: Callable[[Event], bool], why: str
) -> int:
    step.unpack_all([it for it in payloads(step, definition.name) if it.blob])  # in one pass
    dropped: list[Event] = []
    for groups in all_groups(step, definition.name):
        for slot, group in list(groups.scan()):
            dropped += groups.take_some(slot, group, should_drop)
        if groups.stage == "batch" and not groups.totals.groups:
            batching.disarm(step, definition.name, groups.leaf)
    skip_events(step, definition, dropped, why)
    return len(dropped)

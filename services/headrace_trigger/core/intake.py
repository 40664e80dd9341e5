"""Takes the events that were read from a source, and applies the rules of each leaf over it."""

from collections.abc import Sequence

from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.errors import BadValue
from headrace_model.event_rules import Evaluator
from headrace_model.triggers import leaf_name
from headrace_trigger.core import listening, paused_events
from headrace_trigger.core.failed_events import dead_letter
from headrace_trigger.core.pending_events import PendingEvents


def offer(step: Step, definition: Definition, source: str, events: Sequence[Event]) -> None:
    """`source` is the name of what was read. Each event stands alone, and they are in order."""
    if definition.trigger.listens_to:
        listening.offer(step, definition, source, events)
        if source not in map(str, definition.trigger.leaves):
            return
    if events and not paused_events.hold_if_paused(step, definition.name, source, events):
        take(step, definition, source, events)


def take(step: Step, definition: Definition, source: str, events: Sequence[Event]) -> None:
    pending = PendingEvents(step, definition)
    leaves = [
        (leaf_name(leaf), Evaluator(getattr(leaf, "rules", None)))
        for leaf in definition.trigger.leaves
        if str(leaf) == source
    ]
    for event in events:
        try:
            taken = [(name, rules.key_of(event)) for name, rules in leaves if rules.takes(event)]
        except BadValue as problem:
            dead_letter(step, definition.name, source, event, str(problem))
            continue
        for name, key in taken:
            pending.add(name, [replace(event, key=key)])

"""Takes the events that were read from a source, and applies the rules of each leaf over it."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.errors import BadValue
from headrace_model.event_rules import Evaluator
from headrace_model.names import derive_id
from headrace_model.triggers import FOR_WAITS, Rules, leaf_name, rules_of
from headrace_trigger.core import held_runs, listening, paused_events
from headrace_trigger.core.by_key.batching import OpenBatches
from headrace_trigger.core.failed_events import dead_letter
from headrace_trigger.core.pending_events import PendingEvents


class Counts(Struct, frozen=True):
    """Of a leaf's events, since its rules were deployed."""

    passed_over: int = 0
    failed: int = 0


COUNTS = Table("rule-counts", Counts)  # workflow/leaf
_NO_RULES = Rules()


class _Side:
    def __init__(self, name: str, rules: Rules) -> None:
        self.name, self.rules, self.evaluator = name, rules, Evaluator(rules)
        self.passed_over = self.failed = 0


_Taker: TypeAlias = tuple[_Side, str | None, object]  # with the event's key and parameters


def offer(step: Step, definition: Definition, source: str, events: Sequence[Event]) -> None:
    """`source` is the name of what was read. Each event stands alone, and they are in order."""
    if definition.trigger.listens_to:
        listening.offer(step, definition, source, events)
        if source not in map(str, definition.trigger.leaves):
            return
    _hold_or_take(step, definition, source, events)


def retry(step: Step, definition: Definition, source: str, event: Event) -> None:
    """A replayed dead letter goes only where it failed: to the trigger, or to waits."""
    trigger = definition.trigger
    if source in map(str, trigger.leaves):
        _hold_or_take(step, definition, source, [event])
    elif source in (f"{leaf}{FOR_WAITS}" for leaf in trigger.listens_to):
        listening.offer(step, definition, source, [event])
    else:
        raise BadValue(f"The workflow {definition.name!r} has no trigger {source}.")


def _hold_or_take(step: Step, definition: Definition, source: str, events: Sequence[Event]) -> None:
    if events and not paused_events.hold_if_paused(step, definition.name, source, events):
        take(step, definition, source, events)


def take(
    step: Step,
    definition: Definition,
    source: str,
    events: Sequence[Event],
    only: Collection[str] | None = None,
) -> None:
    """Apply the rules now, whatever is held. `only` names the leaves to apply, if not all."""
    pending = PendingEvents(step, definition)
    leaves = {leaf_name(it): rules_of(it) for it in definition.trigger.leaves if str(it) == source}
    if leaves == {source: _NO_RULES} and only is None:
        return _add(step, definition, pending, source, events)
    sides = [_Side(name, rules) for name, rules in leaves.items() if only is None or name in only]
    taken = _sort_out(step, definition, source, events, sides, pending.joined)
    batches = {
        side: OpenBatches(step, definition, side.name, side.rules.batching)
        for side in sides
        if side.rules.batching
    }
    # Not leaf by leaf, so that a key's runs are requested in the order of its events.
    for side, run in groupby(taken, key=itemgetter(0)):
        own = [event for _, event in run]
        if side in batches:
            batches[side].add(own)
        else:
            _add(step, definition, pending, side.name, own)
    for side in sides:
        if side.passed_over or side.failed:
            old = step.get(COUNTS, row := counts_key(definition.name, side.name)) or Counts()
            counts = Counts(old.passed_over + side.passed_over, old.failed + side.failed)
            step.put(COUNTS, row, counts)
    return None


def _add(
    step: Step, definition: Definition, pending: PendingEvents, leaf: str, events: Sequence[Event]
) -> None:
    if leaf in pending.joined:
        events = [it for it in events if not held_runs.hold_unjoined(step, definition, leaf, it)]
    pending.add_each(leaf, events)


def _sort_out(
    step: Step,
    definition: Definition,
    source: str,
    events: Sequence[Event],
    sides: Sequence[_Side],
    joined: Collection[str],
) -> list[tuple[_Side, Event]]:
    """Each event, with its key, for each side that takes it."""
    taken, declared = [], definition.trigger.params
    for event in events:
        takers: list[_Taker] = []
        for side in sides:
            rules = side.evaluator
            try:
                if rules.takes(event):
                    takers.append((side, rules.key_of(event), rules.params_of(event, declared)))
                else:
                    side.passed_over += 1
            except BadValue as problem:
                # No side takes it, so that a replay gives it to each of them once.
                dead_letter(step, definition.name, source, event, str(problem))
                side.failed += 1
                break
        else:
            for side, key, _ in _distinct(takers, joined) if len(takers) > 1 else takers:
                taken.append((side, event if key == event.key else replace(event, key=key)))
    return taken


def _distinct(takers: Sequence[_Taker], joined: Collection[str]) -> Iterator[_Taker]:
    """Sides of `|` that would do the same with an event do it once."""
    outcomes = []
    for side, key, params in takers:
        keeps_it = side.name in joined or side.rules.roll_up
        outcome = side.name if keeps_it else (key, params, side.rules.batching)
        if outcome not in outcomes:
            outcomes.append(outcome)
            yield side, key, params


def counts_key(workflow: str, leaf: str) -> str:
    return f"{workflow}/{derive_id(leaf)}"

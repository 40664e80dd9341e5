"""`&` between keyed triggers: a run for each key for which every side has something."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.formula import Formula
from headrace_model.triggers import Topic
from headrace_trigger.core.by_key.event_groups import EventGroups
from headrace_trigger.core.by_key.group_rows import Slot
from headrace_trigger.core.formulas import satisfying
from headrace_trigger.core.run_requests import request_triggered_run


class KeyedJoins:
    def __init__(self, step: Step, definition: Definition, formula: Formula[str]) -> None:
        self._step = step
        self._definition = definition
        self._formula = formula
        self._sides = {
            leaf: EventGroups(step, definition.name, leaf, "awaiting") for leaf in formula.leaves()
        }

    def add(self, leaf: str, events: Sequence[Event]) -> None:
        """The events are of one key and partition."""
        slot, side = Slot(events[0].key, events[0].partition), self._sides[leaf]
        if events[0].kind == Topic.event_kind:  # a record may be old, and its wait starts only now
            events = [replace(each, received_at=self._step.now) for each in events]
        side.append((slot, side.get(slot), list(map(msgspec.json.encode, events)), None))
        self.run_satisfied(slot)

    def run_satisfied(self, changed: Slot) -> None:
        """Events without a partition match any, and the first run that they complete takes them."""
        partitions = [changed.partition]
        if changed.partition is None:
            sides = (side for side in self._sides.values() if side.totals.partitioned)
            waiting = {partition for it in sides for partition in it.partitions_of(changed.key)}
            partitions[:0] = sorted(filter(None, waiting))
        for partition in partitions:
            self._run_if_satisfied(changed.key, partition)

    def _run_if_satisfied(self, key: str | None, partition: str | None) -> None:
        slots = dict.fromkeys((Slot(key, None), Slot(key, partition)))
        found = [
            (leaf, slot, group)
            for leaf, side in self._sides.items()
            for slot in slots
            if (group := side.get(slot))
        ]
        own = {leaf for leaf, slot, _ in found if slot.partition == partition}
        leaves = satisfying(self._formula, {leaf for leaf, _, _ in found}, new=own)
        if own.isdisjoint(leaves):
            return
        taken: dict[str, list[Event]] = {leaf: [] for leaf in leaves}
        for leaf, slot, group in found:
            if leaf in taken:
                taken[leaf] += self._sides[leaf].take(slot, group)
        request_triggered_run(self._step, self._definition, taken, partition)

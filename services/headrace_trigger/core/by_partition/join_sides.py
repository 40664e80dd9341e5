"""What each side of a workflow's formula has for a partition, wherever that is stored."""

from typing import NamedTuple

from headrace_events.installation.catalog import Definition
from headrace_events.messages.replies import Parts
from headrace_events.processor.step import Step
from headrace_model.formula import Formula
from headrace_model.periods import Period, describe_ranges
from headrace_model.triggers import leaf_name
from headrace_trigger.core.by_partition.pending_store import PendingStore
from headrace_trigger.core.by_partition.period_matching import matching_of
from headrace_trigger.core.by_partition.roll_ups import RollUp
from headrace_trigger.core.by_partition.waiting_partitions import WaitingPartitions


class Standing(NamedTuple):
    """Of one partition. Events that have no partition are left out."""

    new: set[str]  # the sides with something that no run of the partition has seen
    present: set[str]  # all those with something for it


class JoinSides:
    def __init__(self, step: Step, definition: Definition) -> None:
        name = definition.name
        self.formula = (definition.trigger.on or Formula("any")).map(leaf_name)
        self.sources = tuple(dict.fromkeys(self.formula.leaves()))
        self.store = PendingStore(step, name)
        self.waiting = WaitingPartitions(step, name)
        self.matching = matching_of(definition.trigger)
        self.roll_ups = {
            source: RollUp(step, name, source, windows)
            for source, windows in self.matching.windows.items()
        }

    def shared(self) -> set[str]:
        """The sides with events that have no partition, and so match any."""
        return set(self.store.get(None).batches)

    def standing(self, partition: str) -> Standing:
        holders, pending = self.matching.holders(partition), self.store.get(partition)
        present = {it for it in self.sources if self._has(it, holders.get(it, partition))}
        own = pending.batches.keys() - self.roll_ups.keys()  # a part belongs to its windows
        return Standing(present & (own | {*pending.changed}), present)

    def window(self, source: str, partition: str) -> Period | None:
        """The window of a roll-up that the partition is matched with."""
        holder = self.matching.holders(partition).get(source, partition)
        return self.matching.own_period(source, holder)

    def parts_for(self, partition: str) -> Parts:
        """For a run that a person asks for. It waits for no side, but needs its roll-ups whole."""
        windows = {it: window for it in self.roll_ups if (window := self.window(it, partition))}
        lacking = {it: self.roll_ups[it].lacking(window) for it, window in windows.items()}
        whole = [source for source in windows if not lacking[source]]
        problem = None
        if not self.formula.holds(lambda source: source in whole or source not in self.roll_ups):
            absent = describe_ranges({part for parts in lacking.values() for part in parts})
            why = f"lacks {absent}" if absent else "is not one of its periods"
            problem = f"{partition} {why}"
        sources = windows if problem else whole
        return Parts(
            [it for each in sources for it in self.roll_ups[each].payloads(windows[each])], problem
        )

    def partition_of(self, source: str, window: Period) -> str:
        return self.matching.partition_in_join(source, str(window))

    def relist(self, partition: str) -> None:
        """Call this after any change to what a partition has."""
        for removed in sorted({*self.store.get(partition).changed} - {*self.sources}):
            self.store.set_changed(partition, removed, False)
        pending = self.store.get(partition)
        if pending.changed or pending.batches.keys() - self.roll_ups.keys():
            self.waiting.put(partition, *self.standing(partition))
        else:
            self.waiting.remove(partition)

    def _has(self, source: str, partition: str) -> bool:
        if roll_up := self.roll_ups.get(source):
            window = self.matching.own_period(source, partition)
            return window is not None and roll_up.is_complete(window)
        is_pending = source in self.store.get(partition).batches
        return is_pending or self.store.consumed(partition, source) is not None

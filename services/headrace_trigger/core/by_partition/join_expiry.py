"""Forgets what a partition's last run took, once no run that is still to come can need it."""

from datetime import datetime
from functools import cached_property

from headrace_events.installation.catalog import Definition
from headrace_events.processor.step import Step
from headrace_model.names import derive_id
from headrace_model.partitions import parse_period
from headrace_trigger.core.by_partition.join_cleanup import recount_part
from headrace_trigger.core.by_partition.join_sides import JoinSides


class JoinExpiry:
    def __init__(self, step: Step, definition: Definition, before: datetime) -> None:
        self._sides = JoinSides(step, definition)
        self._store = self._sides.store
        self._before = before
        self._sources = {derive_id(each): each for each in self._sides.sources}

    def expire(self, source_id: str, partition: str) -> None:
        """A side that a deploy has removed is left to that deploy's own cleanup."""
        source = self._sources.get(source_id)
        if source and self._is_idle(source, partition) and self._is_over(source, partition):
            self._store.forget_consumed(partition, source)
            recount_part(self._sides, source, partition)

    def stop_awaiting(self, partition: str) -> None:
        """An old window that has had no update is no longer named as missing."""
        sides = self._sides
        for source in {*self._store.get(partition).changed}.intersection(sides.roll_ups):
            roll_up, window = sides.roll_ups[source], sides.window(source, partition)
            if window and window.end < self._before and roll_up.is_empty(window):
                self._store.set_changed(partition, source, False)
                sides.relist(partition)

    def _is_idle(self, source: str, partition: str) -> bool:
        """Nothing waits for it, and no side has had an event for it since then."""
        if (source, partition) in self._awaited or self._store.get(partition).batches:
            return False
        taken = filter(None, (self._store.consumed(partition, it) for it in self._sides.sources))
        return all(event.time < self._before for it in taken for event in self._store.cite(it))

    def _is_over(self, source: str, partition: str) -> bool:
        """A day is needed for as long as its hours, or its month's other days, may come."""
        sides = self._sides
        if (roll_up := sides.roll_ups.get(source)) is None:
            period = sides.matching.own_period(source, partition)
            return period is None or period.end < self._before
        part = parse_period(partition, roll_up.windows.part_calendar.timezone, years=True)
        if part is None or part.calendar != roll_up.windows.part_calendar:
            return True  # a deploy has changed the asset's periods
        return all(
            window.end < self._before
            and not roll_up.has_pending(window)
            and (source, sides.partition_of(source, window)) not in self._awaited
            for window, _ in roll_up.windows.holding(part)
        )

    @cached_property
    def _awaited(self) -> set[tuple[str, str]]:
        """For each partition with something pending, where it finds each side."""
        found = set()
        for partition in filter(None, (each.partition for each in self._store.scan())):
            holders = self._sides.matching.holders(partition)
            found |= {(it, holders.get(it, partition)) for it in self._sides.sources}
        return found

"""Holds a workflow's events until its formula is satisfied, partition by partition."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model.errors import BadValue
from headrace_model.partitions import normalise
from headrace_model.periods import Period
from headrace_model.roll_ups import Complete
from headrace_model.times import tick_after
from headrace_model.triggers import leaf_name
from headrace_trigger.core import held_runs, paused_events
from headrace_trigger.core.by_key.keyed_joins import KeyedJoins
from headrace_trigger.core.by_partition import join_cleanup, missing_inputs
from headrace_trigger.core.by_partition.join_runs import JoinRuns
from headrace_trigger.core.by_partition.join_sides import JoinSides
from headrace_trigger.core.failed_events import dead_letter
from headrace_trigger.core.formulas import joined_leaves
from headrace_trigger.core.run_requests import request_run, skip_events, unpack_events


class PendingEvents:
    def __init__(self, step: Step, definition: Definition) -> None:
        self._step = step
        self._definition = definition
        self._name = definition.name
        self.sides = JoinSides(step, definition)
        self._store = self.sides.store
        self._runs = JoinRuns(step, definition, self.sides)
        self.joined = joined_leaves(self.sides.formula)

    @cached_property
    def keyed(self) -> KeyedJoins:
        return KeyedJoins(self._step, self._definition, self.sides.formula)

    def offer(self, source: str, events: Sequence[Event]) -> None:
        if not paused_events.hold_if_paused(self._step, self._name, source, events):
            self.add(source, events)

    def add(self, source: str, events: Sequence[Event]) -> None:
        """Take events that arrived together, and request the runs that they complete."""
        partition = events[0].partition
        is_keyed = events[0].key is not None
        if source in self.sides.roll_ups:
            return self._add_parts(source, events)
        if not self.joined or (is_keyed and source not in self.joined):
            return self._runs.request({source: events}, partition)
        if is_keyed:
            return self.keyed.add(source, events)
        self.expire_ticks(events[-1].time)
        if partition is None:
            self._store.add(None, source, events)
            return self._runs.check_shared()
        partition = self.sides.matching.partition_in_join(source, partition)
        self._runs.settle(partition)
        self._store.add(partition, source, events)
        return self._runs.check(self._affected(source, partition, is_new=True))

    def add_each(self, source: str, events: Sequence[Event]) -> None:
        """The same as an `add` for each, with fewer writes."""
        for (key, partition), group in groupby(events, attrgetter("key", "partition")):
            for event in (left := iter(list(group))):
                self.add(source, [event])
                # It completed nothing, so neither will more of the same.
                is_waiting = (
                    self.joined and not key and source in self._store.get(partition).batches
                )
                if is_waiting and (rest := list(left)):
                    self.add(source, rest)

    def add_earlier(self, source: str, period: Period, event: Event) -> None:
        """Take an update from before the deploy. It starts no run, but others can cite it."""
        roll_up, partition = self.sides.roll_ups.get(source), str(period)
        if roll_up is None:
            partition = self.sides.matching.partition_in_join(source, partition)
        if source in self._store.get(partition).batches:
            return None
        known = self._store.consumed(partition, source)
        if not known or self._store.cite(known)[-1].time <= event.time:
            event = replace(event, partition=str(period))
            self._store.set_consumed(partition, source, self._store.pack([event]))
        if roll_up is None:
            return self._runs.check(self._affected(source, partition, is_new=False))
        affected, windows = [], roll_up.tally(period)
        for window in filter(roll_up.is_complete, windows):
            partition = self.sides.partition_of(source, window)
            if isinstance(roll_up.windows.roll_up, Complete) and not roll_up.has_pending(window):
                self._store.set_changed(partition, source, False)  # it only seemed to be missing
            is_new = source in self._store.get(partition).changed
            affected += self._affected(source, partition, is_new=is_new)
        for window in windows[:1]:
            roll_up.extend_span(window)
        return self._runs.check(affected)

    def _add_parts(self, source: str, events: Sequence[Event]) -> None:
        calendar = self.sides.roll_ups[source].windows.part_calendar
        for event in events:
            try:
                if event.partition is None:
                    raise BadValue(f"The update has no partition, and {source} needs one.")
                part = normalise(event.partition, calendar)
            except BadValue as problem:
                leaf = next(it for it in self._definition.trigger.leaves if leaf_name(it) == source)
                dead_letter(self._step, self._name, str(leaf), event, str(problem))
            else:
                self.expire_ticks(event.time)
                self._add_part(source, part, replace(event, partition=str(part)))

    def _add_part(self, source: str, part: Period, event: Event) -> None:
        roll_up, affected = self.sides.roll_ups[source], []
        if self._joins_held_run(source, part, event):
            self._store.set_consumed(str(part), source, self._store.pack([event]))
            return
        for window, _ in roll_up.windows.holding(part) if self.joined else ():
            self._runs.settle(self.sides.partition_of(source, window))
        why = f"A later update of {part} replaced it before a run had taken it."
        skip_events(self._step, self._definition, self._store.take(str(part), source), why)
        self._store.add(str(part), source, [event])
        for number, window in enumerate(roll_up.tally(part)):
            partition = self.sides.partition_of(source, window)
            if roll_up.is_complete(window):
                self._store.set_changed(partition, source, True)
                affected += self._affected(source, partition, is_new=True)
            elif not number:  # a trailing window waits only once it has its own period
                self._await(source, window)
            for passed in () if number else roll_up.extend_span(window):
                if isinstance(roll_up.windows.roll_up, Complete):
                    self._await(source, passed)
        self._runs.check(affected)

    def _joins_held_run(self, source: str, part: Period, event: Event) -> bool:
        """So that a backfill's correction of an hour does not read all the hours of its month."""
        roll_up = self.sides.roll_ups[source]
        if self.joined or not (event.cause and event.cause.backfill) or roll_up.is_pending(part):
            return False
        windows = roll_up.windows.holding(part)
        return len(windows) == 1 and held_runs.extend(
            self._step, self._definition, source, event, str(windows[0][0])
        )

    def _await(self, source: str, window: Period) -> None:
        partition = self.sides.partition_of(source, window)
        if source not in self._store.get(partition).changed:
            self._runs.settle(partition)
            self._store.set_changed(partition, source, True)
            self.sides.relist(partition)

    def _affected(self, source: str, partition: str, *, is_new: bool) -> list[str]:
        """The partition, and those within it that wait for this side or have run with it."""
        affected = [partition]
        for finer in self.sides.matching.finer(source, partition):
            if self.sides.standing(finer).present - self.sides.matching.holders(finer).keys():
                if is_new:
                    self._store.set_changed(finer, source, True)
                affected.append(finer)
        return affected

    def carry_on(self) -> None:
        self._runs.carry_on()

    def expire_ticks(self, time: datetime) -> None:
        """Drop each waiting tick whose successor is due by then. History shows a skipped run."""
        trigger = self._definition.trigger
        for clock in trigger.clocks:
            if batch := next(self._store.payloads(None, str(clock)), None):
                tick = unpack_events(self._step, [batch])[-1]
                successor = tick_after(clock, tick.time, trigger.start)
                if successor and successor <= time:
                    absent = ", ".join(self.missing(missing_inputs.IN_BRIEF))
                    why = (
                        f"The tick lapsed at the next one, {successor.isoformat()}. "
                        f"It was still waiting for: {absent}."
                    )
                    ticks = self._store.take(None, str(clock))
                    request_run(self._step, self._definition, ticks, None, why)

    def take_removed(self) -> Iterator[tuple[str, list[Event]]]:
        """The events of each leaf that the formula no longer has."""
        if self.counts().keys() <= {*self.sides.sources}:
            return
        for partition in self._partitions():
            for source in sorted(self._store.get(partition).batches.keys() - self.sides.sources):
                yield source, self._store.take(partition, source)

    def adopt_formula(self) -> None:
        """After a deploy: skip the events of removed triggers, and start the runs now complete."""
        for source, events in self.take_removed():
            why = f"A deploy removed the trigger {source}."
            request_run(self._step, self._definition, events, events[0].partition, why)
        join_cleanup.forget_removed(self._step, self._definition)
        if not paused_events.paused_by(self._step, self._name):
            self._runs.check_shared(everything=True)

    def discard(self, should_drop: Callable[[Event], bool], why: str) -> int:
        self._step.unpack_all([each for each in self.batches() if each.blob])  # in one pass
        count, emptied = 0, set()
        for partition in self._partitions():
            dropped: list[Event] = []
            for source in self._store.get(partition).batches:
                events = self._store.take(partition, source)
                dropped += filter(should_drop, events)
                if kept := [event for event in events if not should_drop(event)]:
                    self._store.add(partition, source, kept)
                elif partition:
                    emptied.add(source)
                    join_cleanup.recount_part(self.sides, source, partition)
            if dropped:
                request_run(self._step, self._definition, dropped, partition, why)
            count += len(dropped)
        for partition in list(self.waiting_partitions()) if emptied else ():
            join_cleanup.forget_discarded(self.sides, emptied, partition)
        return count

    def upgrade(self) -> None:
        """0.1.0 kept no list of the waiting partitions."""
        if not self.sides.waiting.groups and self._store.count_if_uncounted():
            for partition in filter(None, self._partitions()):
                self.sides.relist(partition)

    def batches(self) -> Iterator[Payload]:
        for pending in self._store.scan():
            for source in pending.batches:
                yield from self._store.payloads(pending.partition, source)

    def counts(self) -> Counter[str]:
        """How many events without a key each leaf has waiting."""
        return self._store.counts()

    def missing(self, most: int = missing_inputs.IN_FULL) -> list[str]:
        return missing_inputs.missing_inputs(self.sides, self._step.now, most)

    def waiting_partitions(self) -> Iterator[str]:
        return self.sides.waiting.members(self.sides.waiting.groups)

    def _partitions(self) -> list[str | None]:
        return [*filter(None, (each.partition for each in self._store.scan())), None]

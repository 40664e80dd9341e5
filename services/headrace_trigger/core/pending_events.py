"""Holds a workflow's events until its formula is satisfied, partition by partition."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_model.formula import Formula
from headrace_model.names import derive_id
from headrace_model.times import tick_after
from headrace_model.triggers import Continuous, leaf_name
from headrace_trigger.core import continuous, paused_events
from headrace_trigger.core.formulas import joined_leaves, missing, satisfying
from headrace_trigger.core.keyed_joins import KeyedJoins
from headrace_trigger.core.run_requests import (
    pending_count,
    request_run,
    request_triggered_run,
    unpack_events,
)


class Pending(Struct, frozen=True, omit_defaults=True):
    """How many batches of events each source has waiting in one partition."""

    partition: str | None
    batches: dict[str, int] = {}
    extra: dict[str, int] = {}  # how many more events than batches. Files count by the batch


PENDING = Table("pending", Pending)  # workflow/partition
BATCHES = Table("batch", Payload)  # workflow/(partition, source, number) -> events
# What a partition's last run took from each source, so that a correction to one runs it again.
CONSUMED = Table("consumed", Payload)  # workflow/source/partition -> events


class PendingEvents:
    def __init__(self, step: Step, definition: Definition) -> None:
        self._step = step
        self._definition = definition
        self._name = definition.name
        self._formula = (definition.trigger.on or Formula("any")).map(leaf_name)
        self.joined = joined_leaves(self._formula)

    @cached_property
    def keyed(self) -> KeyedJoins:
        return KeyedJoins(self._step, self._definition, self._formula)

    def offer(self, source: str, events: Sequence[Event]) -> None:
        if not paused_events.hold_if_paused(self._step, self._name, source, events):
            self.add(source, events)

    def add(self, source: str, events: Sequence[Event]) -> None:
        """Take events that arrived together, and request the runs that they complete."""
        partition = events[0].partition
        is_keyed = events[0].key is not None
        if not self.joined or (is_keyed and source not in self.joined):
            return self._request({source: events}, partition)
        if is_keyed:
            return self.keyed.add(source, events)
        self.expire_ticks(events[-1].time)
        self._store(partition, source, events)
        return self._run_satisfied([partition] if partition else self.waiting_partitions())

    def add_each(self, source: str, events: Sequence[Event]) -> None:
        """The same as an `add` for each, with fewer writes."""
        for (key, partition), group in groupby(events, attrgetter("key", "partition")):
            for event in (left := iter(list(group))):
                self.add(source, [event])
                # It completed nothing, so neither will more of the same.
                is_waiting = self.joined and not key and source in self._pending(partition).batches
                if is_waiting and (rest := list(left)):
                    self.add(source, rest)

    def expire_ticks(self, time: datetime) -> None:
        """Drop each waiting tick whose successor is due by then. History shows a skipped run."""
        trigger = self._definition.trigger
        for clock in trigger.clocks:
            if str(clock) in self._pending(None).batches:
                batch = self._step.require(BATCHES, self._key(None, str(clock), 0))
                tick = unpack_events(self._step, [batch])[-1]
                successor = tick_after(clock, tick.time, trigger.start)
                if successor and successor <= time:
                    why = f"The tick lapsed at the next one, {successor.isoformat()}."
                    absent = ", ".join(self.missing())
                    self._skip(None, str(clock), f"{why} It was still waiting for: {absent}.")

    def take_removed(self) -> Iterator[tuple[str, list[Event]]]:
        """The events of each leaf that the formula no longer has."""
        sources = set(self._formula.leaves())
        for partition in (*self.waiting_partitions(), None):
            for source in sorted(self._pending(partition).batches.keys() - sources):
                yield source, self._take(partition, source)

    def adopt_formula(self) -> None:
        """After a deploy: skip the events of removed triggers, and start the runs now complete."""
        for source, events in self.take_removed():
            why = f"A deploy removed the trigger {source}."
            request_run(self._step, self._definition, events, events[0].partition, why)
        current = {derive_id(source) for source in self._formula.leaves()}
        for key, _ in self._step.scan(CONSUMED, f"{self._name}/"):
            if key.split("/")[1] not in current:
                self._step.delete(CONSUMED, key)
        if not paused_events.paused_by(self._step, self._name):
            self._run_satisfied(self.waiting_partitions())

    def discard(self, should_drop: Callable[[Event], bool], why: str) -> int:
        count = 0
        for partition in (*self.waiting_partitions(), None):
            dropped: list[Event] = []
            for source in self._pending(partition).batches:
                events = self._take(partition, source)
                dropped += filter(should_drop, events)
                if kept := [event for event in events if not should_drop(event)]:
                    self._store(partition, source, kept)
            if dropped:
                request_run(self._step, self._definition, dropped, partition, why)
            count += len(dropped)
        return count

    def batches(self) -> Iterator[Payload]:
        return (batch for _, batch in self._step.scan(BATCHES, f"{self._name}/"))

    def counts(self) -> Counter[str]:
        """How many events without a key each leaf has waiting."""
        counts = Counter[str]()
        for _, pending in self._step.scan(PENDING, f"{self._name}/"):
            counts.update(pending.batches)
            counts.update(pending.extra)
        return counts

    def missing(self) -> list[str]:
        """The sources that the newest waiting partition, if there is one, has nothing from."""
        partition = max(self.waiting_partitions(), default=None)
        absent = missing(self._formula, lambda source: self._has(partition, source))
        return [f"{each} for {partition}" if partition else each for each in dict.fromkeys(absent)]

    def _run_satisfied(self, partitions: Sequence[str]) -> None:
        # Events without a partition match any. If they complete several runs at once, the first
        # run consumes them, and the others get copies that are marked as context.
        unpartitioned = set(self._pending(None).batches)
        copies: dict[str, list[Event]] = {}
        for partition in partitions:
            own = set(self._pending(partition).batches)
            known = {each for each in self._formula.leaves() if self._was_consumed(partition, each)}
            sources = satisfying(self._formula, own | unpartitioned | known, new=own)
            if sources and not own.isdisjoint(sources):
                events = {}
                for source in sources:
                    taken = self._take(partition, source)
                    if source in copies:
                        taken += copies[source]
                    elif source in unpartitioned:
                        taken += (shared := self._take(None, source))
                        copies[source] = _as_context(shared)
                    events[source] = self._events_for_run(partition, source, taken)
                self._request(events, partition)
        left = set(self._pending(None).batches)
        if sources := satisfying(self._formula, left, new=left):
            self._request({source: self._take(None, source) for source in sources}, None)

    def _store(self, partition: str | None, source: str, events: Sequence[Event]) -> None:
        pending = self._pending(partition)
        count = pending.batches.get(source, 0)
        batch = self._step.pack(msgspec.json.encode(events))
        self._step.put(BATCHES, self._key(partition, source, count), batch)
        extra = pending.extra
        if more := pending_count(events) - 1:
            extra = extra | {source: extra.get(source, 0) + more}
        self._save(Pending(partition, pending.batches | {source: count + 1}, extra))

    def _events_for_run(self, partition: str, source: str, taken: list[Event]) -> list[Event]:
        """The events that were taken, which are remembered, or else the last run's."""
        key = self._consumed_key(partition, source)
        if not taken:
            return unpack_events(self._step, [self._step.require(CONSUMED, key)])
        if taken[-1].kind not in ("cron", continuous.KIND):  # a correction waits for a new tick
            last = _as_context(taken[-1:])
            self._step.put(CONSUMED, key, self._step.pack(msgspec.json.encode(last)))
        return taken

    def _consumed_key(self, partition: str | None, source: str) -> str:
        return f"{self._name}/{derive_id(source)}/{partition or ''}"

    def _take(self, partition: str | None, source: str) -> list[Event]:
        pending = self._pending(partition)
        keys = [self._key(partition, source, n) for n in range(pending.batches.get(source, 0))]
        events = unpack_events(self._step, [self._step.require(BATCHES, key) for key in keys])
        for key in keys:
            self._step.delete(BATCHES, key)
        if keys:
            batches, extra = (
                {name: count for name, count in each.items() if name != source}
                for each in (pending.batches, pending.extra)
            )
            self._save(Pending(partition, batches, extra))
        return events

    def _request(self, taken: Mapping[str, Sequence[Event]], partition: str | None) -> None:
        request = request_triggered_run(self._step, self._definition, taken, partition)
        continuous.note_request(self._step, request, taken.get(str(Continuous()), ()))

    def _skip(self, partition: str | None, source: str, why: str) -> None:
        request_run(self._step, self._definition, self._take(partition, source), partition, why)

    def _has(self, partition: str | None, source: str) -> bool:
        waiting = self._pending(partition).batches | self._pending(None).batches
        return source in waiting or self._was_consumed(partition, source)

    def _was_consumed(self, partition: str | None, source: str) -> bool:
        return self._step.get(CONSUMED, self._consumed_key(partition, source)) is not None

    def _pending(self, partition: str | None) -> Pending:
        return self._step.get(PENDING, f"{self._name}/{partition or ''}") or Pending(partition)

    def _save(self, pending: Pending) -> None:
        key = f"{self._name}/{pending.partition or ''}"
        if pending.batches:
            self._step.put(PENDING, key, pending)
        else:
            self._step.delete(PENDING, key)

    def waiting_partitions(self) -> list[str]:
        rows = self._step.scan(PENDING, f"{self._name}/")
        return [pending.partition for _, pending in rows if pending.partition]

    def _key(self, *parts: object) -> str:
        return f"{self._name}/{derive_id(*map(repr, parts))}"


def _as_context(events: Sequence[Event]) -> list[Event]:
    return [replace(event, context=True) for event in events]

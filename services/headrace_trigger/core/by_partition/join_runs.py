"""Requests the runs of the partitions that satisfy the formula, a bounded number in each step."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import msgspec
from msgspec import Struct

from headrace_events.installation.catalog import Definition
from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import SOON, Step, Table
from headrace_model import limits
from headrace_model.triggers import Continuous
from headrace_trigger.core import continuous
from headrace_trigger.core.by_partition.join_sides import JoinSides
from headrace_trigger.core.by_partition.waiting_partitions import Group
from headrace_trigger.core.formulas import satisfying
from headrace_trigger.core.run_requests import request_triggered_run

_RUNS_PER_STEP = 50
_BYTES_COUNTED_AS_A_RUN = 16 * limits.KIB
_MOST_CITED = 100


class CarryOnJoins(Struct, frozen=True, tag=True):
    workflow: str


# By side, events that one run consumed and that others are to cite.
Copies = dict[str, Payload]

RELEASES = Table("join-release", Copies)  # workflow/number, for the groups that it closed
TO_CHECK = Table("join-to-check", Copies)  # workflow/partition


def carry_on_later(step: Step, workflow: str) -> None:
    step.set_timer(f"{workflow}/joins", SOON, CarryOnJoins(workflow))


class JoinRuns:
    def __init__(self, step: Step, definition: Definition, sides: JoinSides) -> None:
        self._step = step
        self._definition = definition
        self._name = definition.name
        self._sides = sides
        self._store = sides.store
        self._runs_left = _RUNS_PER_STEP

    def request(self, taken: Mapping[str, Sequence[Event]], partition: str | None) -> None:
        request = request_triggered_run(self._step, self._definition, taken, partition)
        if request is None:
            return
        continuous.note_request(self._step, request, taken.get(str(Continuous()), ()))
        self._runs_left -= request.events.size // _BYTES_COUNTED_AS_A_RUN

    def check(self, partitions: Iterable[str]) -> None:
        """Run those that are satisfied. The first is checked in this step, whatever it costs."""
        for number, partition in enumerate(partitions):
            if self._runs_left > 0 or not number:
                self._run(partition, {})
                continue
            group = self._sides.waiting.group_of(partition)
            if not (group and group.release):
                self._sides.relist(partition)
            self._check_later(partition, {})

    def check_shared(self, *, everything: bool = False) -> None:
        """After an event without a partition. With `everything`, after the formula has changed.

        The first run that needs such events consumes them, and the others cite them.
        """
        waiting, shared = self._sides.waiting, self._sides.shared()
        released = [
            group
            for group in waiting.groups
            if group.release is None
            and (everything or self._satisfying({*group.new}, {*group.present} | shared))
        ]
        if released:
            number = max(group.release or 0 for group in waiting.groups) + 1
            waiting.close(released, number)
            self._release(number, self._first_members(number))
        self._run(None, {})

    def settle(self, partition: str) -> None:
        """If an earlier event has released the partition, let that run come before any news."""
        group = self._sides.waiting.group_of(partition)
        if group and group.release:
            self._release(group.release, [partition])

    def carry_on(self) -> None:
        if number := min(
            filter(None, (it.release for it in self._sides.waiting.groups)), default=0
        ):
            self._release(number, self._first_members(number))
            return carry_on_later(self._step, self._name)
        prefix = f"{self._name}/"
        for key, copies in list(islice(self._step.scan(TO_CHECK, prefix), _RUNS_PER_STEP + 1)):
            if self._runs_left <= 0:
                return carry_on_later(self._step, self._name)
            self._step.delete(TO_CHECK, key)
            self._run(key.removeprefix(prefix) or None, dict(copies))
        return None

    def _closed_by(self, number: int) -> list[Group]:
        return [group for group in self._sides.waiting.groups if group.release == number]

    def _first_members(self, number: int) -> list[str]:
        return list(islice(self._sides.waiting.members(self._closed_by(number)), _RUNS_PER_STEP))

    def _release(self, number: int, partitions: Sequence[str]) -> None:
        key = f"{self._name}/{number}"
        stored = self._step.get(RELEASES, key)
        copies = dict(stored or {})
        for partition in partitions:
            self._run(partition, copies, keeps_copies=True)
            if self._runs_left <= 0:
                break
        if self._closed_by(number):
            if copies != stored:
                self._step.put(RELEASES, key, copies)
            carry_on_later(self._step, self._name)
        elif stored is not None:
            self._step.delete(RELEASES, key)

    def _satisfying(self, new: set[str], present: set[str]) -> list[str]:
        sources = satisfying(self._sides.formula, present, new)
        return [] if new.isdisjoint(sources) else sources

    def _run(self, partition: str | None, copies: Copies, *, keeps_copies: bool = False) -> None:
        """With `keeps_copies`, the events without a partition that it takes go into `copies`."""
        self._runs_left -= 1
        shared = self._sides.shared()
        if partition is None:
            if sources := self._satisfying(shared, shared | copies.keys()):
                events = {
                    it: self._take(None, it) or self._store.cite(copies[it]) for it in sources
                }
                self.request(events, None)
                self._leave_the_rest(None, events, shared & self._sides.shared())
            return
        if not keeps_copies:
            self.settle(partition)
            shared = self._sides.shared()
        standing = self._sides.standing(partition)
        sources = self._satisfying(standing.new, standing.present | shared | copies.keys())
        if sources and self._has_every_part(partition, sources):
            self._run_partition(partition, sources, copies, keeps_copies)
        self._sides.relist(partition)

    def _has_every_part(self, partition: str, sources: Sequence[str]) -> bool:
        roll_ups = self._sides.roll_ups
        windows = ((it, self._sides.window(it, partition)) for it in sources if it in roll_ups)
        return all(window and roll_ups[source].recount(window) for source, window in windows)

    def _run_partition(
        self,
        partition: str,
        sources: Sequence[str],
        copies: Copies,
        keeps_copies: bool,
    ) -> None:
        store, holders = self._store, self._sides.matching.holders(partition)
        events: dict[str, list[Event]] = {}
        unfinished = set()
        for source in sources:
            home = holders.get(source, partition)
            for each in (home, partition):
                store.set_changed(each, source, False)
            if roll_up := self._sides.roll_ups.get(source):
                window = self._sides.window(source, partition)
                assert window
                events[source] = roll_up.take(window)
                continue
            taken = self._take(home, source)
            if source in copies:
                taken += store.cite(copies[source])
            elif shared := self._take(None, source):
                taken += shared
                if keeps_copies:
                    copies[source] = self._copy(shared)
                if source in self._sides.shared():
                    store.set_changed(partition, source, True)
                    unfinished.add(source)
            if source in store.get(home).batches:
                store.set_changed(partition, source, True)
                unfinished.add(source)
            events[source] = self._remembered(home, source, taken)
        self.request(events, partition)
        for holder in holders.values():
            self._sides.relist(holder)
        self._leave_the_rest(partition, events, unfinished)

    def _take(self, partition: str | None, source: str) -> list[Event]:
        return self._store.take(partition, source, limits.BATCH_BYTES)

    def _remembered(self, partition: str, source: str, taken: list[Event]) -> list[Event]:
        """The events that were taken, whose last is remembered, or else the last run's."""
        if not taken:
            consumed = self._store.consumed(partition, source)
            assert consumed
            return self._store.cite(consumed)
        if not _is_plain_tick(taken[-1]):  # a correction waits for a new tick
            self._store.set_consumed(partition, source, self._store.pack(taken[-1:]))
        return taken

    def _leave_the_rest(
        self, partition: str | None, events: Mapping[str, Sequence[Event]], unfinished: set[str]
    ) -> None:
        """What did not fit in one run goes to another, which cites the other sides."""
        if unfinished.isdisjoint(events):
            return
        cited = {
            source: self._copy(own)
            for source, own in events.items()
            if source not in unfinished and (partition is None or _is_plain_tick(own[-1]))
        }
        self._check_later(partition, cited)

    def _check_later(self, partition: str | None, copies: Copies) -> None:
        key = f"{self._name}/{partition or ''}"
        self._step.put(TO_CHECK, key, (self._step.get(TO_CHECK, key) or {}) | copies)
        carry_on_later(self._step, self._name)

    def _copy(self, events: Sequence[Event]) -> Payload:
        """Only the newest few, or N runs would each cite N events. Files are the work itself."""
        if events[-1].kind == "file":
            return self._store.pack(events)
        count = size = 0
        for event in reversed(events[-_MOST_CITED:]):
            size += len(msgspec.json.encode(event)) + 1
            if count and size >= limits.INLINE_BYTES:
                break
            count += 1
        return self._store.pack(events[-count:])


def _is_plain_tick(event: Event) -> bool:
    return event.kind in ("cron", continuous.KIND) and event.partition is None
